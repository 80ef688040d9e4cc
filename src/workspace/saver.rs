//! Saves a Workspace's state while `tofu` applies, before `tofu` is told that a write succeeded.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use async_trait::async_trait;
use serde_json::Value;

use super::stored::parts::{SealedWorkspace, WorkspaceIndex};
use super::tofu::command::TofuStateStore;
use crate::base::error::Result;
use crate::state::{self, Part, Session};

/// One Workspace's stored parts while it runs.
pub struct StateSaver<'a> {
    pub(super) name: &'a str,
    pub(super) session: &'a Session<'a>,
    pub(super) index: RefCell<WorkspaceIndex>,
    pub(super) sealed: RefCell<SealedWorkspace>,
    /// What earlier applies left unconfirmed. A run that fails does not clear that up.
    pub(super) inherited: BTreeMap<String, Value>,
    pub(super) was_cut_short: Cell<bool>,
}

impl<'a> StateSaver<'a> {
    pub(super) fn new(
        name: &'a str,
        session: &'a Session<'a>,
        index: WorkspaceIndex,
        sealed: SealedWorkspace,
    ) -> Self {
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

    pub(super) fn stage(&self) -> Result<()> {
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
impl TofuStateStore for StateSaver<'_> {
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
