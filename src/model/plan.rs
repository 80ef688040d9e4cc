//! A plan is a value. The terminal text, the comment and the JSON are views of it.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::change::{Action, Change};
use super::drift::Difference;
use super::ids::{NodeName, PlanId};
use crate::base::digest;
use crate::base::error::{Error, Place, Problem};

#[derive(Clone, Debug, Default, Serialize)]
pub struct Plan {
    pub project: String,
    pub id: PlanId,
    #[serde(skip)]
    pub changes: Vec<Change>,
    #[serde(skip)]
    pub coverage: Coverage,
    /// Workspaces that could not be looked at, and why.
    pub not_planned: Vec<Remark>,
    /// Nodes that cannot be applied. Each stops only the nodes that depend on it.
    pub failures: Vec<Remark>,
    /// What a reader must know before trusting the plan.
    pub notices: Vec<String>,
    pub warnings: Vec<Problem>,
    /// What the server says about the changes. Absent unless it was asked; never part of the id.
    pub findings: Option<Vec<Finding>>,
    pub unchanged: usize,
}

/// How much of the project a plan has looked at. A run says nothing about the rest.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Coverage {
    #[default]
    Whole,
    /// These nodes, changed or not: what `--target` named, and what that depends on.
    Targets(BTreeSet<NodeName>),
    /// Only drifted nodes and their dependants. Edits of manifests and settings are left out.
    Repairs,
}

impl Coverage {
    pub fn is_whole(&self) -> bool {
        *self == Self::Whole
    }

    pub fn has_target(&self, name: &str) -> bool {
        matches!(self, Self::Targets(names) if names.contains(name))
    }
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

    pub fn of_error(name: &str, error: &Error) -> Self {
        Self { problems: error.problems.clone(), ..Self::new(name, error.to_string()) }
    }
}

impl Plan {
    /// The changes that the plan's id stands for.
    ///
    /// `plan` cannot see a repair in Vault, and `apply` can. Where the manifests have changes too,
    /// such repairs stay out of the id, so that both commands arrive at the same one.
    pub fn identified(&self) -> impl Iterator<Item = &Change> {
        let has_edits = self.changes.iter().any(|change| !change.is_repair());
        self.changes.iter().filter(move |change| !(has_edits && change.needs_vault_to_plan()))
    }

    /// Call this after the last edit of `changes`.
    pub fn compute_id(&mut self) {
        self.id = PlanId::of(self.identified());
    }

    pub fn gated(&self) -> impl Iterator<Item = &Change> {
        self.changes.iter().filter(|change| change.is_gated())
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

impl PlanId {
    pub fn of<'a>(changes: impl IntoIterator<Item = &'a Change>) -> Self {
        Self::from_digest(hash_of(changes))
    }
}
