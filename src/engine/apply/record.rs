//! Writes a finished run into the state: each unit's status, the approval record and the applied
//! commit.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::endings::{Ended, Ending, final_change};
use super::status::UnitRun;
use super::turn;
use crate::approval::origins::{self, Left};
use crate::approval::record::{RunResults, StepResult, after_run};
use crate::approval::{Decision, Gate};
use crate::base::error::Result;
use crate::engine::checks::saved;
use crate::engine::plan::builder::Planned;
use crate::engine::plan::context::RunContext;
use crate::engine::plan::places::{self, Moves};
use crate::engine::plan::step::Step;
use crate::engine::project::folder::Project;
use crate::model::change::{Change, Doubt};
use crate::model::ids::{CommitId, NodeName, UnitId};
use crate::model::plan::Coverage;
use crate::model::settings::GateMode;
use crate::state::format::places::Places;
use crate::state::format::record::{Held, ProjectRecord};
use crate::state::{Audit, Contents, Part, State, Writer};

pub struct Finished<'a> {
    pub context: &'a RunContext<'a>,
    pub gate: &'a Gate<'a>,
    pub ended: &'a [Ended<'a>],
    pub held: &'a [Held],
    /// The units that this run had locked.
    pub locked: &'a BTreeSet<UnitId>,
    /// The units that this run has unlocked before its end, each with the state as it left that unit.
    pub released: BTreeMap<UnitId, Rc<State>>,
    /// Those of `released` whose status has this run's result already.
    pub recorded: BTreeSet<UnitId>,
    /// What the run applies, if it is that of an environment and does more than repair.
    pub revision: Option<&'a str>,
}

