//! What a plan shows for one node.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::access::Access;
use super::diff::{Counts, Field, ResourceChange};
use super::plan::VAULT_UNIT;
use crate::base::digest;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ChangeKind {
    #[default]
    Vault,
    Workspace,
    Settings,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Create,
    #[default]
    Update,
    Replace,
    Rename,
    Read,
    Delete,
    Forget,
}

impl Action {
    /// The verb, and the same in the past tense.
    pub fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Create => ("create", "created"),
            Self::Update => ("update", "updated"),
            Self::Replace => ("replace", "replaced"),
            Self::Rename => ("rename", "renamed"),
            Self::Read => ("read", "read"),
            Self::Delete => ("delete", "deleted"),
            Self::Forget => ("forget", "forgotten"),
        }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.words().0)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Change {
    pub name: String,
    pub kind: ChangeKind,
    pub action: Action,
    /// What the thing is, in words: "ACL policy", "Workspace".
    pub what: String,
    /// The Vault path with its namespace, or the module's source.
    pub target: String,
    pub previous_name: Option<String>,
    /// A hash of the change's meaning. Follow-ups and provisional changes have none.
    pub fingerprint: Option<String>,
    pub destructive: bool,
    /// Runs only with approval.
    pub gated: bool,
    /// An earlier merge brought it, and it is still held.
    pub carried_over: bool,
    /// Sent only if a value that it takes from elsewhere turns out different.
    pub follow_up: bool,
    /// Planned with stand-in values, so it is planned again before it runs.
    pub provisional: bool,
    /// No manifest changed: it undoes drift.
    pub repair: bool,
    pub diff: Vec<Field>,
    /// A Workspace's own resources and outputs.
    pub resources: Vec<ResourceChange>,
    #[serde(skip_deserializing)]
    pub access: Option<Access>,
    pub notes: Vec<String>,
}

impl Change {
    /// A settings change belongs to the project, not to a unit.
    pub fn unit(&self) -> Option<&str> {
        match self.kind {
            ChangeKind::Vault => Some(VAULT_UNIT),
            ChangeKind::Workspace => Some(&self.name),
            ChangeKind::Settings => None,
        }
    }

    /// A short digest of each field and resource as shown, to name what differs between two plans.
    pub fn parts(&self) -> BTreeMap<String, String> {
        let short = |value: Value| digest::of_json(&value)[..8].to_owned();
        let fields = self.diff.iter().map(|field| (field.name.clone(), short(json!(field))));
        fields
            .chain(
                self.resources
                    .iter()
                    .map(|resource| (resource.address.clone(), short(json!(resource)))),
            )
            .collect()
    }

    /// What this adds, changes and destroys, counted as OpenTofu does.
    pub fn counts(&self) -> Counts {
        let of = |add, change, destroy| Counts { add, change, destroy };
        if self.kind != ChangeKind::Workspace {
            return match self.action {
                Action::Create => of(1, 0, 0),
                Action::Update => of(0, 1, 0),
                Action::Replace => of(1, 0, 1),
                Action::Delete => of(0, 0, 1),
                Action::Rename | Action::Read | Action::Forget => Counts::default(),
            };
        }
        self.resources.iter().map(ResourceChange::counts).sum()
    }
}
