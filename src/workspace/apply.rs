//! Applies and removes Workspaces. Whatever `tofu` writes is durable before it is told so.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use async_trait::async_trait;
use serde_json::Value;

use super::plan::{RemoveStep, WorkspaceStep};
use super::run::work_dir::{Material, Run};
use super::stored::parts::{Attempt, Destruction, Index, Sealed};
use super::tofu::command::Custody;
use super::{Context, Workspaces};
use crate::base::error::{Error, Problem, Result};
use crate::input::manifest::Workspace;
use crate::model::plan::{Action, Change, VAULT_UNIT};
use crate::model::report::{Done, Stop};
use crate::secrets::{self, Lookup, Output, Outputs};
use crate::state::{self, Part, Session};

/// One Workspace's stored parts while it runs.
struct Keeper<'a> {
    name: &'a str,
    session: &'a Session<'a>,
    index: RefCell<Index>,
    sealed: RefCell<Sealed>,
    /// What earlier applies left unconfirmed. A run that fails does not clear that up.
    inherited: BTreeMap<String, Value>,
    was_cut_short: Cell<bool>,
}

impl<'a> Keeper<'a> {
    fn new(name: &'a str, session: &'a Session<'a>, index: Index, sealed: Sealed) -> Self {
        let inherited = sealed.unconfirmed.clone();
        Self {
            name,
            session,
            index: RefCell::new(index),
            sealed: RefCell::new(sealed),
            inherited,
            was_cut_short: Cell::new(false),
        }
    }

    fn stage(&self) -> Result<()> {
        let sealed = self.sealed.borrow();
        self.index.borrow_mut().resources = sealed.resources().len();
        self.session.stage(self.name, Part::Index, Some(state::to_json(&*self.index.borrow())?));
        self.session.stage(
            self.name,
            Part::Sealed,
            Some(Part::Sealed.seal_json(self.name, self.session.key(), &*sealed)?),
        );
        Ok(())
    }
}

#[async_trait(?Send)]
impl Custody for Keeper<'_> {
    fn state(&self) -> Option<String> {
        self.sealed.borrow().tofu_state.clone()
    }

    async fn store(&self, state: String) -> bool {
        self.sealed.borrow_mut().tofu_state = Some(state);
        self.sealed.borrow_mut().confirm_saved();
        self.sealed.borrow_mut().unconfirmed.extend(self.inherited.clone());
        // If the save fails, the staged state goes to the recovery file.
        self.stage().is_ok() && self.session.save().await.is_ok()
    }

    fn cut_short(&self) {
        self.was_cut_short.set(true);
    }
}

