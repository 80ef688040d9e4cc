//! Tells whether everything that reads a credential has its current value.

use crate::base::error::Result;
use crate::engine::plan::context::RunContext;
use crate::engine::plan::step::{Step, Task};
use crate::model::drift::Drift;
use crate::model::ids::NodeName;
use crate::model::template::templates_in;
use crate::vault::{Applier, VaultIndex};
use crate::workspace::WorkspaceIndex;

pub struct Readers<'a> {
    pub context: &'a RunContext<'a>,
    pub index: &'a VaultIndex,
    /// The steps of the whole project, planned without `tofu`.
    pub steps: &'a [Step],
    pub applier: &'a Applier<'a>,
    pub drifted: &'a [Drift],
}

impl Readers<'_> {
    /// Why an earlier value of the credential `name` may still be in use.
    pub async fn obstacle(&self, name: &str) -> Result<Option<String>> {
        let readers = self.context.loaded.fed_by(|own| own == name);
        let is_source = |own: &str| own == name || readers.contains(own);
        if !self.steps.iter().any(|step| step.name().as_str() == name && step.change().is_none()) {
            return Ok(Some("its manifest has a change that is not applied yet".into()));
        }
        for step in self.steps {
            let (own, is_reader) = (step.name(), readers.contains(step.name().as_str()));
            let is_changing =
                step.change().is_some() || step.failure().is_some() || step.is_removal();
            let is_behind = match &step.task {
                _ if is_changing => is_reader || self.has_read(step, &is_source)?,
                Task::Write(write) => is_reader && !self.applier.is_current(write).await,
                _ => false,
            };
            let why = match &step.pause {
                Some(pause) if is_behind || own.as_str() == name => pause.to_string(),
                _ if is_behind => format!(
                    "its reader `{own}` is not up to date, because it has failed, is held, or has not been applied"
                ),
                _ if is_reader && self.drifted.iter().any(|drift| drift.name == *own) => {
                    format!("its reader `{own}` was changed by hand")
                }
                _ => continue,
            };
            return Ok(Some(why));
        }
        Ok(None)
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
            .and_then(|key| self.index.resources.get(key))
            .map(|entry| templates_in(&entry.data));
        Ok(templates
            .iter()
            .flatten()
            .any(|template| is_source(self.context.loaded.source_of(template))))
    }
}
