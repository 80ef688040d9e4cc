//! A Workspace's steps in a plan.

use std::cell::RefCell;

use super::run::work_dir::TofuRun;
use crate::base::error::{Error, Result};
use crate::input::manifest::Workspace;
use crate::model::change::Change;
use crate::state::{Contents, Part};

#[derive(Default)]
pub struct WorkspaceStep {
    pub name: String,
    /// The name that its state is under: its own, or the one it was renamed from.
    pub stored_as: String,
    pub change: Option<Change>,
    /// Why it cannot be planned, when the cause is not a mistake in its inputs.
    pub failure: Option<Error>,
    /// Whether applying it would write anything, listed as a change or not.
    pub has_work: bool,
    /// Whether `tofu` planned it, and so has seen any drift.
    pub ran_tofu: bool,
    /// Whether an output that its children may read is new or not known yet.
    pub changed_outputs: Vec<String>,
    pub(super) run: RefCell<Option<Box<TofuRun>>>,
}

#[derive(Default)]
pub struct WorkspaceRemoval {
    pub name: String,
    pub change: Change,
    pub failure: Option<Error>,
}

impl WorkspaceStep {
    /// Not planned yet.
    pub fn new(workspace: &Workspace, contents: &Contents) -> Result<Self> {
        Ok(Self {
            name: workspace.name.clone(),
            stored_as: Self::stored_as(workspace, contents)?,
            ..Self::default()
        })
    }

    fn stored_as(workspace: &Workspace, contents: &Contents) -> Result<String> {
        let has_state = |name: &str| contents.get(name, Part::Index).is_some();
        match &workspace.renamed_from {
            Some(old) if has_state(old) && has_state(&workspace.name) => Err(Error::new(
                format!(
                    "both `{}` and `{old}` have state, so one cannot be renamed to the other",
                    workspace.name
                ),
                "remove `renamedFrom`, or drop one of the two with `countersign state forget`",
            )
            .at(&workspace.place)),
            Some(old) if has_state(old) => Ok(old.clone()),
            _ => Ok(workspace.name.clone()),
        }
    }
}
