//! What a caller asks the plan builder for. `plan`, `apply` and `refresh` differ only in this
//! request, so equal requests give equal plans of the same project, state and infrastructure.

use std::collections::BTreeSet;

use crate::approval::Rules;
use crate::model::ids::{NodeId, NodeName};
use crate::model::pause::Pause;
use crate::model::rules::Check;
use crate::workspace::{PlanMode, WorkspaceStep};

#[derive(Clone, Default)]
pub struct PlanRequest {
    pub selection: Selection,
    /// Go on when no manifest is found, which removes everything in the state.
    pub allow_empty: bool,
    pub depth: Depth,
    pub checks: Checks,
    /// Only a dry run rehearses.
    pub rehearse: Rehearse,
    /// The nodes to check for drift again. Each one that is still drifted gets a repair.
    pub repairs: BTreeSet<NodeId>,
    pub overwrites: Overwrites,
    /// Pauses that hold for this run alone, besides those in the state.
    pub pauses: Vec<Pause>,
}

/// Which nodes are planned.
#[derive(Clone, Default)]
pub enum Selection {
    #[default]
    All,
    /// The nodes and units that `--target` names, and all that they depend on.
    Targets(Vec<String>),
    /// Only the request's `repairs` and what follows from them, for a run that applies no edit.
    /// Such a plan has no removals and no change of the approval settings.
    Repairs,
    /// Like `Repairs`, for the credentials that are due for rotation and for what reads them.
    Rotations {
        /// If not, only the readers are brought up to date.
        issues: bool,
    },
}

/// How a plan knows of the hand edits that its changes in Vault would undo.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Overwrites {
    /// From the drift that is on record.
    #[default]
    AsRecorded,
    /// An apply also reads each object that it would change.
    Live,
}

/// Whether Workspaces are planned with `tofu`.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Depth {
    #[default]
    Full,
    /// A skeleton plan starts no `tofu`: each Workspace that would run is listed as provisional.
    Skeleton,
}

/// Whether the changes in Vault are tried on a throwaway server.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Rehearse {
    #[default]
    Never,
    /// If the config or the job asks for it.
    IfSwitchedOn,
    Always,
}

/// Which versions of the checks are run.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Checks {
    /// The approved ones, and those that the config has now.
    #[default]
    All,
    /// An apply has the state key, so it runs no program that has not been approved.
    Approved,
    /// For a plan that nobody reviews or applies.
    None,
}

impl Checks {
    pub fn among(self, rules: &Rules) -> Vec<&Check> {
        let approved =
            rules.settings.in_force.rulebook.checks.iter().filter(|_| self != Self::None);
        approved.chain(rules.unapproved_checks().filter(|_| self == Self::All)).collect()
    }
}

impl Selection {
    /// `All` if no target is named.
    pub fn of_targets(targets: &[String]) -> Self {
        if targets.is_empty() { Self::All } else { Self::Targets(targets.to_vec()) }
    }

    pub fn applies_edits(&self) -> bool {
        matches!(self, Self::All | Self::Targets(_))
    }

    pub fn targets(&self) -> &[String] {
        match self {
            Self::Targets(targets) => targets,
            Self::All | Self::Repairs | Self::Rotations { .. } => &[],
        }
    }
}

impl PlanRequest {
    /// How to plan a declared Workspace. After a rename, its repair may be stored under the old
    /// name.
    pub fn mode_of(&self, step: &WorkspaceStep, depth: Depth) -> PlanMode {
        let is_repaired = |name: &NodeName| self.repairs.contains(&NodeId::Workspace(name.clone()));
        match depth {
            Depth::Skeleton => PlanMode::WithoutTofu,
            Depth::Full if is_repaired(&step.name) || is_repaired(&step.stored_as) => {
                PlanMode::Always
            }
            Depth::Full => PlanMode::IfChanged,
        }
    }
}
