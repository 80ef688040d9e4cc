//! The approval request: the record of what reviewers were asked to approve.

use std::collections::BTreeMap;

use crate::model::change::Change;
use crate::model::plan::{self, Plan, VAULT_UNIT};
use crate::state::format::record::{Grant, Held, HoldReason};

/// A request as it stands on the forge.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ApprovalRequest {
    pub rows: Vec<RequestRow>,
    /// Stands for all the gated changes where their rows did not fit.
    pub set_id: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RequestRow {
    pub name: String,
    pub kind: String,
    pub fingerprint: String,
    /// Held since an earlier merge; not this pull request's own.
    pub carried_over: bool,
    pub parts: BTreeMap<String, String>,
}

/// The changes that a review can approve. A provisional one has no fingerprint, and is never among them.
pub fn approvable(plan: &Plan) -> Vec<&Change> {
    plan.gated().filter(|change| change.fingerprint.is_some()).collect()
}

impl ApprovalRequest {
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty() && self.set_id.is_none()
    }

    /// Whether it asks for exactly `changes`.
    pub fn asks_for(&self, changes: &[&Change]) -> bool {
        if let Some(id) = &self.set_id {
            return *id == plan::id_of(changes.iter().copied());
        }
        let mut asked: Vec<&String> = self.rows.iter().map(|row| &row.fingerprint).collect();
        let mut wanted: Vec<&String> =
            changes.iter().filter_map(|change| change.fingerprint.as_ref()).collect();
        asked.sort();
        wanted.sort();
        asked == wanted
    }

    /// One grant for each thing asked, with no approvers yet. `plan` is the apply job's own.
    pub fn grants(&self, plan: &Plan, pull_request: u64) -> Vec<Grant> {
        let changes = approvable(plan);
        if self.set_id.is_some() && self.asks_for(&changes) {
            return changes
                .iter()
                .filter_map(|change| Grant::for_change(change, Vec::new(), Some(pull_request)))
                .collect();
        }
        let grant = |row: &RequestRow| {
            let unit = match row.kind.as_str() {
                "vault" => Some(VAULT_UNIT.to_owned()),
                "workspace" => Some(row.name.clone()),
                _ => None,
            };
            let RequestRow { name, fingerprint, parts, .. } = row.clone();
            Grant {
                name,
                unit,
                fingerprint,
                approvers: Vec::new(),
                pull_request: Some(pull_request),
                parts,
                repair: false,
            }
        };
        self.rows.iter().map(grant).collect()
    }
}

/// Those of `approvers` whose review counts for a change that may be held already: none for a
/// rejected one, and never the people whose merge brought it.
pub fn counting_for(approvers: &[String], held: Option<&Held>) -> Vec<String> {
    let counts = |name: &&String| {
        held.is_none_or(|held| held.reason != HoldReason::Rejected && !held.may_be_by(name))
    };
    approvers.iter().filter(counts).cloned().collect()
}
