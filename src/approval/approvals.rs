//! What one run has learned about approval, from the forge or from `--approve`.

use std::collections::HashMap;

use super::quorum::Teams;
use crate::model::change::Change;
use crate::model::ids::{CommitId, Fingerprint};
use crate::state::format::journal::MergedPull;
use crate::state::format::record::{Grant, Held, ProjectRecord};

#[derive(Default)]
pub struct Approvals {
    pub basis: Basis,
    /// The grants that this run found. Those in the state count as well.
    pub grants: Vec<Grant>,
    /// The state's held changes, with the votes, rejections and authors that this run found.
    pub held: Vec<Held>,
    /// The reviewers of each change that still lacks a group's approval or, with `promotion: manual`, a
    /// command. They count together with those who approve it later.
    pub reviewers: HashMap<Fingerprint, Vec<String>>,
    /// Why the reviews gave no grant for a change that they were asked about.
    pub refusals: HashMap<Fingerprint, String>,
    /// Why there is no grant for a change that `refusals` does not list.
    pub refusal: Option<String>,
    /// The keys of the `/countersign` commands that were carried out, so that none counts twice.
    pub spent_commands: Vec<String>,
    /// A sentence about each command that was carried out, for the audit trail.
    pub commands: Vec<String>,
    /// The users whose merges or pushes this run applies.
    pub authors: Vec<String>,
    /// The commit being applied, if the forge named no pull request for it.
    pub unattributed: Option<CommitId>,
    /// The merged pull requests that were read, newest first.
    pub pull_requests: Vec<u64>,
    /// Those of `pull_requests` that may have brought a change, with their reviews, oldest first.
    pub merged: Vec<MergedPull>,
    /// The commit up to which every merged pull request has been read.
    pub reviewed_commit: Option<CommitId>,
}

/// Where a run's new grants come from.
#[derive(Default, PartialEq)]
pub enum Basis {
    /// Reviews and commands on the forge, if there are any.
    #[default]
    Forge,
    /// `apply --approve`, which needs no reviewer, only the state key.
    Override,
    /// `apply --approve` named another plan, so nothing at all is applied. The text says which.
    Mismatch(String),
}

impl Approvals {
    /// No new grants or votes: only the held changes that `record` has.
    pub fn none(record: &ProjectRecord) -> Self {
        Self { held: record.held.clone(), ..Self::default() }
    }

    pub fn mismatch(&self) -> Option<&str> {
        match &self.basis {
            Basis::Mismatch(why) => Some(why),
            Basis::Forge | Basis::Override => None,
        }
    }
}

impl Grant {
    /// `None` for a change without a fingerprint, which cannot be approved.
    pub fn for_change(
        change: &Change,
        approvers: Vec<String>,
        pull_request: Option<u64>,
    ) -> Option<Self> {
        Some(Self {
            name: change.name.clone(),
            unit: change.unit(),
            fingerprint: change.fingerprint.clone()?,
            approvers,
            pull_request,
            parts: change.parts(),
            cause: change.cause,
            ..Self::default()
        })
    }

    pub fn for_held(held: &Held, approvers: Vec<String>) -> Self {
        let Held { name, unit, fingerprint, pull_request, parts, cause, commanded_at, .. } =
            held.clone();
        Self {
            name,
            unit,
            fingerprint,
            approvers,
            pull_request,
            parts,
            cause,
            commanded_at,
            ..Self::default()
        }
    }

    /// What was known of the approvers' teams when the grant was made.
    pub fn known_teams(&self) -> Teams {
        Teams { members: self.teams.clone(), ..Teams::default() }
    }
}
