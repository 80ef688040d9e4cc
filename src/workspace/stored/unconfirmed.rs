//! Tracks unconfirmed resources: those that a killed `tofu` may have created without saving them.
//! `tofu` saves its state only every 20 seconds.

use super::parts::SealedWorkspace;
use crate::model::change::Change;
use crate::model::diff::ResourceAction;

impl SealedWorkspace {
    /// Marks each resource that `change` creates or replaces as unconfirmed. The marks stay unless
    /// `tofu` exits normally or saves the resource.
    pub fn mark_unconfirmed(&mut self, change: &Change) {
        let existing = self.resources();
        let made = change.resources.iter().filter(|resource| {
            matches!(resource.action, ResourceAction::Create | ResourceAction::Replace)
        });
        for resource in made {
            let before = existing.iter().find(|(address, _)| *address == resource.address);
            self.unconfirmed
                .entry(resource.address.clone())
                .or_insert_with(|| before.map(|(_, id)| id.clone()).unwrap_or_default());
        }
    }

    /// Removes the mark from each resource that has a new id in OpenTofu's state, and so was saved.
    pub fn confirm_saved(&mut self) {
        for (address, id) in self.resources() {
            if self.unconfirmed.get(&address).is_some_and(|before| *before != id) {
                self.unconfirmed.remove(&address);
            }
        }
    }

    pub fn warning(&self) -> Option<String> {
        let addresses: Vec<&str> = self.unconfirmed.keys().map(String::as_str).collect();
        (!addresses.is_empty()).then(|| {
            format!(
                "an earlier apply was killed, so these may exist and may be missing from its \
                 state: {}; look for them, and adopt them with `imports` or delete them",
                addresses.join(", ")
            )
        })
    }
}