impl Finished<'_> {
    /// Writes the run into `contents`, which may be newer than the state that was planned from.
    ///
    /// If another run has recorded its commit as applied in the meantime, and this run's commit
    /// replaces it, the other run's commit is returned for [`keep_newer_commit`].
    pub fn record(&self, contents: &mut Contents) -> Result<Option<CommitId>> {
        self.record_statuses(contents)?;
        let declared = self.context.loaded.manifests.workspaces.keys().cloned();
        let workspaces = contents.workspaces().into_iter().chain(declared).collect();
        let steps: Vec<_> = self
            .ended
            .iter()
            .map(|(step, ending)| (step.node(), self.result_of(step, ending)))
            .collect();
        let applies_commit = self.gate.judged.plan.coverage != Coverage::Repairs
            && self.gate.approvals.mismatch().is_none()
            && (steps.is_empty() || steps.iter().any(|(_, result)| result.is_conclusive()));
        let displaced = contents.edit_project(|record| {
            after_run(
                record,
                self.gate,
                &RunResults { steps: &steps, held: self.held, workspaces: &workspaces },
            );
            if self.gate.judged.plan.coverage != Coverage::Repairs {
                origins::after_run(record, self.gate, &self.nodes_left());
            }
            record
                .begun_commit
                .take_if(|begun| applies_commit || Some(&*begun) == self.context.project.commit());
            if let Some(revision) =
                self.revision.filter(|_| self.gate.approvals.mismatch().is_none())
            {
                turn::record(record, revision, self.gate.judged, self.ended, self.held);
            }
            let commit = self.context.project.commit()?;
            if !applies_commit {
                return None;
            }
            let replaced = record.applied_commit.replace(commit.clone());
            if replaced == self.gate.judged.record.applied_commit { None } else { replaced }
        })?;
        saved::update(contents, self.context.loaded)?;
        self.record_places(contents)?;
        Ok(displaced)
    }

    /// State that lacks a record of its places gets one only with a write that happens anyway, so
    /// that a run with nothing to do writes nothing.
    fn record_places(&self, contents: &mut Contents) -> Result<()> {
        let steps = || self.ended.iter().map(|(step, _)| *step);
        let leaving = steps().filter(|step| step.is_removal() && step.handover.is_some());
        let mut leaving: BTreeSet<NodeName> = leaving.map(|step| step.name().clone()).collect();
        if let Coverage::Targets(targets) = &self.gate.judged.plan.coverage {
            let earlier = self.context.places.iter().flat_map(|places| &places.leaving);
            leaving.extend(earlier.filter(|name| !targets.contains(*name)).cloned());
        }
        let is_idle = self.context.places.is_none()
            && *contents == self.context.contents
            && leaving.is_empty();
        if is_idle || self.gate.judged.plan.coverage == Coverage::Repairs {
            return Ok(());
        }
        let moves = if self.gate.stops_all() { Moves::Held } else { Moves::Applied };
        let places = places::after_run(self.context, contents, moves)?;
        contents.set_places(&Places { leaving, ..places })
    }

    /// How the run has left each node that it could look at.
    fn nodes_left(&self) -> Vec<(&NodeName, Left<'_>)> {
        let mut nodes = Vec::new();
        for (step, ending) in self.ended {
            let change = final_change(step, ending).filter(|change| change.cause.is_edit());
            match ending {
                Ending::Done(_) => nodes.push((step.name(), Left::Applied)),
                _ if change.is_some() || ending.error().is_some() || step.failure().is_some() => {
                    nodes.push((
                        step.name(),
                        Left::Waiting(change.and_then(|change| change.fingerprint.as_ref())),
                    ));
                }
                _ => {}
            }
        }
        let settings = self.held.iter().filter(|held| held.unit.is_none());
        nodes.extend(settings.map(|held| (&held.name, Left::Waiting(Some(&held.fingerprint)))));
        nodes
    }

    fn result_of(&self, step: &Step, ending: &Ending) -> StepResult {
        let change = step.change();
        let is_unplanned = step.failure().is_some()
            || change.is_some_and(|change| {
                change.is_provisional() || matches!(self.gate.decide(change), Decision::Deny(_))
            });
        // The approval of a killed apply counts again once someone has settled that apply.
        if let Ending::Held(held) = ending
            && let Some(Doubt::Killed { once_settled: Some(fingerprint) }) = &held.doubt
        {
            return StepResult::Unfinished(fingerprint.clone());
        }
        match ending {
            Ending::Done(_) | Ending::Held(_) | Ending::HandedOver => StepResult::Settled,
            Ending::Paused(_) => StepResult::Paused,
            Ending::Locked(_) | Ending::Overtaken if change.is_none() && !is_unplanned => {
                StepResult::Unseen
            }
            Ending::Locked(_) | Ending::Overtaken => StepResult::Postponed,
            _ if is_unplanned => StepResult::Postponed,
            // If a repair that Vault refuses kept its grant, it would fail every later apply.
            Ending::Failed(_) | Ending::Ignored(_)
                if change.is_some_and(Change::needs_vault_to_plan) =>
            {
                StepResult::Settled
            }
            _ => {
                // The grant may be for the change's outline.
                let grant = change.and_then(|change| self.gate.grants_for(change).pop());
                let granted = grant.map(|grant| &grant.fingerprint).or(step.fingerprint());
                granted.cloned().map_or(StepResult::Settled, StepResult::Unfinished)
            }
        }
    }

    fn record_statuses(&self, contents: &mut Contents) -> Result<()> {
        let coverage = &self.gate.judged.plan.coverage;
        let mut by_unit: BTreeMap<UnitId, Vec<(&Step, &Ending)>> = BTreeMap::new();
        for (step, ending) in self.ended {
            by_unit.entry(step.unit()).or_default().push((step, ending));
        }
        for (unit, steps) in &by_unit {
            let known = match self.released.get(unit) {
                Some(left) => Some(&left.contents),
                None => (!self.locked.contains(unit)).then_some(&self.context.contents),
            };
            // What another run has made of the unit meanwhile is newer than this run's result.
            let is_overtaken = known.is_some_and(|known| !contents.agrees_on(known, unit))
                && contents.status(unit)?.lock.is_none();
            if self.recorded.contains(unit) || is_overtaken {
                continue;
            }
            let (first, ending) = steps[0];
            let is_done = matches!(ending, Ending::Done(_));
            if is_done && first.stored_unit() != *unit {
                let renamed = contents.get(&first.stored_unit(), Part::Status).cloned();
                contents.set(unit, Part::Status, renamed);
                contents.set(&first.stored_unit(), Part::Status, None);
            }
            let run = UnitRun::of(self.context, self.gate, steps, self.locked.contains(unit));
            contents.edit_status(unit, |status| run.record(status))?;
        }
        if coverage.is_whole() {
            self.drop_leftover_statuses(contents);
        }
        Ok(())
    }

    /// A Workspace that was planned and never applied has only a status in the state. This deletes
    /// that status once the Workspace's manifest is gone.
    fn drop_leftover_statuses(&self, contents: &mut Contents) {
        for name in contents.workspaces() {
            let unit = UnitId::workspace(&name);
            let is_leftover = contents.get(&unit, Part::Index).is_none()
                && !self.context.loaded.manifests.workspaces.contains_key(&name);
            if is_leftover && contents.status(&unit).is_ok_and(|status| status.lock.is_none()) {
                contents.set(&unit, Part::Status, None);
            }
        }
    }
}

/// Records the `approval` of a renamed Workspace under its new name, before the run starts. The
/// rename may be saved long before the run ends, and a crash in between must not lose the gate.
pub async fn keep_renamed_manual(
    planned: &Planned,
    writer: &Writer<'_>,
    audit: &Audit,
) -> Result<()> {
    let in_force = &planned.judged.rules.settings.in_force;
    let modes = planned.renamed.values().map(|name| (name, in_force.mode_of(name)));
    let gated = Vec::from_iter(modes.filter(|(_, mode)| *mode != GateMode::Auto));
    if gated.is_empty() {
        return Ok(());
    }
    let add = |record: &mut ProjectRecord| {
        for (name, mode) in &gated {
            record.settings.iter_mut().for_each(|settings| settings.gate_workspace(name, *mode));
        }
    };
    writer.commit(&audit.named("save"), |contents| contents.edit_project(add)).await
}

/// Overlapping runs may end in either order. `other` is the applied commit that this run has just
/// replaced with its own. If `other` is the newer of the two, it is stored as applied again.
pub async fn keep_newer_commit(
    project: &Project,
    other: &CommitId,
    writer: &Writer<'_>,
    audit: &Audit,
) -> Result<()> {
    if !project.precedes(other).await? {
        return Ok(());
    }
    let put_back = |record: &mut ProjectRecord| {
        if record.applied_commit.as_ref() == project.commit() {
            record.applied_commit = Some(other.clone());
        }
    };
    writer.commit(&audit.named("save"), |contents| contents.edit_project(put_back)).await
}
