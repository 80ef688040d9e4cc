//! Tells one state in a module's own backend from another, by what Countersign stores of it.

use serde_json::{Value, json};

use super::parts::{SealedWorkspace, resources_in};
use crate::base::digest;
use crate::base::error::{Error, Result};
use crate::model::ids::NodeName;

impl SealedWorkspace {
    /// Identifies a state that is in its own backend, as it is now. `None` if that has no resources.
    pub fn kept_digest(&self) -> Option<String> {
        let (kept, resources) = (self.kept.as_ref()?, self.resources());
        (!resources.is_empty()).then(|| digest::of_json(&json!([kept["lineage"], resources])))
    }

    /// Fails if the backend that is kept has another state now than `applied`, which the last apply
    /// left there. A misspelt `workspaceName` or a wrong secret leads to that.
    pub fn check_same_state(&self, name: &NodeName, applied: Option<&Value>) -> Result<()> {
        let Some((applied, now)) = applied.zip(self.kept.as_ref()) else { return Ok(()) };
        let (made, there) = (resources_in(applied), resources_in(now));
        // A state can get another lineage when it is pushed to another backend.
        let is_same =
            applied["lineage"] == now["lineage"] || made.iter().any(|own| there.contains(own));
        let what = match (made.is_empty(), there.is_empty()) {
            (false, true) => "is empty",
            (false, false) if !is_same => "is another one",
            _ => return Ok(()),
        };
        Err(Error::new(
            format!(
                "the state of `{name}` in the module's backend {what}, and has none of the resources of its last apply"
            ),
            format!(
                "check `workspaceName` and the backend's settings; if that is meant, run `countersign state forget {name}`"
            ),
        ))
    }
}
