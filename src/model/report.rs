//! The report of an apply: how each change ended, and what is held for approval.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::change::{Action, Change, ChangeKind};
use super::diff::Addresses;
use super::drift::Drift;
use super::ids::{CommitId, NodeName, PlanId, UnitId};

#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    pub project: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub environment: Option<String>,
    /// Why the environment may not apply this commit yet, as a sentence.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting: Option<String>,
    pub plan_id: PlanId,
    /// The address of the Vault server that the run used, if it used one.
    pub server: Option<String>,
    pub results: Vec<ResultLine>,
    /// The held changes, as they were last planned.
    #[serde(skip)]
    pub held: Vec<Change>,
    /// The plan id to approve in order to release `held`.
    pub release_id: Option<PlanId>,
    pub approvers: Vec<String>,
    /// The pull requests that have a newly held change, or a change that is no longer held.
    #[serde(skip)]
    pub concerns: BTreeSet<u64>,
    /// The units that another run has locked, whether or not this plan changes them.
    #[serde(skip)]
    pub locked_units: BTreeSet<UnitId>,
    /// The held changes that belong to no pull request.
    #[serde(skip)]
    pub unposted: Vec<Change>,
    /// The repairs that were applied.
    #[serde(skip)]
    pub repaired: Vec<Change>,
    /// From `Plan::failed_earlier`.
    #[serde(skip)]
    pub failed_earlier: BTreeSet<NodeName>,
    /// Whether the drift issue may have to change.
    #[serde(skip)]
    pub touches_drift_issue: bool,
    pub notices: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ResultLine {
    pub name: NodeName,
    pub kind: ChangeKind,
    /// The planned action or, if the change was applied, the action that really happened.
    pub action: Action,
    pub outcome: Outcome,
    pub detail: Option<String>,
    /// What was done to the resources of a Workspace that was applied.
    #[serde(default)]
    pub resources: Addresses,
    /// The hand edit that the change has undone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub overwrote: Option<Drift>,
}

impl ResultLine {
    pub fn new(
        node: (ChangeKind, &NodeName),
        action: Action,
        outcome: Outcome,
        detail: Option<String>,
    ) -> Self {
        let (kind, name) = (node.0, node.1.clone());
        Self { name, kind, action, outcome, detail, resources: Addresses::new(), overwrote: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Applied,
    Failed,
    /// Failed, but the resource sets `ignore_failures`.
    Ignored,
    /// The change, or one that it depends on, is waiting for approval or is paused.
    Held,
    Locked,
    /// Not tried, because something else failed.
    Skipped,
    Interrupted,
}

/// A run's result in one word. If several apply, the variant that is listed last wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Unchanged,
    Applied,
    Held,
    Locked,
    Failed,
}

impl Verdict {
    pub fn word(self) -> &'static str {
        match self {
            Self::Unchanged => "unchanged",
            Self::Applied => "applied",
            Self::Held => "held",
            Self::Locked => "locked",
            Self::Failed => "failed",
        }
    }
}

impl Report {
    pub fn verdict(&self) -> Verdict {
        let verdicts = self.results.iter().map(|line| match line.outcome {
            Outcome::Applied | Outcome::Ignored => Verdict::Applied,
            // The result that caused the skip decides the verdict.
            Outcome::Skipped => Verdict::Unchanged,
            Outcome::Held => Verdict::Held,
            Outcome::Locked => Verdict::Locked,
            Outcome::Failed | Outcome::Interrupted => Verdict::Failed,
        });
        let at_least = match (self.locked_units.is_empty(), &self.waiting) {
            (false, _) => Verdict::Locked,
            (true, Some(_)) => Verdict::Held,
            (true, None) => Verdict::Unchanged,
        };
        verdicts.fold(at_least, Verdict::max)
    }

    /// Adds the results of `earlier`, a rotation in the same job. What this run has planned again counts as
    /// it has ended here.
    pub fn follow(&mut self, mut earlier: Self) {
        let names: BTreeSet<NodeName> = self.results.iter().map(|line| line.name.clone()).collect();
        earlier
            .results
            .retain(|line| line.outcome == Outcome::Applied || !names.contains(&line.name));
        self.results.splice(0..0, earlier.results);
        earlier.notices.retain(|notice| !self.notices.contains(notice));
        self.notices.splice(0..0, earlier.notices);
        self.server = self.server.take().or(earlier.server);
        self.locked_units.extend(earlier.locked_units);
        if self.release_id.is_none()
            && earlier.held.iter().all(|change| !names.contains(&change.name))
        {
            (self.release_id, self.held, self.unposted) =
                (earlier.release_id, earlier.held, earlier.unposted);
        }
    }

    pub fn holds_repair_beside_others(&self) -> bool {
        self.held.len() > 1 && self.held.iter().any(Change::is_repair)
    }

    /// The report for a pull request that has not touched the Workspaces that were failing already.
    pub fn without_earlier_failures(&self) -> Self {
        let mut report = self.clone();
        let is_earlier = |line: &mut ResultLine| {
            line.outcome == Outcome::Failed && self.failed_earlier.contains(&line.name)
        };
        for line in report.results.extract_if(.., is_earlier) {
            report.notices.push(format!("`{}` has been failing since an earlier merge, and still is; the issue about the failed apply has the error", line.name));
        }
        report
    }

    pub fn count(&self, outcome: Outcome) -> usize {
        self.results.iter().filter(|line| line.outcome == outcome).count()
    }
}

/// How an environment's applies of one pull request have ended. The one result comment stores these, so
/// that each environment's job can write it again with its own part.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct EnvironmentResult {
    pub environment: String,
    pub commit: Option<CommitId>,
    pub run_url: Option<String>,
    pub server: Option<String>,
    pub approvers: Vec<String>,
    pub notices: Vec<String>,
    pub results: Vec<ResultLine>,
    pub held: Vec<Change>,
    pub release_id: Option<PlanId>,
    pub waiting: Option<String>,
    /// Why the job failed before it had a report.
    pub error: Option<String>,
}

impl EnvironmentResult {
    /// Adds what an earlier job has applied, and who approved that.
    pub fn keep_applied(&mut self, earlier: &Self) {
        let names: BTreeSet<NodeName> = self.results.iter().map(|line| line.name.clone()).collect();
        let applied = earlier
            .results
            .iter()
            .filter(|line| line.outcome == Outcome::Applied && !names.contains(&line.name));
        self.results.splice(0..0, applied.cloned());
        self.approvers = Vec::from_iter(BTreeSet::from_iter(
            self.approvers.iter().chain(&earlier.approvers).cloned(),
        ));
        self.server = self.server.take().or(earlier.server.clone());
    }
}