impl Run {
    /// Every declared output. One that holds a secret is sensitive, whatever the module says.
    pub(super) fn outputs(&self, sealed: &Sealed) -> Outputs {
        let nulls = self.declarations.outputs.iter().map(|name| {
            (name.clone(), Output { value: serde_json::Value::Null, sensitive: false })
        });
        let mut outputs: Outputs = nulls.chain(sealed.outputs_in_state()).collect();
        outputs
            .values_mut()
            .for_each(|output| output.sensitive |= self.redactor.finds_in_json(&output.value));
        outputs
    }
}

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
        let sealed = Sealed::read(self.context.contents, &step.stored_as, self.context.keys)?;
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
        sealed: Sealed,
        session: &Session<'_>,
    ) -> Result<()> {
        let (name, contents) = (workspace.name.as_str(), self.context.contents);
        let before = Index::read(contents, &step.stored_as)?.unwrap_or_default();
        let (store, secret) = (&self.context.sources.store, workspace.outputs_secret());
        let published_at = store.location(&secret);
        self.check_ownership(workspace, published_at.as_ref()).await?;
        let index = Index {
            parents: self.context.graph.parents(name).into_iter().map(str::to_owned).collect(),
            // Claimed before it is written, so that a run that dies in between does not disown it.
            published_at: before.published_at.clone().or(published_at.clone()),
            deletion_policy: workspace.spec.deletion_policy,
            refresh: workspace.spec.refresh,
            ..before.clone()
        };
        let keeper = Keeper::new(name, session, index, sealed);
        if let Some(mut run) = step.run.take() {
            self.save_inputs(&keeper, &run, step.change.as_ref())?;
            // An empty plan still records a resource's new provider or dependencies.
            if run.has_changes || step.change.is_some() {
                step.change.iter().for_each(|change| keeper.sealed.borrow_mut().expect(change));
                keeper.stage()?;
                let applied = match session.save().await {
                    Ok(()) => run.apply(self, &keeper).await,
                    unsaved => unsaved,
                };
                if !keeper.was_cut_short.get() {
                    keeper.sealed.borrow_mut().unconfirmed.clone_from(&keeper.inherited);
                }
                keeper.stage()?;
                applied?;
            }
            let outputs = run.outputs(&keeper.sealed.borrow());
            keeper.sealed.borrow_mut().outputs = outputs;
        }
        keeper.stage()?;

        let outputs = keeper.sealed.borrow().outputs.clone();
        self.context.sources.set_outputs(name, &outputs);
        store
            .publish(
                &secret,
                &outputs
                    .iter()
                    .map(|(name, output)| (name.clone(), secrets::as_text(&output.value)))
                    .collect(),
            )
            .await?;
        self.withdraw_outputs(&before).await?;
        keeper.index.replace_with(|index| Index {
            outputs_secret: Some(secret),
            published_at,
            ..std::mem::take(index)
        });
        keeper.sealed.replace_with(|sealed| Sealed {
            complete: true,
            attempt: None,
            destruction: None,
            unconfirmed: BTreeMap::new(),
            ..std::mem::take(sealed)
        });
        keeper.stage()
    }

    /// Before `tofu` changes anything, so that whatever it makes can be destroyed later.
    fn save_inputs(&self, keeper: &Keeper<'_>, run: &Run, change: Option<&Change>) -> Result<()> {
        let (Material { inputs, credentials, package, .. }, name, key) =
            (&run.material, keeper.name, keeper.session.key());
        {
            let mut sealed = keeper.sealed.borrow_mut();
            if sealed
                .inputs
                .as_ref()
                .is_none_or(|saved| saved.module.content != inputs.module.content)
            {
                keeper.session.stage(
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
        keeper.session.stage(
            name,
            Part::Credentials,
            (!credentials.is_empty())
                .then(|| Part::Credentials.seal_json(name, key, credentials))
                .transpose()?,
        );
        keeper.index.borrow_mut().module = Some(inputs.module_name());
        keeper.stage()
    }

    /// Publishing replaces a whole secret, so it must not be someone else's.
    async fn check_ownership(
        &self,
        workspace: &Workspace,
        location: Option<&String>,
    ) -> Result<()> {
        let (Some(location), contents) = (location, self.context.contents) else { return Ok(()) };
        let owns = |unit: &str| {
            unit != VAULT_UNIT
                && Index::read(contents, unit).is_ok_and(|index| {
                    index.is_some_and(|index| index.published_at.as_ref() == Some(location))
                })
        };
        if contents.units().into_iter().any(owns)
            || !self.context.sources.store.exists(&workspace.outputs_secret()).await?
        {
            return Ok(());
        }
        Err(Error::new(
            format!("the outputs would overwrite {location}, which Countersign did not write"),
            "set another `outputs.secretName`, or delete that secret",
        )
        .at(&workspace.place))
    }

    /// Unless something that is declared writes that secret now.
    async fn withdraw_outputs(&self, index: &Index) -> Result<()> {
        let Context { manifests, secret_writers, sources, .. } = self.context;
        let is_declared = |secret: &String| {
            manifests.publisher_of(secret).is_some()
                || secret_writers.values().any(|written| written == secret)
        };
        match index.outputs_secret.as_ref().filter(|secret| {
            !is_declared(secret) && sources.store.location(secret) == index.published_at
        }) {
            Some(secret) => sources.store.withdraw(secret).await,
            None => Ok(()),
        }
    }

    pub async fn remove(&self, step: &RemoveStep, session: &Session<'_>) -> Result<Done, Stop> {
        let (name, contents) = (step.name.as_str(), self.context.contents);
        let index = Index::read(contents, name)?.unwrap_or_default();
        let sealed = Sealed::read(contents, name, self.context.keys)?;
        let notes = sealed.warning().into_iter().collect();
        if step.change.action == Action::Delete && !step.change.resources.is_empty() {
            let destruction = step
                .change
                .fingerprint
                .clone()
                .map(|fingerprint| Destruction { fingerprint, resources: sealed.resources() });
            let begun = Sealed { complete: false, destruction, ..sealed.clone() };
            let keeper = Keeper::new(name, session, index.clone(), begun);
            let mut material = Material { destroy: true, ..self.as_applied(name, sealed).await? };
            material.inputs.imports.clear();
            let mut run = Box::pin(Run::plan(self, material, false))
                .await
                .map_err(|failure| failure.error)?;
            if run.has_changes {
                run.apply(self, &keeper).await?;
            }
        }
        self.withdraw_outputs(&index).await?;
        for part in [Part::Index, Part::Sealed, Part::Module, Part::Credentials] {
            session.stage(name, part, None);
        }
        Ok(Done { notes, ..Done::by(step.change.action) })
    }
}
