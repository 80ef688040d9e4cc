//! Runs the steps that have not ended yet, and returns how every step ended.

use std::collections::BTreeSet;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::endings::{Ended, Ending};
use crate::approval::{Decision, Gate};
use crate::base::error::{ErrorKind, Result};
use crate::engine::plan::checking::Checker;
use crate::engine::plan::context::RunContext;
use crate::engine::plan::schedule::Schedule;
use crate::engine::plan::step::{Step, Task};
use crate::model::change::Change;
use crate::model::ids::{NodeName, UnitId};
use crate::model::report::Outcome;
use crate::model::rules::Check;
use crate::state::Session;
use crate::state::format::record::Grant;
use crate::unit::{Done, Prepared, StepRunner, Upstream};
use crate::vault::Applier;

pub struct Executor<'a, 's> {
    pub context: &'a RunContext<'a>,
    pub gate: &'a Gate<'a>,
    /// The checks for a Workspace that is planned again.
    pub checks: &'a [&'a Check],
    /// `None` if no step concerns Vault.
    pub vault: Option<&'a Applier<'a>>,
    pub session: &'s Session<'s>,
}

pub struct Executed<'a> {
    /// In the order of the steps.
    pub ended: Vec<Ended<'a>>,
    /// The grants of the gated changes that were started.
    pub used_grants: Vec<&'a Grant>,
}

/// The units to lock: those with work, and those with a step that waits for work.
pub async fn units_with_work(
    steps: &[Step],
    endings: &[Option<Ending>],
    vault: Option<&Applier<'_>>,
) -> BTreeSet<UnitId> {
    let mut may_write = vec![false; steps.len()];
    let mut units = BTreeSet::new();
    for (index, step) in steps.iter().enumerate().filter(|(index, _)| endings[*index].is_none()) {
        may_write[index] = step.after.iter().any(|before| may_write[*before])
            || match (&step.task, vault) {
                (Task::Write(write), Some(vault)) => vault.has_work(write).await,
                (Task::Workspace(workspace), _) => workspace.has_work,
                _ => true,
            };
        if may_write[index] {
            units.extend([step.unit(), step.stored_unit()]);
        }
    }
    units
}

