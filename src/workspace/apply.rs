//! Applies and removes Workspaces. Whatever `tofu` writes is durable before it is told so.

use std::collections::BTreeMap;

use super::Workspaces;
use super::run::inputs::RunInputs;
use super::run::work_dir::TofuRun;
use super::saver::StateSaver;
use super::step::WorkspaceStep;
use super::stored::parts::{Attempt, SealedWorkspace, WorkspaceIndex};
use crate::base::error::{Error, Problem, Result};
use crate::base::json::as_text;
use crate::input::manifest::Workspace;
use crate::model::change::{Action, Change};
use crate::model::report::{Done, Stop};
use crate::secrets::Lookup;
use crate::state::{Part, Session};

impl Workspaces<'_> {
    /// `stale` says that something it waits for ran since `planned` was made, so it is planned
    /// again. `permit` is asked about whichever plan is to run.
    pub async fn apply(
        &self,
        planned: &WorkspaceStep,
        stale: bool,
        session: &Session<'_>,
        permit: &dyn Fn(&mut Change) -> bool,
    ) -> Result<Done, Stop> {
        let Some(workspace) = self.context.manifests.workspaces.get(&planned.name) else {
            return Ok(Done::default());
        };
        let again;
        let step = if stale || planned.change.as_ref().is_some_and(|change| change.provisional) {
            planned.run.take();
            again = self.plan(workspace, false).await?;
            &again
        } else {
            planned
        };
        if let Some(failure) = &step.failure {
            return Err(failure.clone().into());
        }
        if let Some(mut change) = step.change.clone() {
            if change.provisional {
                return Err(self.why_provisional(workspace, &change).await.into());
            }
            if !permit(&mut change) {
                return Err(Stop::Held(Box::new(change)));
            }
        }
        if step.stored_as != step.name {
            for part in [Part::Index, Part::Sealed, Part::Module, Part::Credentials] {
                session.stage(
                    &step.name,
                    part,
                    self.context.contents.get(&step.stored_as, part).cloned(),
                );
                session.stage(&step.stored_as, part, None);
            }
        }
        let action = step.change.as_ref().map(|change| change.action);
        if !step.has_work {
            return Ok(Done { action, ..Done::default() });
        }
        let sealed =
            SealedWorkspace::read(self.context.contents, &step.stored_as, self.context.keys)?;
        let warning = sealed.warning();
        Box::pin(self.carry_out(workspace, step, sealed, session)).await.map_err(|mut error| {
            error.problems.extend(warning.iter().map(|warning| Problem::new(warning, "")));
            error
        })?;
        // Only a step with an action gets a line in the report.
        let action = action.or(warning.is_some().then_some(Action::Update));
        Ok(Done { action, notes: warning.into_iter().collect(), drift_stays: false })
    }

    /// By now every parent has run, so a value that is still missing will not come.
    async fn why_provisional(&self, workspace: &Workspace, change: &Change) -> Error {
        for (name, source) in &workspace.spec.vars_from {
            if let Lookup::Absent(error) = self.look_up(&source.from).await {
                return error
                    .about("a `default` is never applied")
                    .at(workspace.place_of_variable(name));
            }
        }
        Error::new(change.notes.join("; "), "apply what it depends on first")
    }

    async fn carry_out(
        &self,
        workspace: &Workspace,
        step: &WorkspaceStep,
        sealed: SealedWorkspace,
        session: &Session<'_>,
    ) -> Result<()> {
        let (name, contents) = (workspace.name.as_str(), self.context.contents);
        let before = WorkspaceIndex::read(contents, &step.stored_as)?.unwrap_or_default();
        let (store, secret) = (&self.context.sources.store, workspace.outputs_secret());
        let published_at = store.location(&secret);
        self.check_ownership(workspace, published_at.as_ref()).await?;
        let index = WorkspaceIndex {
            parents: self.context.graph.parents(name).into_iter().map(str::to_owned).collect(),
            // Claimed before it is written, so that a run that dies in between does not disown it.
            published_at: before.published_at.clone().or(published_at.clone()),
            deletion_policy: workspace.spec.deletion_policy,
            refresh: workspace.spec.refresh,
            ..before.clone()
        };
        let saver = StateSaver::new(name, session, index, sealed);
        if let Some(mut run) = step.run.take() {
            self.save_inputs(&saver, &run, step.change.as_ref())?;
            // An empty plan still records a resource's new provider or dependencies.
            if run.has_changes || step.change.is_some() {
                step.change.iter().for_each(|change| saver.sealed.borrow_mut().expect(change));
                saver.stage()?;
                let applied = match session.save().await {
                    Ok(()) => run.apply(self, &saver).await,
                    unsaved => unsaved,
                };
                if !saver.was_cut_short.get() {
                    saver.sealed.borrow_mut().unconfirmed.clone_from(&saver.inherited);
                }
                saver.stage()?;
                applied?;
            }
            let outputs = run.outputs(&saver.sealed.borrow());
            saver.sealed.borrow_mut().outputs = outputs;
        }
        saver.stage()?;

        let outputs = saver.sealed.borrow().outputs.clone();
        self.context.sources.set_outputs(name, &outputs);
        store
            .publish(
                &secret,
                &outputs
                    .iter()
                    .map(|(name, output)| (name.clone(), as_text(&output.value)))
                    .collect(),
            )
            .await?;
        self.withdraw_outputs(&before).await?;
        saver.index.replace_with(|index| WorkspaceIndex {
            outputs_secret: Some(secret),
            published_at,
            ..std::mem::take(index)
        });
        saver.sealed.replace_with(|sealed| SealedWorkspace {
            complete: true,
            attempt: None,
            destruction: None,
            unconfirmed: BTreeMap::new(),
            ..std::mem::take(sealed)
        });
        saver.stage()
    }

    /// Before `tofu` changes anything, so that whatever it makes can be destroyed later.
    fn save_inputs(
        &self,
        saver: &StateSaver<'_>,
        run: &TofuRun,
        change: Option<&Change>,
    ) -> Result<()> {
        let (RunInputs { inputs, credentials, package, .. }, name, key) =
            (&run.material, saver.name, saver.session.key());
        {
            let mut sealed = saver.sealed.borrow_mut();
            if sealed
                .inputs
                .as_ref()
                .is_none_or(|saved| saved.module.content != inputs.module.content)
            {
                saver.session.stage(
                    name,
                    Part::Module,
                    Some(Part::Module.seal(name, key, &package.to_tar_gz()?)?),
                );
            }
            let fingerprint = change.and_then(|change| change.fingerprint.clone());
            if sealed.attempt.as_ref().map(|attempt| &attempt.fingerprint) != fingerprint.as_ref() {
                sealed.attempt = fingerprint.map(|fingerprint| Attempt {
                    fingerprint,
                    changes: run.plan.changes(),
                    repair: change.is_some_and(|change| change.repair),
                });
            }
            (sealed.inputs, sealed.lock_file, sealed.complete) =
                (Some(inputs.clone()), run.lock_file(), false);
        }
        saver.session.stage(
            name,
            Part::Credentials,
            (!credentials.is_empty())
                .then(|| Part::Credentials.seal_json(name, key, credentials))
                .transpose()?,
        );
        saver.index.borrow_mut().module = Some(inputs.module_name());
        saver.stage()
    }
}
