//! What a refresh found. The last result of each unit is kept in its status, so these types are
//! part of the state format. Like a plan, they hold no secret.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::diff::{Counts, ResourceChange, Shown};
use super::ids::NodeName;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DriftCheck {
    /// Absent until a refresh has succeeded.
    pub time: Option<Timestamp>,
    pub drift: Vec<Drift>,
    /// What could not be checked this time, and why.
    pub unchecked: BTreeMap<String, String>,
    /// What can never be checked, and why.
    pub unverifiable: BTreeMap<String, String>,
    /// Why the latest refresh failed. The rest is then the result of an earlier one.
    pub failure: Option<String>,
}

/// A Vault resource or a Workspace that is not as it was applied.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Drift {
    pub name: NodeName,
    pub what: String,
    pub deleted: bool,
    pub fields: Vec<Difference>,
    /// For a Workspace: what a repair would do.
    pub resources: Vec<ResourceChange>,
    /// Set where no repair will touch it.
    pub next_step: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Difference {
    pub name: String,
    /// For a field that the manifest leaves out, the value that it had after the apply.
    pub declared: Option<Shown>,
    pub found: Option<Shown>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub undeclared: bool,
}

impl Drift {
    /// What a repair would add, change and destroy.
    pub fn counts(&self) -> Counts {
        if self.resources.is_empty() {
            Counts { add: self.deleted.into(), change: (!self.deleted).into(), destroy: 0 }
        } else {
            self.resources.iter().map(ResourceChange::counts).sum()
        }
    }
}

impl DriftCheck {
    /// Whether there is anything to tell people about.
    pub fn needs_attention(&self) -> bool {
        !(self.drift.is_empty() && self.unchecked.is_empty())
    }

    /// Drift in something that could not be looked at again still stands.
    pub fn after(mut self, earlier: Option<&Self>) -> Self {
        let standing = earlier.iter().flat_map(|earlier| &earlier.drift);
        self.drift.extend(
            standing.filter(|drift| self.unchecked.contains_key(drift.name.as_str())).cloned(),
        );
        self.drift.sort_by(|a, b| a.name.cmp(&b.name));
        self
    }

    /// These were applied, or have left the state.
    pub fn settle(&mut self, names: &BTreeSet<&str>) {
        self.drift.retain(|drift| !names.contains(drift.name.as_str()));
        self.unchecked.retain(|name, _| !names.contains(name.as_str()));
    }
}