impl<'a> Executor<'a, '_> {
    /// Runs each step that has no ending in `endings`, which comes from `endings::before_start`.
    pub async fn run(&self, steps: &'a [Step], mut endings: Vec<Option<Ending>>) -> Executed<'a> {
        let mut schedule = Schedule::new(steps, self.context.bounds());
        let mut running = FuturesUnordered::new();
        // Whether the step, or anything that it depends on, has changed something in this run.
        let mut has_changed = vec![false; steps.len()];
        // The first failure in Vault stops new work in Vault. Independent Workspaces go on.
        let mut vault_failure: Option<&NodeName> = None;
        let mut used_grants = Vec::new();
        loop {
            while let Some(index) = schedule.start_next() {
                let step = &steps[index];
                if endings[index].is_none() {
                    endings[index] = self.obstacle(step, steps, &endings, vault_failure);
                }
                if endings[index].is_some() {
                    schedule.finish(index);
                    continue;
                }
                has_changed[index] = step.after.iter().any(|before| has_changed[*before]);
                let upstream =
                    if has_changed[index] { Upstream::Changed } else { Upstream::AsPlanned };
                running.push(async move { (index, self.run_step(step, upstream).await) });
            }
            let Some((index, (ending, grants))) = running.next().await else { break };
            let step = &steps[index];
            match &ending {
                Ending::Done(done) => has_changed[index] |= done.action.is_some(),
                // One object that cannot be repaired must not keep the others drifted, and a denial
                // stops only its dependants.
                Ending::Failed(error)
                    if error.kind != ErrorKind::Denied
                        && !step.is_workspace()
                        && !step.change().is_some_and(Change::is_repair) =>
                {
                    vault_failure.get_or_insert(step.name());
                }
                _ => {}
            }
            if step.listed_change().is_some() && matches!(ending, Ending::Done(_)) {
                self.context.project.progress.advance(step.name());
            }
            used_grants.extend(grants);
            endings[index] = Some(ending);
            schedule.finish(index);
        }
        let ended = steps.iter().zip(endings).filter_map(|(step, ending)| Some((step, ending?)));
        Executed { ended: ended.collect(), used_grants }
    }

    fn is_cancelled(&self) -> bool {
        self.context.project.cancel.is_requested()
    }

    /// The ending of a step that may not start, now that its turn has come.
    fn obstacle(
        &self,
        step: &Step,
        steps: &[Step],
        endings: &[Option<Ending>],
        vault_failure: Option<&NodeName>,
    ) -> Option<Ending> {
        let refused = &self.session.refused;
        if let Some(lock) = refused.get(&step.unit()).or(refused.get(&step.stored_unit())) {
            return Some(Ending::Locked(lock.clone()));
        }
        let blocked_by =
            |before: &usize| endings[*before].as_ref()?.for_dependant(steps[*before].name());
        if let Some(blocked) = step.after.iter().find_map(blocked_by) {
            return Some(blocked);
        }
        if self.is_cancelled() || self.session.has_failed() {
            return Some(Ending::INTERRUPTED);
        }
        match vault_failure {
            Some(cause) if !step.is_workspace() => {
                Some(Ending::Stopped { outcome: Outcome::Skipped, cause: Some(cause.clone()) })
            }
            _ => None,
        }
    }

    /// The step's ending, and the grants that it used.
    async fn run_step(&self, step: &Step, upstream: Upstream) -> (Ending, Vec<&'a Grant>) {
        let workspaces = self.context.for_workspaces();
        let mut grants = Vec::new();
        let has_work = self.session.units.contains(&step.unit());
        let result = match (&step.task, self.vault) {
            (Task::Write(write), Some(vault)) if has_work => {
                self.through_gate(vault, &**write, upstream, &mut grants).await
            }
            (Task::Remove(removal), Some(vault)) if has_work => {
                self.through_gate(vault, &**removal, upstream, &mut grants).await
            }
            (Task::Workspace(step), _) if has_work => {
                Box::pin(self.through_gate(&workspaces, &**step, upstream, &mut grants)).await
            }
            (Task::RemoveWorkspace(removal), _) if has_work => {
                Box::pin(self.through_gate(&workspaces, &**removal, upstream, &mut grants)).await
            }
            _ => Ok(Ending::Done(Done::default())),
        };
        if let (Ok(Ending::Done(_)), Task::Write(write)) = (&result, &step.task)
            && has_work
            && let Some(secret) = self.context.loaded.secret_writers.get(&write.name)
        {
            self.context.sources.written(secret);
        }
        let ending = result.unwrap_or_else(|error| match self.is_cancelled() {
            // The signal reached `tofu` too, so its error says nothing about the module.
            true if step.is_workspace() => Ending::INTERRUPTED,
            true => Ending::Failed(error),
            false => Ending::failed(step, error),
        });
        (ending, grants)
    }

    /// Every change of a unit passes the gate here, as it is about to run.
    async fn through_gate<S, R: StepRunner<S>>(
        &self,
        runner: &R,
        step: &S,
        upstream: Upstream,
        grants: &mut Vec<&'a Grant>,
    ) -> Result<Ending> {
        let Prepared { changes, work } = runner.prepare(step, upstream).await?;
        let checker =
            Checker { context: self.context, rules: &self.gate.judged.rules, checks: self.checks };
        for mut change in changes {
            if change.facts.tofu_plan.is_some() {
                Box::pin(checker.check_workspace(&mut change)).await?;
            }
            match self.gate.decide(&change) {
                Decision::Run(grant) => grants.extend(grant),
                Decision::Hold => return Ok(Ending::held(change)),
                Decision::Deny(why) => return Ok(Ending::Failed(why)),
            }
        }
        runner.run(step, work, self.session).await.map(Ending::Done)
    }
}
