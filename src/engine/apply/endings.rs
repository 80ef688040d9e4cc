//! How a step can end, and which steps end before the run has started any.

use std::collections::{BTreeMap, VecDeque};

use crate::approval::{Decision, Gate};
use crate::base::error::Error;
use crate::engine::plan::step::Step;
use crate::model::change::{Action, Certainty, Change, Gating};
use crate::model::ids::{NodeName, UnitId};
use crate::model::pause::Pause;
use crate::model::report::Outcome;
use crate::state::format::record::Lock;
use crate::unit::Done;

pub enum Ending {
    Done(Done),
    Failed(Error),
    /// The step failed, and its manifest has `ignore_failures`.
    Ignored(Error),
    /// The gate stopped this change.
    Held(Box<Change>),
    /// The step would forget something that cannot be made twice, and waits for the held change of
    /// this node. If that change is reverted instead, the state still has what was made.
    Deferred(NodeName),
    /// The node is moving to or from another project, and waits for `state take`.
    HandedOver,
    Paused(Box<Pause>),
    Locked(Lock),
    /// Another run has changed the unit while this one had unlocked it to wait for a Workspace.
    Overtaken,
    /// The step was not started. `cause` is the node whose step blocked it, if there is one.
    Stopped {
        outcome: Outcome,
        cause: Option<NodeName>,
    },
}

/// A step after the run.
pub type Ended<'a> = (&'a Step, Ending);

impl Ending {
    pub const INTERRUPTED: Self = Self::Stopped { outcome: Outcome::Interrupted, cause: None };

    pub fn failed(step: &Step, error: Error) -> Self {
        if step.ignores_failures() { Self::Ignored(error) } else { Self::Failed(error) }
    }

    pub fn held(change: Change) -> Self {
        Self::Held(Box::new(Change { gating: Gating::Gated, ..change }))
    }

    pub fn paused(pause: &Pause) -> Self {
        Self::Paused(Box::new(pause.clone()))
    }

    pub fn outcome(&self) -> Outcome {
        match self {
            Self::Done(_) => Outcome::Applied,
            Self::Failed(_) => Outcome::Failed,
            Self::Ignored(_) => Outcome::Ignored,
            Self::Held(_) | Self::Deferred(_) | Self::HandedOver | Self::Paused(_) => Outcome::Held,
            Self::Locked(_) | Self::Overtaken => Outcome::Locked,
            Self::Stopped { outcome, .. } => *outcome,
        }
    }

    pub fn error(&self) -> Option<&Error> {
        match self {
            Self::Failed(error) | Self::Ignored(error) => Some(error),
            _ => None,
        }
    }

    /// The ending of a step that depends on `name`, given that the step of `name` ended as `self`.
    /// `None` if the dependant can start.
    pub fn for_dependant(&self, name: &NodeName) -> Option<Self> {
        let outcome = match self.outcome() {
            Outcome::Applied => return None,
            // Forgetting sends no request, so nothing needs it to have happened.
            Outcome::Held if matches!(self, Self::Deferred(_)) => return None,
            Outcome::Failed | Outcome::Ignored => Outcome::Skipped,
            other => other,
        };
        let cause = match self {
            Self::Stopped { cause, .. } => cause.clone(),
            _ => Some(name.clone()),
        };
        Some(Self::Stopped { outcome, cause })
    }
}

