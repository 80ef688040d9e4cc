//! A plan is a value. The terminal text, the comment and the JSON are views of it.

use std::collections::BTreeMap;

use serde::Serialize;

use super::change::{Action, Change};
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
