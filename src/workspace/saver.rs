//! Saves a Workspace's state while it is applied. `tofu` is told that a write has succeeded only
//! once that write is in the store.

use std::cell::{Cell, RefCell};

use async_trait::async_trait;

use super::context::WorkspaceContext;
use super::run::inputs::RunInputs;
use super::run::work_dir::TofuRun;
use super::stored::parts::{Attempt, SealedWorkspace, WorkspaceIndex};
use super::tofu::command::TofuStateStore;
use crate::base::digest;
use crate::base::error::Result;
use crate::model::change::Change;
use crate::model::ids::{NodeName, UnitId};
use crate::secrets::Outputs;
use crate::state::{self, Part, Session};

pub struct StateSaver<'a> {
    unit: UnitId,
    session: &'a Session<'a>,
    index: RefCell<WorkspaceIndex>,
    sealed: RefCell<SealedWorkspace>,
    exited_abnormally: Cell<bool>,
}

impl<'a> StateSaver<'a> {
    pub fn new(
        name: &NodeName,
        session: &'a Session<'a>,
        index: WorkspaceIndex,
        sealed: SealedWorkspace,
    ) -> Self {
        Self {
            unit: UnitId::workspace(name),
            session,
            index: RefCell::new(index),
            sealed: RefCell::new(sealed),
            exited_abnormally: Cell::new(false),
        }
    }

    /// Queues the index and the sealed part for the session's next save.
    pub fn stage(&self) -> Result<()> {
        let sealed = self.sealed.borrow();
        self.index.borrow_mut().resources = sealed.resources().len();
        self.session.stage(&self.unit, Part::Index, Some(state::to_json(&*self.index.borrow())?));
        self.session.stage(
            &self.unit,
            Part::Sealed,
            Some(Part::Sealed.seal_json(&self.unit, self.session.key(), &*sealed)?),
        );
        Ok(())
    }

    /// Stages the module, inputs and credentials before `tofu` changes anything, so that whatever
    /// it creates can be destroyed later.
    pub fn stage_inputs(
        &self,
        context: &WorkspaceContext<'_>,
        run: &TofuRun,
        change: Option<&Change>,
    ) -> Result<()> {
        let RunInputs { inputs, credentials, package, .. } = &run.made_from;
        let key = self.session.key();
        let mut sealed = self.sealed.borrow_mut();
        if sealed.inputs.as_ref().is_none_or(|saved| saved.module.content != inputs.module.content)
        {
            self.session.stage(
                &self.unit,
                Part::Module,
                Some(Part::Module.seal(&self.unit, key, &package.to_tar_gz()?)?),
            );
        }
        let credentials = if credentials.is_empty() {
            None
        } else {
            Some(Part::Credentials.seal_json(&self.unit, key, credentials)?)
        };
        self.session.stage(&self.unit, Part::Credentials, credentials);

        // A retry has the fingerprint of the first attempt, and keeps that attempt's full list of
        // changes.
        let fingerprint = change.and_then(|change| change.fingerprint.clone());
        if sealed.attempt.as_ref().map(|attempt| &attempt.fingerprint) != fingerprint.as_ref() {
            sealed.attempt = fingerprint.map(|fingerprint| Attempt {
                fingerprint,
                changes: run.plan.changes(),
                repair: change.is_some_and(Change::is_repair),
                binary: context.tools.tofu.identity().map(str::to_owned),
            });
        }
        // The approval of a destroy that failed partway does not cover other inputs or credentials.
        if sealed.inputs.as_ref() != Some(inputs) {
            sealed.destruction = None;
        }
        (sealed.inputs, sealed.lock_file, sealed.complete) =
            (Some(inputs.clone()), run.lock_file(), false);
        drop(sealed);
        self.index.borrow_mut().module = Some(inputs.module_name());
        self.stage()
    }

    /// Runs `tofu apply`. The apply is first saved as begun, and stays so if `tofu` is killed or
    /// crashes.
    pub async fn apply(
        &self,
        context: &WorkspaceContext<'_>,
        run: &mut TofuRun,
        change: Option<&Change>,
    ) -> Result<()> {
        self.sealed.borrow_mut().begin_apply(digest::random_id()?, change);
        self.stage()?;
        let applied = async {
            self.session.save().await?;
            run.apply(context, self).await
        }
        .await;
        if !self.exited_abnormally.get() {
            self.sealed.borrow_mut().end_apply();
        }
        self.stage().and(applied)
    }

    pub fn record_outputs(&self, run: &TofuRun) {
        let outputs = run.outputs(&self.sealed.borrow());
        self.sealed.borrow_mut().outputs = outputs;
    }

    pub fn outputs(&self) -> Outputs {
        self.sealed.borrow().outputs.clone()
    }

    /// Stages the Workspace as completely applied, with its outputs published as `secret`.
    pub fn complete(mut self, secret: String, published_at: Option<String>) -> Result<()> {
        let index = self.index.get_mut();
        let sealed = self.sealed.get_mut();
        (index.outputs_secret, index.published_at) = (Some(secret), published_at);
        (sealed.complete, sealed.attempt, sealed.destruction) = (true, None, None);
        sealed.end_apply();
        self.stage()
    }
}

#[async_trait(?Send)]
impl TofuStateStore for StateSaver<'_> {
    fn state(&self) -> Option<String> {
        self.sealed.borrow().tofu_state.clone()
    }

    async fn store(&self, state: String) -> bool {
        self.sealed.borrow_mut().tofu_state = Some(state);
        self.sealed.borrow_mut().confirm_saved();
        // If the save fails, the staged state goes to the recovery file.
        self.stage().is_ok() && self.session.save().await.is_ok()
    }

    fn note_abnormal_exit(&self) {
        self.exited_abnormally.set(true);
    }
}
