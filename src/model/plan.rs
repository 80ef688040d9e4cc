//! A plan as plain data. The terminal text, the comment and the JSON are all rendered from it.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::change::Change;
use super::finding::Finding;
use super::ids::{Fingerprint, NodeName, PlanId, UnitId};
use super::rehearsal::Rehearsal;
use super::rules::CheckRun;
use super::settings::ApprovalMode;
use crate::base::digest;
use crate::base::error::{Error, ErrorKind, Problem};
use crate::base::text::first_few;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Plan {
    /// The name that the state is kept under.
    pub project: String,
    #[serde(skip)]
    pub environment: Option<Stage>,
    pub id: PlanId,
    #[serde(skip)]
    pub changes: Vec<Change>,
    #[serde(skip)]
    pub coverage: Coverage,
    /// For each change that an earlier run held: a plan id that releases it, and the pull request on
    /// which it is posted, if any.
    #[serde(skip)]
    pub held_under: BTreeMap<Fingerprint, (PlanId, Option<u64>)>,
    /// For each change that can be approved: the nearest such changes that it depends on.
    #[serde(skip)]
    pub waits_for: BTreeMap<NodeName, BTreeSet<NodeName>>,
    /// The Workspaces whose last apply has failed, and whose manifest and code are as they were then.
    #[serde(skip)]
    pub failed_earlier: BTreeSet<NodeName>,
    /// Whether the files lack the last applied commit, so that its additions show as deletions.
    #[serde(skip)]
    pub is_behind: bool,
    /// Whether the state's store has other projects too.
    #[serde(skip)]
    pub has_neighbours: bool,
    /// Nodes that this run could not plan, and why.
    pub not_planned: Vec<Remark>,
    /// Nodes that cannot be applied. Each stops only the nodes that depend on it.
    pub failures: Vec<Remark>,
    /// What a reader must know before trusting the plan.
    pub notices: Vec<String>,
    pub warnings: Vec<Problem>,
    /// What checking the changes against Vault found. `None` if that check was not run. Findings
    /// never affect the plan id.
    pub findings: Option<Vec<Finding>>,
    /// `None` unless a rehearsal was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rehearsal: Option<Rehearsal>,
    pub unchanged: usize,
}

/// The environment that a plan is for, and what it waits for after the merge.
#[derive(Clone, Debug)]
pub struct Stage {
    pub name: String,
    pub after: Vec<String>,
    pub promotion: ApprovalMode,
}

/// Which part of the project a plan covers. A run draws no conclusions about nodes outside it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Coverage {
    #[default]
    Whole,
    /// The nodes that `--target` named and their dependencies, whether they change or not.
    Targets(BTreeSet<NodeName>),
    /// Only drifted or rotated nodes, and their dependants. Edits of manifests and settings are left out.
    Repairs,
}

impl Coverage {
    pub fn is_whole(&self) -> bool {
        *self == Self::Whole
    }

    pub fn includes(&self, name: &str) -> bool {
        self.is_whole() || matches!(self, Self::Targets(names) if names.contains(name))
    }
}

/// A message about one node or unit, such as why it could not be planned.
#[derive(Clone, Debug, Serialize)]
pub struct Remark {
    pub name: String,
    pub message: String,
    /// The problems that `message` was made from, with their places in the files.
    #[serde(skip)]
    pub problems: Vec<Problem>,
    /// Whether the remark is about a denial by a rule, a check or an access test.
    #[serde(skip)]
    pub is_denial: bool,
}

impl Remark {
    pub fn new(name: &str, message: impl Into<String>) -> Self {
        Self {
            name: name.to_owned(),
            message: message.into(),
            problems: Vec::new(),
            is_denial: false,
        }
    }

    pub fn of_error(name: &str, error: &Error) -> Self {
        let is_denial = error.kind == ErrorKind::Denied;
        Self { problems: error.problems.clone(), is_denial, ..Self::new(name, error.to_string()) }
    }
}

impl Plan {
    /// Whether something failed to plan or is denied, or the rehearsal has not passed.
    pub fn has_failed(&self) -> bool {
        !self.failures.is_empty() || self.rehearsal.as_ref().is_some_and(Rehearsal::has_failed)
    }

    pub fn environment_name(&self) -> Option<&str> {
        Some(&self.environment.as_ref()?.name)
    }

    /// The changes that the plan id covers.
    ///
    /// `apply` can see repairs in Vault, but `plan` cannot. If the plan has any change that is not
    /// a repair, Vault repairs are left out of the id, so that both commands compute the same id.
    pub fn identified(&self) -> impl Iterator<Item = &Change> {
        let has_edits = self.changes.iter().any(|change| change.cause.is_edit());
        self.changes.iter().filter(move |change| !(has_edits && change.needs_vault_to_plan()))
    }

    /// Call this after the last edit of `changes`.
    pub fn compute_id(&mut self) {
        self.id = PlanId::of(self.identified());
    }

    pub fn gated(&self) -> impl Iterator<Item = &Change> {
        self.changes.iter().filter(|change| change.is_gated())
    }

    /// The result of each check for each unit.
    pub fn check_runs(&self) -> Vec<(UnitId, &CheckRun)> {
        let mut by_unit = BTreeMap::new();
        for change in self.changes.iter().filter(|change| !change.checks.is_empty()) {
            by_unit.extend(change.unit().map(|unit| (unit, &change.checks)));
        }
        let runs = by_unit
            .into_iter()
            .flat_map(|(unit, runs)| runs.iter().map(move |run| (unit.clone(), &**run)));
        runs.collect()
    }

    /// One warning for each rule with `warn` and each unit in which it matches a change.
    pub fn rule_warnings(&self) -> Vec<Problem> {
        let mut names: BTreeMap<_, Vec<String>> = BTreeMap::new();
        for change in &self.changes {
            for warning in &change.warnings {
                names
                    .entry((warning, change.unit()))
                    .or_default()
                    .push(format!("`{}`", change.name));
            }
        }
        let problem = |(((rule, text), _), names): ((&(String, String), _), _)| {
            Problem::new(format!("the rule `{rule}` warns of {}: {text}", first_few(names, 5)), "")
        };
        names.into_iter().map(problem).collect()
    }
}

/// The hash of the changes' fingerprints. The order of the changes does not matter.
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
