//! What a `tofu` that was killed may have made without saving it. It saves only every 20 seconds.

use super::parts::SealedWorkspace;
use crate::model::change::Change;
use crate::model::diff::ResourceAction;

impl SealedWorkspace {
    /// Notes what `change` is about to make. That stands unless `tofu` is seen to end by itself.
    pub fn expect(&mut self, change: &Change) {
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

    /// Drops those that reached the state after all, as a new id shows.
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
                "an earlier apply was killed, so these may exist and may be missing from its state: {}; look for them, and adopt them with `imports` or delete them",
                addresses.join(", ")
            )
        })
    }
}
