//! Who may approve, and whether enough of them have. Reviews and commands are both counted here.

use std::collections::HashMap;
use std::fmt;

use crate::model::ids::Fingerprint;
use crate::state::format::record::ApprovalSettings;

/// The approvals that a gated change needs.
#[derive(Clone, Copy, PartialEq)]
pub struct Requirement<'a> {
    pub count: u64,
    /// The users who may approve, in lower case. Empty means anyone with write access.
    pub from: &'a [String],
}

/// The requirement of each gated change, by fingerprint.
pub struct Requirements<'a> {
    pub planned: HashMap<&'a Fingerprint, Requirement<'a>>,
    /// For a change that this run has not planned.
    pub otherwise: Requirement<'a>,
}

impl<'a> Requirements<'a> {
    /// For a run that has no plan yet.
    pub fn all(requirement: Requirement<'a>) -> Self {
        Self { planned: HashMap::new(), otherwise: requirement }
    }

    pub fn of(&self, fingerprint: &Fingerprint) -> Requirement<'a> {
        self.planned.get(fingerprint).copied().unwrap_or(self.otherwise)
    }
}

/// A user who has reviewed a change, or written a command about it.
pub struct Voter<'a> {
    pub name: &'a str,
    /// The user that Countersign's own token acts as. Pull requests' jobs can use that token.
    pub countersign: &'a str,
    pub is_author: bool,
    pub can_write: bool,
}

/// A requirement that is not met.
pub struct Shortfall {
    pub given: u64,
    pub required: u64,
}

impl<'a> Requirement<'a> {
    pub fn of(settings: &'a ApprovalSettings) -> Self {
        Self { count: settings.required, from: &settings.approvers }
    }

    /// Checks that the voter may approve. `Err` says why not.
    pub fn admit(self, voter: &Voter<'_>) -> Result<(), String> {
        let why = if voter.name == voter.countersign {
            "is the user of Countersign's own token"
        } else if voter.is_author {
            "is the author"
        } else if !voter.can_write {
            "has no write access"
        } else if !self.from.is_empty() && !self.from.iter().any(|name| name == voter.name) {
            "is not among `approvers`"
        } else {
            return Ok(());
        };
        Err(format!("{} {why}", voter.name))
    }

    /// Whether the requirement is met. `approvers` are distinct users who were admitted.
    pub fn check(self, approvers: &[String]) -> Result<(), Shortfall> {
        let given = approvers.len() as u64;
        if given >= self.count { Ok(()) } else { Err(Shortfall { given, required: self.count }) }
    }
}

impl fmt::Display for Shortfall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {} required approvals", self.given, self.required)
    }
}
