//! Runs `tofu plan` in a working folder, and reads the plan.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::custody::{Custody, foreign_backend};
use super::generate::{PREFIX, found_by_module};
use super::inputs::{Goal, RunInputs};
use super::work_dir::{Planned, TofuRun};
use crate::base::error::{Error, Result};
use crate::model::diff::{ResourceAction, ResourceChange};
use crate::secrets::Output;
use crate::workspace::context::WorkspaceContext;
use crate::workspace::diff::items::Diff;
use crate::workspace::diff::masked_plan;
use crate::workspace::diff::show::{Display, RUN_FOLDER};
use crate::workspace::diff::tree::Tree;
use crate::workspace::tofu::command::TofuOutput;
use crate::workspace::tofu::diagnostic::Diagnostic;
use crate::workspace::tofu::json_plan::TofuPlan;

/// What to do when `tofu plan` fails.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnFailure {
    Report,
    /// Also run `tofu validate`, to set [`PlanFailure::may_be_early`].
    Diagnose,
}

/// Why there is no plan.
pub struct PlanFailure {
    pub error: Error,
    /// Whether the plan may have failed only because a dependency is not applied yet: the module
    /// and its variables are valid, so the cause may be something that it reads from outside.
    pub may_be_early: bool,
}

impl From<Error> for PlanFailure {
    fn from(error: Error) -> Self {
        Self { error, may_be_early: false }
    }
}

impl TofuRun {
    /// Makes the plan that [`Self::apply`] runs.
    pub async fn plan(
        &mut self,
        context: &WorkspaceContext<'_>,
        on_failure: OnFailure,
    ) -> Result<(), PlanFailure> {
        let watch = self.observer.watch(&self.folder.top());
        let finished = self.plan_with_retries(context).await?;
        self.observer.take_in(watch)?;
        // With `-detailed-exitcode`, 0 means no changes and 2 means changes.
        if !matches!(finished.code, Some(0 | 2)) {
            let may_be_early = on_failure == OnFailure::Diagnose
                && finished.timed_out.is_none()
                && !finished.errors.iter().any(|error| error.is_about_variables())
                && self.read_only(context, &["validate", "-no-color"]).await?.code == Some(0);
            // Only the plan, which `tofu` writes even then, says which instance has failed a condition.
            let (json, text) = self.read_plan(context).await.unwrap_or_default();
            if let Some(log) = &mut self.debug_log {
                log.note_plan(&text);
            }
            Diff::of(&json, &[]).add_secrets_to(&mut self.guard);
            return Err(PlanFailure {
                error: self.explainer(context, "plan").failure_of(&finished, &json),
                may_be_early,
            });
        }
        if matches!(self.custody, Custody::Served) && !finished.read_state {
            return Err(foreign_backend().into());
        }
        let has_changes = finished.code == Some(2);
        let volatile = &self.made_from.inputs.spec.volatile;
        let (json, text) = if has_changes || !volatile.is_empty() || self.debug_log.is_some() {
            self.read_plan(context).await?
        } else {
            Default::default()
        };
        if let Some(log) = &mut self.debug_log {
            log.note_plan(&text);
        }
        let diff = Diff::of(&json, volatile);
        refuse_generated_files(&diff)?;
        if self.made_from.goal == Goal::Apply && diff.changes().next().is_some() {
            self.refuse_missing_folders(context, &diff)?;
        }
        self.include_named_files(&diff)?;
        diff.add_secrets_to(&mut self.guard);
        let mut masked = (has_changes && context.needs_facts)
            .then(|| serde_json::from_str(&text).unwrap_or_default());
        if let Some(whole) = &mut masked {
            masked_plan::mask(whole, &self.guard);
        }
        let warnings = self.explainer(context, "plan").warnings(&finished, &json);
        self.planned =
            Planned { json, diff, masked, has_changes, warnings, reads: self.reads(context)? };
        Ok(())
    }

