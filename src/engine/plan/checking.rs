//! Runs checks for each unit that has changes, and gives each change the results for its unit.

use std::rc::Rc;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::context::RunContext;
use super::follow_ups;
use super::step::{Step, Task};
use crate::approval::Rules;
use crate::base::error::Result;
use crate::engine::checks::{runner, saved};
use crate::model::change::Change;
use crate::model::ids::UnitId;
use crate::model::json::{self, FORMAT_VERSION};
use crate::model::plan::Plan;
use crate::model::rules::{Check, CheckEnd, CheckRun};
use crate::state::format::record::ProjectRecord;

/// The checks of one run.
#[derive(Clone, Copy)]
pub struct Checker<'a> {
    pub context: &'a RunContext<'a>,
    pub rules: &'a Rules,
    pub checks: &'a [&'a Check],
}

impl Checker<'_> {
    /// Runs the checks on the changes in Vault, and on each Workspace's plan. `plan` is the plan that
    /// `steps` belong to.
    pub async fn check_steps(
        self,
        steps: &mut [Step],
        plan: &Plan,
        record: &ProjectRecord,
    ) -> Result<()> {
        if self.checks.is_empty() {
            return Ok(());
        }
        let of_vault = match self.vault_plan(steps, plan, record) {
            Some(input) => self.run(&UnitId::Vault, &input).await?,
            None => Vec::new(),
        };
        let mut of_workspaces = Vec::new();
        for step in steps.iter_mut().filter(|step| step.handover.is_none()) {
            match &mut step.task {
                Task::Write(write) => {
                    write
                        .change
                        .iter_mut()
                        .chain(&mut write.follow_up)
                        .for_each(|change| change.checks.extend_from_slice(&of_vault));
                }
                Task::Remove(removal) => removal.change.checks.extend_from_slice(&of_vault),
                Task::Workspace(step) => of_workspaces.extend(&mut step.change),
                Task::RemoveWorkspace(step) => of_workspaces.extend(&mut step.change),
            }
        }
        let running = stream::iter(of_workspaces).map(|change| self.check_workspace(change));
        running.buffer_unordered(self.context.bounds().workspaces).try_collect().await
    }

    /// The JSON of a plan with only the changes in Vault. `None` if there are none.
    fn vault_plan(self, steps: &[Step], plan: &Plan, record: &ProjectRecord) -> Option<String> {
        let listed = steps
            .iter()
            .filter(|step| !step.is_workspace())
            .filter_map(Step::listed_change)
            .cloned();
        let mut changes =
            Vec::from_iter(listed.chain(follow_ups::foresee(self.context.loaded, steps, record)));
        changes.sort_by(|a, b| a.name.cmp(&b.name));
        for change in &mut changes {
            change.checks.clear();
        }
        self.rules.mark(&mut changes, record);
        let mut own = Plan {
            project: plan.project.clone(),
            environment: plan.environment.clone(),
            changes,
            ..Plan::default()
        };
        own.compute_id();
        let mut input = json::plan(&own);
        input["format_version"] = FORMAT_VERSION.into();
        (!own.changes.is_empty()).then(|| input.to_string())
    }

    /// Runs the checks that `change`, a Workspace's, has no result of. A provisional plan is not checked.
    pub async fn check_workspace(self, change: &mut Change) -> Result<()> {
        let has_result = |check: &Check| change.checks.iter().any(|run| run.check == *check);
        let checks = Vec::from_iter(self.checks.iter().copied().filter(|check| !has_result(check)));
        if let Some((plan, unit)) = change.facts.tofu_plan.as_ref().zip(change.unit())
            && !change.is_provisional()
        {
            let runs = Checker { checks: &checks, ..self }.run(&unit, plan).await?;
            change.checks.extend(runs);
        }
        Ok(())
    }

    async fn run(self, unit: &UnitId, plan: &str) -> Result<Vec<Rc<CheckRun>>> {
        let RunContext { project, loaded, contents, .. } = self.context;
        let mut runs = Vec::new();
        for check in self.checks.iter().copied() {
            project.progress.log(unit.as_str(), &format!("running the check {}", check.name));
            let (end, output) = match saved::files_of(check, loaded, contents) {
                Ok(files) => runner::run(check, &files, unit, plan, project).await?,
                Err(error) => {
                    (CheckEnd::Broken(format!("cannot run: {}", error.inline())), String::new())
                }
            };
            let is_declared = self.rules.settings.declared.rulebook.checks.contains(check);
            runs.push(Rc::new(CheckRun { check: check.clone(), is_declared, end, output }));
        }
        Ok(runs)
    }
}
