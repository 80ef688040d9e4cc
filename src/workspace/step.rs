//! The two kinds of step that a plan can have for a Workspace: applying it and removing it.

use std::cell::RefCell;

use super::module::upstream::Stamps;
use super::preview::Outline;
use super::run::work_dir::TofuRun;
use crate::base::error::{Error, Problem, Result};
use crate::input::manifest::Workspace;
use crate::model::change::{Action, Certainty, Change};
use crate::model::ids::{NodeName, UnitId};
use crate::state::Contents;
use crate::unit::{Done, NodeStep};

/// When `tofu plan` is run for a Workspace.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PlanMode {
    /// If the Workspace's inputs, code or credentials have changed, its last apply did not succeed, or
    /// it has a held change.
    IfChanged,
    /// Also when nothing has changed, to repair drift.
    Always,
    /// Never. Where `IfChanged` would run it, the change is listed as provisional.
    WithoutTofu,
}

/// What has happened to a Workspace's inputs since its last apply.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Edits {
    None,
    /// A file that the module reads has changed, or may have. Only a plan that has changes is listed.
    Possible,
    /// The spec, a declared file or a value has changed.
    Certain,
}

#[derive(Default)]
pub struct WorkspaceStep {
    pub name: NodeName,
    /// The name that the Workspace's state is stored under: `name`, or the old name during a
    /// rename.
    pub stored_as: NodeName,
    pub change: Option<Change>,
    /// Why the Workspace could not be planned, if the cause is not a mistake in its inputs.
    pub failure: Option<Error>,
    /// Whether applying the step would write anything, listed as a change or not.
    pub has_work: bool,
    /// From `fingerprint::declaration`.
    pub declaration: String,
    /// Whether the last apply failed with the same declaration, and nothing that it depends on is changing.
    pub has_failed_before: bool,
    /// Whether `tofu` planned the Workspace, and so has seen any drift.
    pub ran_tofu: bool,
    /// Whether the step was planned with `PlanMode::Always`. Planning it again must use the same
    /// mode.
    pub(super) is_repairing: bool,
    /// The outputs that will change, or are not known yet.
    pub changed_outputs: Vec<String>,
    /// What `tofu` and Countersign warn of, whether or not there is a change.
    pub warnings: Vec<Problem>,
    /// What the plan's reader should know of a step that has no change.
    pub notice: Option<String>,
    /// If the Workspace keeps its backend, and has applied no resource there: `SealedWorkspace::kept_marks` of
    /// the state there. Empty until `tofu` has read that state.
    pub adopts: Option<Vec<String>>,
    /// The preview of a provisional change, to compare the real plan with.
    pub(super) outline: Option<Outline>,
    /// New stamps for the same downloaded code.
    pub(super) stamps: Option<Stamps>,
    /// The working folder with the saved plan. The apply takes this value, and deletes the folder
    /// when it is done.
    pub(super) run: RefCell<Option<Box<TofuRun>>>,
}

pub struct WorkspaceRemoval {
    pub name: NodeName,
    /// `None` until the removal is planned.
    pub change: Option<Change>,
    /// Why the removal could not be planned.
    pub failure: Option<Error>,
}

impl WorkspaceStep {
    /// A step that is not planned yet.
    pub fn new(workspace: &Workspace, contents: &Contents) -> Result<Self> {
        let name = &workspace.name;
        let has_state = |name| contents.has_workspace(name);
        let stored_as = match &workspace.spec.renamed_from {
            Some(old) if has_state(old) && has_state(name) => {
                return Err(Error::new(
                    format!(
                        "both `{name}` and `{old}` have state, so one cannot be renamed to the \
                         other"
                    ),
                    "remove `renamedFrom`, or drop one of the two with `countersign state forget`",
                )
                .at(&workspace.place));
            }
            Some(old) if has_state(old) => old,
            _ => name,
        };
        Ok(Self { name: name.clone(), stored_as: stored_as.clone(), ..Self::default() })
    }

    /// Returns this step with `change` marked as provisional: it must be planned again before it
    /// runs.
    pub(super) fn provisional(self, change: Change) -> Self {
        Self {
            change: Some(Change { certainty: Certainty::Provisional, ..change }),
            has_work: true,
            ..self
        }
    }
}

impl NodeStep for WorkspaceStep {
    fn name(&self) -> &NodeName {
        &self.name
    }

    fn unit(&self) -> UnitId {
        UnitId::workspace(&self.name)
    }

    fn stored_unit(&self) -> UnitId {
        UnitId::workspace(&self.stored_as)
    }

    fn change(&self) -> Option<&Change> {
        self.change.as_ref()
    }

    fn failure(&self) -> Option<&Error> {
        self.failure.as_ref()
    }

    fn ends_drift(&self, done: &Done) -> bool {
        self.ran_tofu || done.action.is_some_and(|action| action != Action::Rename)
    }
}

impl NodeStep for WorkspaceRemoval {
    fn name(&self) -> &NodeName {
        &self.name
    }

    fn unit(&self) -> UnitId {
        UnitId::workspace(&self.name)
    }

    fn change(&self) -> Option<&Change> {
        self.change.as_ref()
    }

    fn failure(&self) -> Option<&Error> {
        self.failure.as_ref()
    }

    fn forgets_what_it_made(&self) -> bool {
        self.change()
            .is_some_and(|change| change.action == Action::Forget && change.is_destructive())
    }
}
