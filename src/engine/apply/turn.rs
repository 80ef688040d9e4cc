//! Whether it is an environment's turn to apply, and what its run tells the environments after it.

use std::collections::HashSet;

use super::endings::{Ended, Ending, final_change};
use crate::approval::JudgedPlan;
use crate::approval::settings::Transition;
use crate::base::error::Result;
use crate::engine::project::folder::Project;
use crate::model::ids::{NodeId, NodeName};
use crate::model::report::Outcome;
use crate::state::format::record::{Held, Order, ProjectRecord};
use crate::state::{Audit, Writer};

/// How many revisions an environment remembers, for later ones that are behind.
const REMEMBERED: usize = 50;

/// Whether an apply waits for the environments in `after`.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Turn {
    #[default]
    Wait,
    /// `apply --skip-order`, which is recorded as an override.
    Skip,
}

/// What the environment has to wait for, as a sentence. Pins the keys that it sees for the first time.
pub async fn waiting(
    project: &Project,
    revision: &str,
    writer: &Writer<'_>,
    audit: &Audit,
) -> Result<Option<String>> {
    let after = Order::from(&project.config.environments).after;
    let pinned = writer.state().contents.project()?.trusted_keys;
    let standing = project.standing(&after, &pinned, revision).await?;
    if standing.keys.iter().any(|(name, key)| pinned.get(name) != Some(key)) {
        let pin = |record: &mut ProjectRecord| record.trusted_keys.extend(standing.keys.clone());
        writer.commit(&audit.named("trust"), |contents| contents.edit_project(pin)).await?;
    }
    Ok(standing.waiting)
}

/// Pins the keys of the environments in `after` that have state, unless they are pinned already.
pub async fn pin_keys(project: &Project, writer: &Writer<'_>, audit: &Audit) -> Result<()> {
    waiting(project, &project.revision().await?, writer, audit).await.map(drop)
}

/// Whether the config drops an `after` that is still in force, and that this revision does not meet.
/// A state that cannot be read or trusted does not meet it.
pub async fn skips_an_environment(
    project: &Project,
    settings: &Transition,
    record: &ProjectRecord,
) -> Result<bool> {
    let mut dropped = settings.in_force.order.after.clone();
    dropped.retain(|state, _| !settings.declared.order.after.contains_key(state));
    if dropped.is_empty() {
        return Ok(false);
    }
    let standing =
        project.standing(&dropped, &record.trusted_keys, &project.revision().await?).await;
    Ok(!standing.is_ok_and(|standing| standing.waiting.is_none()))
}

/// Notes whether the run has applied `revision` whole. Pauses, held repairs and ignored failures do not count
/// against that. A run that saw only a part can show that it has not, but never that it has.
pub fn record(
    record: &mut ProjectRecord,
    revision: &str,
    JudgedPlan { plan, rules, .. }: &JudgedPlan,
    ended: &[Ended<'_>],
    held: &[Held],
) {
    let paused = ended
        .iter()
        .filter(|(step, ending)| step.pause.is_some() || matches!(ending, Ending::Paused(_)));
    let paused: HashSet<&NodeName> = paused.map(|(step, _)| step.name()).collect();
    let is_paused = |(step, ending): &Ended<'_>| {
        paused.contains(step.name())
            || matches!(ending, Ending::Stopped { cause: Some(cause), .. } if paused.contains(cause))
    };
    let falls_short = |ended: &Ended<'_>| match ended.1.outcome() {
        Outcome::Held if is_paused(ended) => false,
        Outcome::Failed | Outcome::Interrupted => true,
        Outcome::Held | Outcome::Locked => {
            matches!(ended.1, Ending::HandedOver)
                || final_change(ended.0, &ended.1).is_some_and(|change| change.cause.is_edit())
        }
        // What is skipped follows a failure, which counts or is ignored.
        Outcome::Applied | Outcome::Ignored | Outcome::Skipped => false,
    };
    let has_seen_all = plan.coverage.is_whole()
        && ended.iter().all(|(_, ending)| ending.outcome() != Outcome::Locked);
    let whole = &mut record.applied_whole;
    if ended.iter().any(falls_short)
        || !rules.failed_tests.is_empty()
        || held.iter().any(|held| held.node() == NodeId::Settings)
    {
        whole.retain(|earlier| earlier != revision);
    } else if has_seen_all && !whole.iter().any(|earlier| earlier == revision) {
        whole.push(revision.to_owned());
        whole.drain(..whole.len().saturating_sub(REMEMBERED));
    }
}
