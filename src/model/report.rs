//! What an apply did.

use serde::{Deserialize, Serialize};

use super::change::{Action, Change, ChangeKind};

#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    pub project: String,
    pub plan_id: String,
    pub results: Vec<ResultLine>,
    /// The changes that wait for approval, as they were planned last.
    pub held: Vec<Change>,
    /// The plan id that releases `held`.
    pub release_id: Option<String>,
    pub approvers: Vec<String>,
    /// The pull requests whose held changes are new, or are held no longer.
    #[serde(skip)]
    pub concerns: std::collections::BTreeSet<u64>,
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
    pub name: String,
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
            Outcome::Applied | Outcome::Ignored | Outcome::Skipped => Verdict::Applied,
            Outcome::Held => Verdict::Held,
            Outcome::Locked => Verdict::Locked,
            Outcome::Failed | Outcome::Interrupted => Verdict::Failed,
        });
        verdicts.max().unwrap_or(Verdict::Unchanged)
    }

    pub fn count(&self, outcome: Outcome) -> usize {
        self.results.iter().filter(|line| line.outcome == outcome).count()
    }
}

/// What carrying out one step came to.
#[derive(Clone, Debug, Default)]
pub struct Done {
    /// `None` when there turned out to be nothing to do.
    pub action: Option<Action>,
    pub notes: Vec<String>,
    /// It was sent, and still differs from how it was applied before.
    pub drift_stays: bool,
}

impl Done {
    pub fn by(action: Action) -> Self {
        Self { action: Some(action), ..Self::default() }
    }
}

/// Why a step was not carried out.
#[derive(Debug)]
pub enum Stop {
    Failed(crate::base::error::Error),
    /// A change that showed only now, and that the gate does not let through.
    Held(Box<Change>),
}

impl From<crate::base::error::Error> for Stop {
    fn from(error: crate::base::error::Error) -> Self {
        Self::Failed(error)
    }
}
