//! The approval request: the comment that records what reviewers were asked to approve.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::rules::JudgedPlan;
use crate::model::change::{Cause, Change, ChangeKind, Gating};
use crate::model::ids::{Fingerprint, NodeName, PlanId};
use crate::model::plan::Plan;
use crate::state::format::record::{Grant, ProjectRecord};

/// A request as it stands on the forge.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ApprovalRequest {
    pub rows: Vec<RequestRow>,
    /// Stands for all the gated changes when their rows do not fit into a comment.
    pub set_id: Option<PlanId>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RequestRow {
    pub name: NodeName,
    pub kind: ChangeKind,
    pub fingerprint: Fingerprint,
    /// An earlier merge brought the change, not this pull request.
    pub carried_over: bool,
    /// From `Change::parts`.
    pub parts: BTreeMap<String, String>,
}

/// The changes that a review of this plan can approve. That leaves out provisional changes, which
/// have no fingerprint, repairs in Vault, which a pull request's plan cannot show, and the changes
/// that only a command releases.
pub fn approvable(plan: &Plan) -> Vec<&Change> {
    shown_and_gated(plan)
        .filter(|change| !matches!(change.gating, Gating::HeldForCommand | Gating::Promotion))
        .collect()
}

fn shown_and_gated(plan: &Plan) -> impl Iterator<Item = &Change> {
    plan.gated().filter(|change| change.fingerprint.is_some() && !change.needs_vault_to_plan())
}

/// The fingerprints that earlier merges brought, and that are held or granted now.
pub fn merged_earlier(record: &ProjectRecord) -> HashSet<&Fingerprint> {
    let held = record.held.iter().map(|held| &held.fingerprint);
    held.chain(record.grants.iter().map(|grant| &grant.fingerprint)).collect()
}

impl ApprovalRequest {
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty() && self.set_id.is_none()
    }

    /// Whether the request asks for exactly `changes`.
    pub fn asks_for(&self, changes: &[&Change]) -> bool {
        if let Some(id) = &self.set_id {
            return *id == PlanId::of(changes.iter().copied());
        }
        let asked: BTreeSet<_> = self.rows.iter().map(|row| &row.fingerprint).collect();
        asked == changes.iter().filter_map(|change| change.fingerprint.as_ref()).collect()
    }

    /// Whether the comment has to be edited. `all` has the request and the plan of each environment.
    /// An edit voids every approval so far, so the comment stays as it is when only an earlier merge's
    /// change was held or released.
    pub fn is_outdated(all: &[(Self, &JudgedPlan)]) -> bool {
        let (mut is_exact, mut own_wanted, mut own_asked) =
            (true, BTreeSet::new(), BTreeSet::new());
        for (request, JudgedPlan { plan, record, .. }) in all {
            let (changes, earlier) = (approvable(plan), merged_earlier(record));
            let wanted = changes.iter().filter_map(|change| change.fingerprint.as_ref());
            let wanted: Vec<_> = wanted.filter(|own| !earlier.contains(own)).collect();
            let asked =
                request.rows.iter().filter(|row| !row.carried_over).map(|row| &row.fingerprint);
            own_asked.extend(asked.filter(|own| !earlier.contains(own)));
            if !request.asks_for(&changes) {
                is_exact = false;
            } else if request.set_id.is_some() {
                own_asked.extend(&wanted);
            }
            own_wanted.extend(wanted);
        }
        !is_exact && (own_wanted.is_empty() || own_wanted != own_asked)
    }

    /// The changes of the apply job's `plan` that `set_id` stands for. If a run could not read the
    /// reviews, it has held the pull request's own changes since the request was written.
    pub fn whole_set<'p>(&self, plan: &'p Plan) -> Option<Vec<&'p Change>> {
        self.set_id.as_ref()?;
        [approvable(plan), shown_and_gated(plan).collect()]
            .into_iter()
            .find(|set| self.asks_for(set))
    }

    /// A grant without approvers for each change that the request asks for. `plan` is the apply
    /// job's.
    pub fn grants(&self, plan: &Plan, pull_request: u64) -> Vec<Grant> {
        if let Some(changes) = self.whole_set(plan) {
            return changes
                .iter()
                .filter_map(|change| Grant::for_change(change, Vec::new(), Some(pull_request)))
                .collect();
        }
        let grant = |row: &RequestRow| {
            let RequestRow { name, kind, fingerprint, parts, .. } = row.clone();
            let unit = kind.node(&name).unit();
            Grant {
                name,
                unit,
                fingerprint,
                approvers: Vec::new(),
                pull_request: Some(pull_request),
                parts,
                cause: Cause::Manifest,
            }
        };
        self.rows.iter().map(grant).collect()
    }
}
