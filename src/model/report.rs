//! What an apply did.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::change::{Action, Change, ChangeKind};
use super::ids::{NodeName, PlanId, UnitId};

#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    pub project: String,
    pub plan_id: PlanId,
    pub results: Vec<ResultLine>,
    /// The changes that wait for approval, as they were planned last.
    #[serde(skip)]
    pub held: Vec<Change>,
    /// The plan id that releases `held`.
    pub release_id: Option<PlanId>,
    pub approvers: Vec<String>,
    /// The pull requests whose held changes are new, or are held no longer.
    #[serde(skip)]
    pub concerns: BTreeSet<u64>,
    /// The units that another run has locked, whether or not this plan changes them.
    #[serde(skip)]
    pub locked_units: BTreeSet<UnitId>,
    /// The held changes that belong to no pull request.
    #[serde(skip)]
    pub unposted: Vec<Change>,
    /// Whether the drift issue may have to change.
    #[serde(skip)]
    pub touches_drift_issue: bool,
    pub notices: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ResultLine {
    pub name: NodeName,
    pub kind: ChangeKind,
    /// What was planned or, once applied, what really happened.
    pub action: Action,
    pub outcome: Outcome,
    pub detail: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Applied,
    Failed,
    /// Failed, under `ignore_failures`.
    Ignored,
    /// Waits for approval, its own or that of a change it depends on.
    Held,
    Locked,
    /// Not tried, because something else failed.
    Skipped,
    Interrupted,
}

/// A run's result in one word. Later ones win over earlier ones.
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
            // The line of whatever caused the skip gives the verdict.
            Outcome::Skipped => Verdict::Unchanged,
            Outcome::Held => Verdict::Held,
            Outcome::Locked => Verdict::Locked,
            Outcome::Failed | Outcome::Interrupted => Verdict::Failed,
        });
        let at_least =
            if self.locked_units.is_empty() { Verdict::Unchanged } else { Verdict::Locked };
        verdicts.fold(at_least, Verdict::max)
    }

    pub fn count(&self, outcome: Outcome) -> usize {
        self.results.iter().filter(|line| line.outcome == outcome).count()
    }
}
