//! Decides whether a Workspace has to run, and what its run would change.

use serde_json::json;

use super::Workspaces;
use super::inputs::Resolved;
use super::module::inspect::{self, Declarations};
use super::module::package::Package;
use super::run::inputs::RunInputs;
use super::run::work_dir::{PlanFailure, TofuRun};
use super::step::WorkspaceStep;
use super::stored::parts::{Inputs, ProviderCredentials, SealedWorkspace, WorkspaceIndex};
use crate::base::error::Result;
use crate::input::manifest::Workspace;
use crate::input::manifest::workspace::Module;
use crate::model::change::{Action, Change, ChangeKind};
use crate::model::plan;
use crate::state::Part;
use crate::state::format::record::ApplyResult;

impl Workspaces<'_> {
    /// An error is a mistake in the inputs, and stops the whole run. `early` says that something
    /// this Workspace waits for has changes that are not applied yet.
    pub async fn plan(&self, workspace: &Workspace, early: bool) -> Result<WorkspaceStep> {
        let (name, sources) = (&workspace.name, self.context.sources);
        let mut step = WorkspaceStep::new(workspace, self.context.contents)?;
        let sealed =
            SealedWorkspace::read(self.context.contents, &step.stored_as, self.context.keys)?;
        if let Module::Oci(oci) = &workspace.spec.module
            && let Some(secret) =
                oci.pull_secret.as_ref().filter(|secret| sources.is_pending(secret))
        {
            let notes = vec![format!("planned once the secret `{secret}` is written")];
            let change = Change {
                target: workspace.spec.module.to_string(),
                provisional: true,
                notes,
                ..outline(&step, &sealed)
            };
            return Ok(WorkspaceStep { change: Some(change), has_work: true, ..step });
        }
        let mut resolved = self.resolve(workspace, sealed.inputs.as_ref()).await?;
        let inputs_changed =
            sealed.inputs.as_ref() != Some(&resolved.inputs) || resolved.is_provisional();
        let mut change = Change {
            target: resolved.inputs.module_name(),
            diff: resolved.inputs.diff(sealed.inputs.as_ref()),
            ..outline(&step, &sealed)
        };

        if !inputs_changed && !self.must_run(&step, &resolved.inputs, &sealed).await? {
            sources.set_outputs(name, &sealed.outputs);
            let is_renamed = change.previous_name.is_some();
            step.has_work = is_renamed || self.is_index_stale(workspace, &step.stored_as)?;
            step.change = is_renamed
                .then(|| {
                    self.fingerprinted(
                        Change { action: Action::Rename, ..change },
                        &resolved.inputs,
                        None,
                    )
                })
                .transpose()?;
            return Ok(step);
        }
        step.has_work = true;
        step.changed_outputs = sealed.outputs.keys().cloned().collect();
        if self.outline.get() {
            return Ok(WorkspaceStep {
                change: Some(Change { provisional: true, ..change }),
                ..step
            });
        }
        let package = self
            .package(&step, &mut resolved, &sealed)
            .await
            .map_err(|error| error.at(&workspace.places.module))?;
        let declarations = Declarations::of(&package);
        declarations.check(workspace)?;
        let unused = resolved.inputs.providers.iter().filter(|(_, provider)| {
            !declarations.may_use(&provider.r#type)
                && provider.env_from.is_empty()
                && provider.oidc.is_none()
        });
        change.notes.extend(unused.map(|(name, provider)| {
            format!(
                "the Provider `{name}` has no effect: the module does not use `{}`",
                provider.r#type
            )
        }));
        let credentials = self.credentials(&resolved.inputs).await?;
        resolved.unknown.extend(credentials.is_none().then(|| "a Provider's credential".into()));
        self.tofu.path().await?;

        change.provisional = resolved.is_provisional();
        if !resolved.unknown.is_empty() {
            change
                .notes
                .push(format!("planned once these are known: {}", resolved.unknown.join(", ")));
            return Ok(WorkspaceStep { change: Some(change), ..step });
        }
        change.notes.append(&mut resolved.stand_ins);
        self.context.progress.log(name, "planning");
        let outputs_before = sealed.outputs.clone();
        // What is left of a repair that failed is still a repair.
        change.repair = !inputs_changed
            && change.previous_name.is_none()
            && (sealed.complete || sealed.attempt.as_ref().is_some_and(|attempt| attempt.repair));
        let material = RunInputs {
            name: name.clone(),
            inputs: resolved.inputs,
            credentials: credentials.unwrap_or_default(),
            package,
            sealed,
            destroy: false,
        };
        let run = match Box::pin(TofuRun::plan(self, material, early || change.provisional)).await {
            Ok(run) => run,
            Err(PlanFailure { error, may_be_early: true }) => {
                change.notes.push(format!(
                    "it cannot be planned before what it depends on is applied: {error}"
                ));
                return Ok(WorkspaceStep {
                    change: Some(Change { provisional: true, ..change }),
                    ..step
                });
            }
            Err(failure) => return Ok(WorkspaceStep { failure: Some(failure.error), ..step }),
        };

        change.resources = run.plan.show(&run.redactor);
        change.destructive = change.counts().destroy > 0;
        if change.provisional {
            // Its outputs may rest on a stand-in too, so they stay unknown.
            return Ok(WorkspaceStep { change: Some(change), ..step });
        }
        let expected = if run.has_changes {
            run.plan.outputs(&run.redactor)
        } else {
            run.outputs(&run.material.sealed)
                .into_iter()
                .map(|(name, output)| (name, Some(output)))
                .collect()
        };
        step.changed_outputs = expected
            .iter()
            .filter(|(name, output)| output.as_ref() != outputs_before.get(*name))
            .map(|(name, _)| name.clone())
            .collect();
        sources.expect_outputs(name, expected);
        if change.resources.is_empty() && change.previous_name.is_some() {
            change.action = Action::Rename;
        } else if change.resources.is_empty() {
            change.notes.push("no resource changes".into());
        }
        // A run that only a credential or an earlier failure set off is no change unless it finds one.
        if inputs_changed || !change.resources.is_empty() || change.previous_name.is_some() {
            step.change = Some(self.fingerprinted(change, &run.material.inputs, Some(&run))?);
        }
        step.run.replace(Some(Box::new(run)));
        step.ran_tofu = true;
        Ok(step)
    }

    /// Whether the index has to be written although nothing runs: the graph or the secret store changed.
    fn is_index_stale(&self, workspace: &Workspace, stored_as: &str) -> Result<bool> {
        let index = WorkspaceIndex::read(self.context.contents, stored_as)?.unwrap_or_default();
        let location = self.context.sources.store.location(&workspace.outputs_secret());
        Ok(index.parents != self.context.graph.parents(&workspace.name)
            || index.published_at != location)
    }

    /// Whether there is cause to run although the inputs are what they were.
    async fn must_run(
        &self,
        step: &WorkspaceStep,
        inputs: &Inputs,
        sealed: &SealedWorkspace,
    ) -> Result<bool> {
        let (contents, keys) = (self.context.contents, self.context.keys);
        let holds =
            contents.project()?.held.iter().any(|held| held.unit.as_ref() == Some(&step.stored_as));
        if !sealed.complete
            || holds
            || self.drifted.borrow().contains(&step.name)
            || contents.status(&step.stored_as)?.result() != Some(ApplyResult::Succeeded)
        {
            return Ok(true);
        }
        // A pull request plans with credentials of its own, so only the state key can tell a rotation.
        if keys.state.is_none() {
            return Ok(false);
        }
        let saved: ProviderCredentials =
            contents.open_json(&step.stored_as, Part::Credentials, keys)?.unwrap_or_default();
        Ok(self.credentials(inputs).await? != Some(saved))
    }

    /// From state where it has this very module, so that a rerun does not need the registry.
    async fn package(
        &self,
        step: &WorkspaceStep,
        resolved: &mut Resolved,
        sealed: &SealedWorkspace,
    ) -> Result<Package> {
        match (resolved.package.take(), &resolved.inputs.spec.module) {
            (Some(package), _) => Ok(package),
            (None, Module::Oci(oci))
                if sealed
                    .inputs
                    .as_ref()
                    .is_none_or(|saved| saved.module.content != resolved.inputs.module.content) =>
            {
                self.pull(oci).await
            }
            (None, _) => self.saved_package(&step.stored_as, &resolved.inputs),
        }
    }

    /// Keyed, because a bare hash of the inputs would let a weak secret be guessed.
    pub(super) fn fingerprint(&self, name: &str, meaning: &serde_json::Value) -> Result<String> {
        let message =
            json!({"project": self.context.config.name, "workspace": name, "meaning": meaning});
        Ok(plan::to_id(self.context.keys.plan_key()?.digest(message.to_string().as_bytes())))
    }

    fn fingerprinted(
        &self,
        change: Change,
        inputs: &Inputs,
        run: Option<&TofuRun>,
    ) -> Result<Change> {
        // What is left of an approved plan after a failure is still that plan.
        let attempt = run.and_then(|run| {
            let sealed = &run.material.sealed;
            sealed.attempt.as_ref().filter(|attempt| {
                sealed.inputs.as_ref() == Some(inputs) && run.plan.is_remainder_of(&attempt.changes)
            })
        });
        let versions = run.and_then(TofuRun::lock_file).map(|text| inspect::locked_versions(&text));
        let meaning = json!({"inputs": inputs.meaning(), "versions": versions, "changes": run.map(|run| run.plan.meaning()), "from": change.previous_name});
        let fingerprint = attempt.map_or_else(
            || self.fingerprint(&change.name, &meaning),
            |attempt| Ok(attempt.fingerprint.clone()),
        )?;
        Ok(Change { fingerprint: Some(fingerprint), ..change })
    }
}

fn outline(step: &WorkspaceStep, sealed: &SealedWorkspace) -> Change {
    Change {
        name: step.name.clone(),
        kind: ChangeKind::Workspace,
        action: if sealed.tofu_state.is_some() || sealed.complete {
            Action::Update
        } else {
            Action::Create
        },
        what: "Workspace".into(),
        notes: sealed.warning().into_iter().collect(),
        previous_name: Some(step.stored_as.clone()).filter(|old| *old != step.name),
        ..Change::default()
    }
}
