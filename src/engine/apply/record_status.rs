//! What a run leaves in each unit's status.

use std::collections::{BTreeMap, BTreeSet};

use super::execute::{Ending, Execution, Extent};
use crate::base::error::Result;
use crate::engine::plan::step::{Step, Task};
use crate::model::change::{Action, Change};
use crate::model::plan::{self, VAULT_UNIT};
use crate::model::report::Outcome;
use crate::state::format::record::{ApplyResult, Held, HoldReason, LastPlan, UnitStatus};
use crate::state::{Contents, Part};

impl Execution<'_> {
    pub fn record_statuses(
        &self,
        contents: &mut Contents,
        held: &[Held],
        locked: &BTreeSet<String>,
    ) -> Result<()> {
        let mut by_unit: BTreeMap<&str, Vec<(&Step, &Ending)>> = BTreeMap::new();
        self.ended().for_each(|(step, ending)| {
            by_unit.entry(step.unit()).or_default().push((step, ending))
        });
        for (unit, steps) in by_unit {
            if let (Task::Workspace(step), Ending::Done(_)) = (&steps[0].0.task, steps[0].1)
                && step.stored_as != unit
            {
                let old = contents.get(&step.stored_as, Part::UnitStatus).cloned();
                contents.set(unit, Part::UnitStatus, old);
                contents.set(&step.stored_as, Part::UnitStatus, None);
            }
            let is_rejected = held.iter().any(|held| {
                held.unit.as_deref() == Some(unit) && held.reason == HoldReason::Rejected
            });
            contents.edit_status(unit, |status| {
                self.record_status(status, unit, &steps, locked.contains(unit), is_rejected)
            })?;
            if matches!(steps[0], (Step { task: Task::RemoveWorkspace(_), .. }, Ending::Done(_))) {
                contents.set(unit, Part::UnitStatus, None);
            }
        }
        Ok(())
    }

    /// A run that found nothing to do leaves the status as it is, and so needs no write.
    fn record_status(
        &self,
        status: &mut UnitStatus,
        unit: &str,
        steps: &[(&Step, &Ending)],
        was_locked: bool,
        is_rejected: bool,
    ) {
        let any = |outcome| steps.iter().any(|(_, ending)| ending.outcome() == outcome);
        if status.lock.is_some()
            || steps.iter().any(|(_, ending)| matches!(ending, Ending::Locked(_)))
        {
            // The holder records the rest, and overwrites this.
            if status.lock.is_some() && status.result() != Some(ApplyResult::StateLocked) {
                status.conclude(ApplyResult::StateLocked);
            }
            return;
        }
        let changes: Vec<&Change> = self.final_changes(unit).collect();
        if !changes.is_empty() {
            let hash = plan::hash_of(changes.iter().copied());
            status.last_plan = Some(LastPlan {
                id: plan::to_id(hash.clone()),
                hash,
                counts: changes.iter().map(|change| change.counts()).sum(),
            });
        }
        let failure = |(step, ending): &(&Step, &Ending)| {
            if let Ending::Failed { error, .. } = ending {
                Some((step.name().to_owned(), error.to_string()))
            } else {
                None
            }
        };
        // A run that looked at a part says nothing about what failed in the rest.
        let names: BTreeSet<&str> = steps.iter().map(|(step, _)| step.name()).collect();
        status
            .failures
            .retain(|name, _| self.extent != Extent::Whole && !names.contains(name.as_str()));
        let stays_failed =
            !status.failures.is_empty() && status.result() == Some(ApplyResult::Failed);
        status.failures.extend(steps.iter().filter_map(failure));
        status.waiting =
            steps.iter().filter(|(step, _)| step.change().is_some()).find_map(|(_, ending)| {
                if let Ending::Stopped { cause, .. } = ending { cause.clone() } else { None }
            });
        let acted = steps.iter().any(|(step, ending)| matches!(ending, Ending::Done(done) if done.action.is_some() || (was_locked && matches!(&step.task, Task::Workspace(step) if step.has_work))));
        let is_settled = steps.iter().all(|(_, ending)| matches!(ending, Ending::Done(_)));
        let result = if any(Outcome::Failed) {
            let cut_short = was_locked && self.run.project.cancel.is_requested();
            Some(if cut_short { ApplyResult::Interrupted } else { ApplyResult::Failed })
        } else if any(Outcome::Interrupted) && was_locked {
            Some(ApplyResult::Interrupted)
        } else if is_rejected {
            Some(ApplyResult::Rejected).filter(|result| status.result() != Some(*result))
        } else {
            (acted
                || any(Outcome::Ignored)
                || (is_settled && status.result() != Some(ApplyResult::Succeeded)))
            .then_some(ApplyResult::Succeeded)
            .filter(|_| !stays_failed)
        };
        if let Some(result) = result {
            status.conclude(result);
        }
        self.record_refresh(status, unit, steps, result.is_some());
    }

    fn record_refresh(
        &self,
        status: &mut UnitStatus,
        unit: &str,
        steps: &[(&Step, &Ending)],
        has_result: bool,
    ) {
        if let Some(check) = &mut status.check {
            let done = steps.iter().filter_map(|(step, ending)| {
                if let Ending::Done(done) = ending { Some((step, done)) } else { None }
            });
            let new_names: BTreeMap<&str, &str> = done
                .clone()
                .filter_map(|(step, _)| {
                    Some((step.change()?.previous_name.as_deref()?, step.name()))
                })
                .collect();
            for drift in &mut check.drift {
                drift.name = new_names
                    .get(drift.name.as_str())
                    .map_or(drift.name.clone(), |name| (*name).to_owned());
            }
            let was_sent = done.filter(|(step, done)| match &step.task {
                Task::Write(write) => {
                    done.action.is_some()
                        && !done.drift_stays
                        && (write.sends() || write.change.is_none())
                }
                Task::Workspace(workspace) => {
                    workspace.ran_tofu || done.action.is_some_and(|action| action != Action::Rename)
                }
                Task::Remove(_) | Task::RemoveWorkspace(_) => true,
            });
            check.settle(&was_sent.map(|(step, _)| step.name()).collect());
        }
        // An apply in Vault looks only at what it changes, so merges must not put the check off.
        let was_check = unit != VAULT_UNIT
            || steps.iter().any(|(step, _)| step.change().is_some_and(|change| change.repair));
        let planned = status.next_run_at;
        status.schedule(self.run.refresh_of(unit));
        if let Some(planned) = planned.filter(|_| !(has_result && was_check)) {
            status.next_run_at = status.next_run_at.map(|next| next.min(planned));
        }
    }

    /// Of Workspaces that were only ever planned, and are no longer declared.
    pub fn drop_leftover_statuses(&self, contents: &mut Contents) -> Result<()> {
        let is_leftover = |unit: &&str| {
            *unit != VAULT_UNIT
                && contents.get(unit, Part::Index).is_none()
                && !self.run.loaded.manifests.workspaces.contains_key(*unit)
        };
        for unit in
            contents.units().into_iter().filter(is_leftover).map(str::to_owned).collect::<Vec<_>>()
        {
            contents.edit_status(&unit, |status| {
                if status.lock.is_none() {
                    *status = UnitStatus::default();
                }
            })?;
        }
        Ok(())
    }
}
