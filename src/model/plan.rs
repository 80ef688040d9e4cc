//! A plan is a value. The terminal text, the comment and the JSON are views of it.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::access::Access;
use super::drift::Difference;
use crate::base::digest;
use crate::base::error::{Place, Problem};

/// The unit that holds all Vault resources. Every other unit is a Workspace.
pub const VAULT_UNIT: &str = "vault";

#[derive(Clone, Debug, Default, Serialize)]
pub struct Plan {
    pub project: String,
    pub id: String,
    pub changes: Vec<Change>,
    /// Workspaces that could not be looked at, and why.
    pub not_planned: Vec<Remark>,
    /// Nodes that cannot be applied. Each holds only its dependants.
    pub failures: Vec<Remark>,
    /// What a reader must know before trusting the plan.
    pub notices: Vec<String>,
    pub warnings: Vec<Problem>,
    /// What the server says about the changes. Absent unless it was asked; never part of the id.
    pub findings: Option<Vec<Finding>>,
    pub unchanged: usize,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    /// The resource, or `vault` for all of them.
    pub name: String,
    pub kind: FindingKind,
    pub message: String,
    pub fields: Vec<Difference>,
    #[serde(flatten)]
    pub place: Option<Place>,
}

/// The most urgent first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum FindingKind {
    Route,
    Field,
    Overwrite,
    Drift,
    Capability,
    Unchecked,
    /// A create takes over an object that has the declared values already.
    Exists,
}

#[derive(Clone, Debug, Serialize)]
pub struct Remark {
    pub name: String,
    pub message: String,
    /// Those behind the message, with their places.
    #[serde(skip)]
    pub problems: Vec<Problem>,
}

impl Remark {
    pub fn new(name: &str, message: impl Into<String>) -> Self {
        Self { name: name.to_owned(), message: message.into(), problems: Vec::new() }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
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
    pub kind: Kind,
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
            Kind::Vault => Some(VAULT_UNIT),
            Kind::Workspace => Some(&self.name),
            Kind::Settings => None,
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
        if self.kind != Kind::Workspace {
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub add: usize,
    pub change: usize,
    pub destroy: usize,
}

impl std::iter::Sum for Counts {
    fn sum<I: Iterator<Item = Self>>(counts: I) -> Self {
        counts.fold(Self::default(), |a, b| Self {
            add: a.add + b.add,
            change: a.change + b.change,
            destroy: a.destroy + b.destroy,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ResourceAction {
    Create,
    Update,
    Replace,
    Delete,
    Import,
    Move,
    Forget,
    Read,
    /// Not a resource: the module's outputs.
    Outputs,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ResourceChange {
    pub address: String,
    pub action: ResourceAction,
    pub note: Option<String>,
    pub diff: Vec<Field>,
}

impl ResourceChange {
    pub fn counts(&self) -> Counts {
        use ResourceAction::{Create, Delete, Replace, Update};
        Counts {
            add: matches!(self.action, Create | Replace).into(),
            change: (self.action == Update).into(),
            destroy: matches!(self.action, Delete | Replace).into(),
        }
    }
}

/// One changed field. Nested fields have dotted names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Field {
    pub name: String,
    pub before: Option<Shown>,
    pub after: Option<Shown>,
    pub note: Option<String>,
}

impl Field {
    pub fn new(name: impl Into<String>, before: Option<Shown>, after: Option<Shown>) -> Self {
        Self { name: name.into(), before, after, note: None }
    }

    /// A plain value that changed; `None` if it did not. Null stands for absent.
    pub fn changed(
        name: impl Into<String>,
        before: impl Into<Value>,
        after: impl Into<Value>,
    ) -> Option<Self> {
        let (before, after) = (before.into(), after.into());
        let shown = |value: Value| (!value.is_null()).then_some(Shown::Value(value));
        (before != after).then(|| Self::new(name, shown(before), shown(after)))
    }
}

/// A value as a reader may see it. A hidden value is not in here, so no view can leak it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Shown {
    Value(Value),
    /// A template, as written.
    Reference(String),
    Sensitive,
    KnownAfterApply,
}

impl Plan {
    /// The id of one unit's share of the plan.
    pub fn unit_id(&self, unit: &str) -> String {
        id_of(self.changes.iter().filter(|change| change.unit() == Some(unit)))
    }

    pub fn gated(&self) -> impl Iterator<Item = &Change> {
        self.changes.iter().filter(|change| change.gated)
    }

    pub fn by_action(&self) -> BTreeMap<Action, usize> {
        let mut counts = BTreeMap::new();
        for change in &self.changes {
            *counts.entry(change.action).or_default() += 1;
        }
        counts
    }
}

/// The hash of the changes' fingerprints, in any order.
pub fn hash_of<'a>(changes: impl IntoIterator<Item = &'a Change>) -> String {
    let mut fingerprints: Vec<&str> =
        changes.into_iter().filter_map(|change| change.fingerprint.as_deref()).collect();
    fingerprints.sort_unstable();
    digest::sha256(fingerprints.join("\n"))
}

/// 128 bits: whoever writes a plan must not be able to find a second one with the same id.
const ID_LENGTH: usize = 32;

pub fn id_of<'a>(changes: impl IntoIterator<Item = &'a Change>) -> String {
    to_id(hash_of(changes))
}

/// Cuts a digest to the length of plan ids and fingerprints.
pub fn to_id(mut digest: String) -> String {
    digest.truncate(ID_LENGTH);
    digest
}
