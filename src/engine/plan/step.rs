//! One node's work in a plan, with the steps that it waits for.

use crate::base::error::Error;
use crate::model::change::Change;
use crate::model::plan::VAULT_UNIT;
use crate::vault;
use crate::workspace::{self, WorkspaceStep};

pub enum Task {
    Write(Box<vault::VaultWrite>),
    Remove(Box<vault::VaultRemoval>),
    Workspace(Box<WorkspaceStep>),
    RemoveWorkspace(Box<workspace::WorkspaceRemoval>),
}

pub struct Step {
    pub task: Task,
    /// Indexes of the steps that have to succeed first.
    pub after: Vec<usize>,
    /// For a removal: the removals of what it lies in. If one of those is held, so is this.
    pub inside: Vec<usize>,
}

impl Step {
    pub fn name(&self) -> &str {
        match &self.task {
            Task::Write(step) => &step.name,
            Task::Remove(step) => &step.change.name,
            Task::Workspace(step) => &step.name,
            Task::RemoveWorkspace(step) => &step.name,
        }
    }

    pub fn unit(&self) -> &str {
        if self.is_workspace() { self.name() } else { VAULT_UNIT }
    }

    pub fn is_workspace(&self) -> bool {
        matches!(self.task, Task::Workspace(_) | Task::RemoveWorkspace(_))
    }

    pub fn is_removal(&self) -> bool {
        matches!(self.task, Task::Remove(_) | Task::RemoveWorkspace(_))
    }

    /// The change that is certain; a follow-up is not.
    pub fn change(&self) -> Option<&Change> {
        match &self.task {
            Task::Write(step) => step.change.as_ref(),
            Task::Remove(step) => Some(&step.change),
            Task::Workspace(step) => step.change.as_ref(),
            Task::RemoveWorkspace(step) => Some(&step.change)
                .filter(|change| change.fingerprint.is_some() && step.failure.is_none()),
        }
    }

    /// The fingerprint that a grant for this step would have.
    pub fn fingerprint(&self) -> Option<&String> {
        let follow_up =
            if let Task::Write(step) = &self.task { step.follow_up.as_ref() } else { None };
        self.change().or(follow_up)?.fingerprint.as_ref()
    }

    /// Whether the plan lists its change. A replacement's deletion is part of that replacement.
    pub fn is_listed(&self) -> bool {
        !matches!(&self.task, Task::Remove(step) if !step.is_listed)
    }

    /// Why it cannot run, where the plan knows that already.
    pub fn failure(&self) -> Option<&Error> {
        match &self.task {
            Task::Write(step) => step.unsettled.as_ref(),
            Task::Remove(_) => None,
            Task::Workspace(step) => step.failure.as_ref(),
            Task::RemoveWorkspace(step) => step.failure.as_ref(),
        }
    }

    /// The key of the stored node that this step continues or removes.
    pub(super) fn stored_key(&self) -> Option<String> {
        match &self.task {
            Task::Write(step) => step.continues.as_deref().map(resource_key),
            Task::Remove(step) => Some(resource_key(&step.key)),
            Task::Workspace(step) => Some(workspace_key(&step.stored_as)),
            Task::RemoveWorkspace(step) => Some(workspace_key(&step.name)),
        }
    }
}

pub fn of_vault<'s>(
    steps: impl IntoIterator<Item = &'s Step>,
) -> (Vec<&'s vault::VaultWrite>, Vec<&'s vault::VaultRemoval>) {
    let (mut writes, mut removals) = (Vec::new(), Vec::new());
    for step in steps {
        match &step.task {
            Task::Write(write) => writes.push(&**write),
            Task::Remove(removal) => removals.push(&**removal),
            Task::Workspace(_) | Task::RemoveWorkspace(_) => {}
        }
    }
    (writes, removals)
}

pub fn resource_key(key: &str) -> String {
    format!("resource {key}")
}

pub fn workspace_key(name: &str) -> String {
    format!("workspace {name}")
}
