//! Tells whether everything that reads a credential has its current value.

use std::collections::HashSet;

use crate::base::error::Result;
use crate::engine::plan::context::RunContext;
use crate::engine::plan::step::{Step, Task};
use crate::model::drift::{Drift, DriftCheck};
use crate::model::ids::NodeName;
use crate::model::template::templates_in;
use crate::vault::{Applier, WorkingState};
use crate::workspace::{self, WorkspaceIndex};

pub struct Readers<'a> {
    pub context: &'a RunContext<'a>,
    pub working: &'a WorkingState,
    /// The steps of the whole project, planned without `tofu`.
    pub steps: &'a [Step],
    pub applier: &'a Applier<'a>,
}

impl Readers<'_> {
    /// Why an earlier value of the credential `name` may still be in use.
    pub async fn obstacle(&self, name: &str) -> Result<Option<String>> {
        let readers = self.context.loaded.fed_by(|own| own == name);
        let is_source = |own: &str| own == name || readers.contains(own);
        if !self.steps.iter().any(|step| step.name().as_str() == name && step.change().is_none()) {
            return Ok(Some("its manifest has a change that is not applied yet".into()));
        }
        let mut behind = None;
        for step in self.steps {
            let (own, is_reader) = (step.name(), readers.contains(step.name().as_str()));
            let is_changing =
                step.change().is_some() || step.failure().is_some() || step.is_removal();
            let is_behind = match &step.task {
                _ if is_changing => is_reader || self.has_read(step, &is_source)?,
                Task::Write(write) => is_reader && !self.applier.is_current(write).await,
                _ => false,
            };
            let is_paused = is_behind || is_reader || own.as_str() == name;
            if let Some(pause) = step.pause.as_ref().filter(|_| is_paused) {
                return Ok(Some(pause.to_string()));
            }
            if is_behind {
                behind.get_or_insert(own);
            }
        }
        let in_vault = self.check_in_vault(&readers).await?;
        if let Some(own) = behind.filter(|_| in_vault.drift.is_empty()) {
            return Ok(Some(format!(
                "its reader `{own}` is not up to date, because it has failed, is held, or has not been applied"
            )));
        }
        match why_not(in_vault, "was changed by hand") {
            None => Ok(self.differing_workspace(&readers).await),
            found => Ok(found),
        }
    }

    /// The state says what was sent, and someone may have put the earlier value back since.
    async fn check_in_vault(&self, readers: &HashSet<&str>) -> Result<DriftCheck> {
        let is_settled = |name: &str| {
            self.working.index.resources.get(name).is_some_and(|entry| entry.intent.is_none())
        };
        let mut findings = self
            .context
            .check_drift_of(self.working, |name| readers.contains(name) && is_settled(name))
            .await?;
        findings.unchecked.retain(|name, _| self.working.has_read_back(name));
        Ok(findings.into())
    }

    /// Only a plan shows whether a module that reads the credential with a data source has the current one.
    async fn differing_workspace(&self, readers: &HashSet<&str>) -> Option<String> {
        let is_reader =
            |step: &&Step| step.is_workspace() && readers.contains(step.name().as_str());
        for name in self.steps.iter().filter(is_reader).map(|step| step.name()) {
            let check =
                Box::pin(workspace::check_drift(&self.context.for_workspaces(), name)).await;
            let check = check.unwrap_or_else(|error| DriftCheck::of_failure(name, &error));
            if let Some(why) = why_not(
                check,
                "has drift, as after a hand edit or if a data source reads the credential",
            ) {
                return Some(why);
            }
        }
        None
    }

    /// Whether the step's node, as it was last applied, takes a value from a node that `is_source` picks.
    fn has_read(&self, step: &Step, is_source: &dyn Fn(&str) -> bool) -> Result<bool> {
        let key = match (&step.task, step.stored_unit()) {
            (Task::Write(write), _) => write.continues.as_ref(),
            (Task::Remove(removal), _) => Some(&removal.key),
            (_, unit) => {
                let index =
                    WorkspaceIndex::read(&self.context.contents, &NodeName::new(unit.as_str()))?;
                return Ok(
                    index.is_some_and(|index| index.parents.iter().any(|parent| is_source(parent)))
                );
            }
        };
        let templates = key
            .and_then(|key| self.working.index.resources.get(key))
            .map(|entry| templates_in(&entry.data));
        Ok(templates
            .iter()
            .flatten()
            .any(|template| is_source(self.context.loaded.source_of(template))))
    }
}

/// Why `check` does not show that the readers are as they were applied. `has_drift` ends a sentence.
fn why_not(check: DriftCheck, has_drift: &str) -> Option<String> {
    let drifted = check.drift.first().map(|Drift { name, .. }| {
        format!(
            "its reader `{name}` {has_drift}; repair that with `countersign refresh --all --repair`"
        )
    });
    let unchecked = |(name, why)| format!("its reader `{name}` could not be checked: {why}");
    drifted.or(check.unchecked.into_iter().next().map(unchecked))
}
