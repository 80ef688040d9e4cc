//! The fingerprints of a Workspace's changes. They cover what `tofu` will do, which binary does it,
//! with which credentials, and where the outputs go.

use serde_json::{Value, json};

use super::context::WorkspaceContext;
use super::module::inspect;
use super::run::work_dir::TofuRun;
use super::stored::parts::{Inputs, SealedWorkspace};
use crate::base::error::Result;
use crate::model::change::{Action, Change, Doubt};
use crate::model::ids::{Fingerprint, NodeName};
use crate::model::settings::DeletionPolicy;

/// Returns `change`, a creation, update or rename, with its fingerprint set. `run` is `None` if
/// `tofu` has nothing to do.
pub fn fingerprinted(
    context: &WorkspaceContext<'_>,
    mut change: Change,
    inputs: &Inputs,
    run: Option<&TofuRun>,
) -> Result<Change> {
    let binary = context.tools.tofu.identity();
    // The rest of a plan that failed partway keeps that plan's fingerprint, so its approval still
    // applies.
    if let Some(run) = run
        && let Some(attempt) = &run.made_from.sealed.attempt
        && run.made_from.sealed.inputs.as_ref() == Some(inputs)
        && attempt.binary.as_deref() == binary
        && run.plan.is_remainder_of(&attempt.changes)
    {
        change.fingerprint = Some(attempt.fingerprint.clone());
    } else {
        let versions = run.and_then(TofuRun::lock_file).map(|text| inspect::locked_versions(&text));
        let effect = json!({
            "inputs": inputs.meaning(),
            "versions": versions,
            "changes": run.map(|run| run.plan.meaning()),
            "from": change.previous_name,
        });
        let store = context.sources.store.location("");
        let means = [references(Some(inputs)), json!(binary), json!(store)];
        set(context, &mut change, &effect, &means)?;
    }
    match run {
        Some(run) => after_kill(context, change, &run.made_from.sealed),
        None => Ok(change),
    }
}

/// No approval from before a kill may count, so each killed apply gives a new fingerprint.
fn after_kill(
    context: &WorkspaceContext<'_>,
    mut change: Change,
    sealed: &SealedWorkspace,
) -> Result<Change> {
    if let Some(Doubt::Killed { once_settled }) = &mut change.doubt {
        let meaning = json!({"killed": sealed.unended_apply, "change": change.fingerprint});
        *once_settled = change.fingerprint.replace(hash(context, &change.name, &meaning)?);
    }
    Ok(change)
}

/// Returns `change`, a removal, with its fingerprint set. A destroy runs with the inputs and
/// Providers of the last apply, and another apply can come between its review and its run.
pub fn fingerprinted_removal(
    context: &WorkspaceContext<'_>,
    mut change: Change,
    policy: DeletionPolicy,
    sealed: &SealedWorkspace,
) -> Result<Change> {
    let resources = sealed.resources();
    let binary = context.tools.tofu.identity().filter(|_| change.action == Action::Delete);
    // The rest of a destroy that failed partway keeps that destroy's fingerprint.
    if let Some(begun) = &sealed.destruction
        && change.action == Action::Delete
        && begun.binary.as_deref() == binary
        && resources.iter().all(|left| begun.resources.contains(left))
    {
        return Ok(Change { fingerprint: Some(begun.fingerprint.clone()), ..change });
    }
    let effect = json!({
        "removal": policy,
        "resources": resources,
        "inputs": sealed.inputs.as_ref().map(Inputs::meaning),
    });
    let used = sealed.inputs.as_ref().filter(|_| change.action == Action::Delete);
    set(context, &mut change, &effect, &[references(used), json!(binary)])?;
    after_kill(context, change, sealed)
}

/// [`Inputs::references`], or null if there are none.
fn references(inputs: Option<&Inputs>) -> Value {
    json!(inputs.map(Inputs::references).filter(|references| !references.is_empty()))
}

/// `means` say how the `effect` is brought about, each with null for the default. Countersign 0.1
/// hashed only the effect, so its approvals still count for a change that has only defaults.
fn set(
    context: &WorkspaceContext<'_>,
    change: &mut Change,
    effect: &Value,
    means: &[Value],
) -> Result<()> {
    change.fingerprint = Some(hash(context, &change.name, effect)?);
    if !means.iter().all(Value::is_null) {
        let whole = hash(context, &change.name, &json!({"effect": effect, "means": means}))?;
        change.fingerprint_in_0_1 = change.fingerprint.replace(whole);
    }
    Ok(())
}

/// The hash is keyed with the plan key, because a plain hash of the inputs would let someone guess a
/// weak secret.
fn hash(context: &WorkspaceContext<'_>, name: &NodeName, meaning: &Value) -> Result<Fingerprint> {
    let message = json!({"project": context.project, "workspace": name, "meaning": meaning});
    Ok(Fingerprint::from_digest(context.keys.plan_key()?.digest(message.to_string().as_bytes())))
}
