//! A pause: while it is in force, nothing that it covers is applied, repaired or rotated. Pauses are
//! stored, so this type is part of the state format.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::ids::{NodeName, UnitId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pause {
    /// A resource, a Workspace or `vault`. `None` for the whole project.
    pub name: Option<NodeName>,
    pub reason: String,
    pub by: String,
    pub since: Timestamp,
    /// When the pause ends by itself.
    pub until: Option<Timestamp>,
    /// The pull request on which a comment asked for the pause.
    pub pull_request: Option<u64>,
    /// When that comment was written, which may be long before a job has read it.
    pub commented_at: Option<Timestamp>,
}

impl Pause {
    pub fn is_in_force(&self, now: Timestamp) -> bool {
        self.until.is_none_or(|until| now < until)
    }

    /// Whether the pause is for the node `name` of `unit`.
    pub fn covers(&self, unit: &UnitId, name: &str) -> bool {
        self.name.as_deref().is_none_or(|own| own == name || own == unit.as_str())
    }

    /// What is paused, for a sentence.
    pub fn subject(&self) -> String {
        self.name.as_ref().map_or("the whole project".into(), |name| format!("`{name}`"))
    }
}

impl fmt::Display for Pause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} is paused by {} since {}", self.subject(), self.by, self.since)?;
        if let Some(until) = self.until {
            write!(f, ", until {until}")?;
        }
        write!(f, ": {}", self.reason)
    }
}
