//! One node's work in a plan, with the steps that it waits for.

use std::ops::Deref;

use crate::model::change::Change;
use crate::model::drift::Drift;
use crate::model::ids::{Fingerprint, NodeId};
use crate::model::pause::Pause;
use crate::unit::NodeStep;
use crate::vault::{VaultRemoval, VaultWrite};
use crate::workspace::{WorkspaceRemoval, WorkspaceStep};

pub enum Task {
    Write(Box<VaultWrite>),
    Remove(Box<VaultRemoval>),
    Workspace(Box<WorkspaceStep>),
    RemoveWorkspace(Box<WorkspaceRemoval>),
}

/// A task and its place in the order. A `Step` dereferences to [`NodeStep`], which has everything
/// that is the same for Vault and for Workspaces.
pub struct Step {
    pub task: Task,
    /// Indexes of the steps that have to succeed first.
    pub after: Vec<usize>,
    /// For a removal: the removals of the mounts and namespaces around it. If deleting a mount
    /// waits for approval, so does deleting its contents. A mount's own list has the connections
    /// that are deleted with it.
    pub inside: Vec<usize>,
    /// Set if the step neither runs nor is listed, because it waits for `state take`.
    pub handover: Option<Handover>,
    /// The pause that was in force for the node when the plan was made.
    pub pause: Option<Pause>,
    /// Drift that the apply has found, and that no refresh has recorded.
    pub new_drift: Option<Drift>,
}

/// Why a step does not run: its node is on the way between this project and another.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Handover {
    /// The other project's name.
    pub project: String,
    /// The `state take` command that ends the wait.
    pub command: String,
}

impl Deref for Step {
    type Target = dyn NodeStep;

    fn deref(&self) -> &Self::Target {
        match &self.task {
            Task::Write(step) => &**step,
            Task::Remove(step) => &**step,
            Task::Workspace(step) => &**step,
            Task::RemoveWorkspace(step) => &**step,
        }
    }
}

impl Step {
    pub fn new(task: Task, after: Vec<usize>) -> Self {
        Self { task, after, inside: Vec::new(), handover: None, pause: None, new_drift: None }
    }

    pub fn node(&self) -> NodeId {
        self.unit().node(self.name())
    }

    pub fn is_workspace(&self) -> bool {
        matches!(self.task, Task::Workspace(_) | Task::RemoveWorkspace(_))
    }

    pub fn is_removal(&self) -> bool {
        matches!(self.task, Task::Remove(_) | Task::RemoveWorkspace(_))
    }

    /// The step's change, if the plan shows it as a change of its own.
    pub fn listed_change(&self) -> Option<&Change> {
        if self.is_listed() && self.handover.is_none() { self.change() } else { None }
    }

    /// The first of `pauses` that covers the node, by its new name or its old one.
    pub fn pause_among<'p>(&self, pauses: &'p [Pause]) -> Option<&'p Pause> {
        let previous =
            self.change().and_then(|change| change.previous_name.as_deref()).unwrap_or(self.name());
        pauses.iter().find(|pause| {
            pause.covers(&self.unit(), self.name()) || pause.covers(&self.stored_unit(), previous)
        })
    }

    /// The fingerprint that a grant for this step would have.
    pub fn fingerprint(&self) -> Option<&Fingerprint> {
        self.change().or(self.follow_up())?.fingerprint.as_ref()
    }
}

/// The writes and the removals of Vault resources among `steps`, without those that are handed over.
pub fn vault_steps<'s>(
    steps: impl IntoIterator<Item = &'s Step>,
) -> (Vec<&'s VaultWrite>, Vec<&'s VaultRemoval>) {
    let (mut writes, mut removals) = (Vec::new(), Vec::new());
    for step in steps.into_iter().filter(|step| step.handover.is_none()) {
        match &step.task {
            Task::Write(write) => writes.push(&**write),
            Task::Remove(removal) => removals.push(&**removal),
            Task::Workspace(_) | Task::RemoveWorkspace(_) => {}
        }
    }
    (writes, removals)
}
