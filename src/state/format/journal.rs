//! What a write's audit record says of each thing that was changed, for `state log --name`. Like a plan
//! comment, it has no secrets.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::base::json::is_default;
use crate::model::change::{Cause, Change};
use crate::model::diff::{Field, ResourceChange};
use crate::model::drift::Drift;
use crate::model::ids::{Fingerprint, NodeName};

/// One thing that has happened to one resource or Workspace.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LoggedChange {
    /// Empty for a pause of the whole project, and its end.
    pub name: NodeName,
    /// An action of a plan, or a command such as `pause`.
    pub action: String,
    #[serde(skip_serializing_if = "is_default")]
    pub outcome: LoggedOutcome,
    #[serde(skip_serializing_if = "is_default")]
    pub cause: Cause,
    #[serde(skip_serializing_if = "is_default")]
    pub previous_name: Option<NodeName>,
    #[serde(skip_serializing_if = "is_default")]
    pub diff: Vec<Field>,
    #[serde(skip_serializing_if = "is_default")]
    pub resources: Vec<ResourceChange>,
    #[serde(skip_serializing_if = "is_default")]
    pub overwrote: Option<Drift>,
    /// Whether the values are left out, because the write had too many.
    #[serde(skip_serializing_if = "is_default")]
    pub is_shortened: bool,
    /// The pull requests that may have brought the change. There are several if one run applied several merges.
    #[serde(skip_serializing_if = "is_default")]
    pub pull_requests: Vec<u64>,
    /// Whose approval released the change, each with the time if it was given by a command.
    #[serde(skip_serializing_if = "is_default")]
    pub approvers: BTreeMap<String, Option<Timestamp>>,
    /// Whether that approval was an `apply --approve`.
    #[serde(skip_serializing_if = "is_default")]
    pub r#override: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LoggedOutcome {
    #[default]
    Applied,
    /// The work has begun. If the same run has no later record of it, the run was killed.
    Started,
    Failed,
}

/// A merged pull request, as the forge described it to the first apply after the merge.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MergedPull {
    pub number: u64,
    pub author: String,
    pub merged_at: Option<Timestamp>,
    /// Each reviewer's last review, whether or not the change needed one. `None` if they could not be read.
    pub reviews: Option<Vec<LoggedReview>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LoggedReview {
    pub user: String,
    /// `approved`, `requested changes` or `dismissed`.
    pub state: String,
    pub time: Timestamp,
}

/// A merged pull request that may have brought changes which are not applied yet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OpenMerge {
    pub pull: MergedPull,
    /// The changes that a run has seen and left unapplied.
    pub waiting: BTreeMap<NodeName, Option<Fingerprint>>,
    /// Whether only runs with `--target` have seen the merge, so that any other change may be its too.
    pub is_seen_in_part: bool,
}

impl LoggedChange {
    /// For a command that has no plan.
    pub fn by_command(action: &str, name: &str) -> Self {
        Self { name: NodeName::new(name), action: action.into(), ..Self::default() }
    }

    pub fn of(change: &Change) -> Self {
        Self {
            cause: change.cause,
            previous_name: change.previous_name.clone(),
            diff: change.diff.clone(),
            resources: change.resources.clone(),
            overwrote: change.overwrites.clone(),
            ..Self::by_command(change.action.words().0, &change.name)
        }
    }

    /// Keeps only the names of the fields and resources.
    pub fn shorten(&mut self) {
        for field in &mut self.diff {
            *field = Field::new(std::mem::take(&mut field.name), None, None);
        }
        for resource in &mut self.resources {
            resource.diff.clear();
        }
        (self.overwrote, self.is_shortened) = (None, true);
    }
}