/// For each step, its ending if the plan alone shows that it will not run: the step is locked,
/// paused, known to fail, denied, or gated without a grant, or it depends on such a step. `locks` are the
/// locks of other runs.
pub fn before_start(
    steps: &[Step],
    gate: &Gate<'_>,
    locks: &BTreeMap<UnitId, Lock>,
) -> Vec<Option<Ending>> {
    let mut endings: Vec<Option<Ending>> =
        steps.iter().map(|step| own_obstacle(step, gate, locks)).collect();
    let mut waiters = vec![Vec::new(); steps.len()];
    for (index, step) in steps.iter().enumerate() {
        for other in step.after.iter().chain(&step.inside) {
            waiters[*other].push(index);
        }
    }
    let mut stopped: VecDeque<usize> =
        (0..steps.len()).filter(|index| endings[*index].is_some()).collect();
    while let Some(index) = stopped.pop_front() {
        for waiter in &waiters[index] {
            if endings[*waiter].is_none() {
                endings[*waiter] = endings[index]
                    .as_ref()
                    .and_then(|ending| ending.for_dependant(steps[index].name()));
                stopped.push_back(*waiter);
            }
        }
    }
    hold_waiting_outlines(steps, gate, &mut endings);
    if gate.approvals.mismatch().is_some() {
        for ending in &mut endings {
            ending.get_or_insert(Ending::Stopped { outcome: Outcome::Skipped, cause: None });
        }
    } else if gate.stops_all() {
        let cause = gate.judged.rules.settings.loosening.as_ref().map(|change| change.name.clone());
        for ending in &mut endings {
            ending.get_or_insert(Ending::Stopped { outcome: Outcome::Held, cause: cause.clone() });
        }
    }
    defer_forgetting(steps, &mut endings);
    endings
}

/// Holds each gated outline that waits for a held change, so that one command releases the whole chain.
/// Any other outline is planned for real in this run, and that plan is held in its place.
fn hold_waiting_outlines(steps: &[Step], gate: &Gate<'_>, endings: &mut [Option<Ending>]) {
    for (step, ending) in steps.iter().zip(endings) {
        if let Some(change) =
            step.listed_change().filter(|change| change.certainty == Certainty::Outline)
            && matches!(ending, Some(Ending::Stopped { outcome: Outcome::Held, .. }))
            && matches!(gate.decide(change), Decision::Hold)
            && !gate.is_granted(change)
        {
            *ending = Some(Ending::held(change.clone()));
        }
    }
}

/// While an edit is held, keeps in the state each token, CA and orphaned Workspace that would be
/// forgotten. One that goes with a mount or a role that this run deletes is forgotten all the same.
fn defer_forgetting(steps: &[Step], endings: &mut [Option<Ending>]) {
    let held_edit = endings.iter().find_map(|ending| match ending {
        Some(Ending::Held(change)) if change.cause.is_edit() => Some(change.name.clone()),
        _ => None,
    });
    let Some(held) = held_edit else { return };
    for (index, step) in steps.iter().enumerate().filter(|(_, step)| step.forgets_what_it_made()) {
        let is_deleted = |outer: &usize| {
            steps[*outer].change().is_some_and(|change| change.action == Action::Delete)
        };
        if !step.inside.iter().any(is_deleted) {
            endings[index].get_or_insert_with(|| Ending::Deferred(held.clone()));
        }
    }
}

fn own_obstacle(step: &Step, gate: &Gate<'_>, locks: &BTreeMap<UnitId, Lock>) -> Option<Ending> {
    if let Some(lock) = locks.get(&step.unit()) {
        return Some(Ending::Locked(lock.clone()));
    }
    if step.handover.is_some() {
        return Some(Ending::HandedOver);
    }
    let paused = step.pause.as_ref().map(Ending::paused);
    if let Some(error) = step.failure() {
        return paused.or_else(|| Some(Ending::failed(step, error.clone())));
    }
    let Some(change) = step.listed_change() else {
        return paused.filter(|_| step.change().is_some());
    };
    match gate.decide(change) {
        // A paused edit can be approved already. Nobody is asked to approve the repair of what a pause protects.
        _ if paused.is_some() && !change.cause.is_edit() => paused,
        Decision::Deny(why) => Some(Ending::Failed(why)),
        // After `--approve` with a wrong id, a change that has a grant is skipped and keeps the grant.
        Decision::Hold if gate.is_granted(change) => paused,
        // A provisional change meets the gate again once it has been planned for real.
        Decision::Hold if !change.is_provisional() => {
            Some(Ending::held(Change { pause: step.pause.clone(), ..change.clone() }))
        }
        Decision::Hold | Decision::Run(_) => paused,
    }
}

/// The latest plan of a step's change. A Workspace may have been planned again during the run, and
/// then held.
pub fn final_change<'e>(step: &'e Step, ending: &'e Ending) -> Option<&'e Change> {
    match ending {
        Ending::Held(change) => Some(change),
        _ => step.listed_change(),
    }
}