    /// Runs `tofu plan`, again after each failure that can be mended here.
    async fn plan_with_retries(&mut self, context: &WorkspaceContext<'_>) -> Result<TofuOutput> {
        let _ = std::fs::remove_file(self.plan_file());
        let out = format!("-out={}", self.plan_file());
        // The apply takes the lock of a backend that is kept, and refuses a plan from an older state.
        let mut args = vec!["plan", "-json", "-lock=false", "-detailed-exitcode", &out];
        let destroys = self.made_from.goal == Goal::Destroy;
        let RunInputs { sealed, inputs, .. } = &self.made_from;
        let replaced = Vec::from_iter(
            sealed.to_replace(&inputs.spec).iter().map(|own| format!("-replace={own}")),
        );
        if destroys {
            args.push("-destroy");
        } else {
            args.extend(replaced.iter().map(String::as_str));
        }
        loop {
            let planned = self.read_only(context, &args).await?;
            let exposed = self.exposed_outputs(&planned);
            if !exposed.is_subset(&self.sensitive_outputs) {
                self.sensitive_outputs.extend(exposed);
                self.write_generated()?;
            } else if planned.code == Some(1)
                && planned.timed_out.is_none()
                && destroys
                && !args.contains(&"-refresh=false")
            {
                // A data source may read something that has been destroyed already.
                args.push("-refresh=false");
            } else {
                return Ok(planned);
            }
        }
    }

    /// The outputs that `tofu` refused because they have a sensitive value and are not marked so.
    fn exposed_outputs(&self, planned: &TofuOutput) -> BTreeSet<String> {
        let declared = &self.declarations.outputs;
        // If the error does not name the output, as for a `.tf.json` file, take all outputs.
        let named = |name: Option<&str>| {
            name.and_then(|name| declared.get(name))
                .map_or_else(|| declared.clone(), |name| [name.clone()].into())
        };
        planned.errors.iter().filter_map(Diagnostic::exposed_output).flat_map(named).collect()
    }

    /// The JSON plan, and its text.
    async fn read_plan(&self, context: &WorkspaceContext<'_>) -> Result<(TofuPlan, String)> {
        let file = self.plan_file();
        let shown = self
            .command(context, (&["show", "-json"], Some(&file)), &self.made_from.sealed)
            .await?;
        // Replace the folder's path, because another checkout of the same commit must give the same
        // fingerprint.
        let folder = Value::from(self.folder.path.to_string_lossy()).to_string();
        let text =
            self.succeeded(context, shown)?.stdout.replace(folder.trim_matches('"'), RUN_FOLDER);
        let unreadable =
            |_| Error::new("cannot read OpenTofu's JSON plan", "use OpenTofu 1.11 or newer");
        let line = text.lines().find(|line| line.starts_with('{')).unwrap_or_default();
        Ok((serde_json::from_str(line).map_err(unreadable)?, line.to_owned()))
    }

    pub fn display(&self) -> Display<'_> {
        let imports = self.made_from.inputs.imports.iter();
        Display {
            guard: &self.guard,
            timestamp: &self.planned.json.timestamp,
            triggers: &self.declarations.triggers,
            secret_imports: imports
                .filter(|(_, id)| id.sensitive)
                .map(|(to, _)| to.as_str())
                .collect(),
        }
    }

    /// The plan's changes for display, with secrets hidden.
    pub fn shown(&self) -> Vec<ResourceChange> {
        self.display().show(&self.planned.diff)
    }

    /// The outputs after the apply. One that is not wholly known yet is `Err`, with what is known of it.
    pub fn expected_outputs(&self) -> BTreeMap<String, Result<Output, Tree>> {
        if !self.planned.has_changes {
            return self
                .outputs(&self.made_from.sealed)
                .into_iter()
                .map(|(name, own)| (name, Ok(own)))
                .collect();
        }
        let staying = self
            .planned
            .json
            .output_changes
            .iter()
            .filter(|(_, delta)| delta.actions != ["delete"]);
        let expected = |(name, delta): (&String, &crate::workspace::tofu::json_plan::Delta)| {
            let tree = Tree::new(&delta.after, &delta.after_unknown, &delta.after_sensitive);
            let known =
                Output { sensitive: tree.has_secret(), ..Output::plain(delta.after.clone()) };
            (name.clone(), if tree.has_unknown() { Err(tree) } else { Ok(self.guarded(known)) })
        };
        staying.map(expected).collect()
    }
}

/// Fails if the module has taken a generated file for one of its own, as by `fileset(path.module, "*")`.
fn refuse_generated_files(diff: &Diff) -> Result<()> {
    let made = diff
        .changes()
        .filter(|(_, action)| !matches!(action, ResourceAction::Delete | ResourceAction::Forget));
    for (item, _) in made {
        if item.address.contains(PREFIX)
            || item.edits.iter().any(|edit| edit.after.has_text(PREFIX))
        {
            return Err(found_by_module(&format!("`{}` has its name", item.address)));
        }
    }
    Ok(())
}
