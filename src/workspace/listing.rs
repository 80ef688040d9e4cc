//! Decides whether a Workspace's real plan is a change to list, and what has caused it.

use super::context::WorkspaceContext;
use super::describe;
use super::run::work_dir::TofuRun;
use super::step::Edits;
use crate::base::error::Result;
use crate::base::text::first_few;
use crate::model::change::{Action, Cause, Change, Doubt};

/// Whether the plan has nothing but what differs in every plan, while no input has changed.
pub fn is_only_volatile(
    context: &WorkspaceContext<'_>,
    run: &TofuRun,
    edits: Edits,
) -> Result<bool> {
    let sealed = &run.made_from.sealed;
    match sealed.code.as_ref().filter(|_| sealed.complete && edits != Edits::Certain) {
        Some(code)
            if run.planned.diff.is_only_volatile() && run.planned.reads.are_among(&code.reads) =>
        {
            code.reads.opened_hold_in(context.folders.checkout)
        }
        _ => Ok(false),
    }
}

/// Completes the change of a real plan, and returns whether it is one that a reviewer should see. Sets
/// `notice` if there is something to say all the same.
pub fn is_listed(
    change: &mut Change,
    notice: &mut Option<String>,
    run: &TofuRun,
    edits: Edits,
) -> bool {
    let sealed = &run.made_from.sealed;
    let (has_resources, is_renamed) =
        (!change.resources.is_empty(), change.previous_name.is_some());
    if edits == Edits::None && !is_renamed && sealed.was_applied() {
        change.cause = Cause::Drift;
    }
    let is_unpinned = sealed.code.is_none() && !run.made_from.nested_pins().is_empty();
    if has_resources && is_unpinned && sealed.complete && edits == Edits::Possible {
        let why =
            "Countersign 0.1 did not record which code it downloaded, and that may have moved";
        describe::doubt_source(change, why.into());
    }
    if is_unpinned && sealed.complete && !has_resources {
        *notice = Some(format!(
            "Countersign 0.1 did not record what `{}` downloads. The next apply pins {}.",
            change.name,
            first_few(run.pins(), 5)
        ));
    }
    // A plan that touches no resource makes none twice, but applying it forgets what may be missing.
    if change.follows_a_kill() && !has_resources && sealed.unconfirmed.is_empty() {
        change.doubt = describe::moved_source(run).map(Doubt::SourceMoved);
    }
    if !has_resources && is_renamed {
        change.action = Action::Rename;
    } else if !has_resources {
        change.notes.push("no resource changes".into());
    }
    let is_adopted =
        sealed.inputs.is_none() && sealed.kept.is_some() && change.action == Action::Update;
    if is_adopted && !has_resources && !is_renamed {
        *notice = Some(format!(
            "`{}` matches the state in its own backend. The next apply records it, and changes nothing.",
            change.name
        ));
        return false;
    }
    has_resources || is_renamed || change.follows_a_kill() || edits == Edits::Certain
}
