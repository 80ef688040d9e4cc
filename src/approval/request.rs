//! The approval request: the comment that records what reviewers were asked to approve.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde_json::json;

use super::review::Reviews;
use super::rules::JudgedPlan;
use crate::base::digest;
use crate::model::change::{Cause, Change, ChangeKind, Gating};
use crate::model::ids::{Fingerprint, NodeName, PlanId};
use crate::model::plan::Plan;
use crate::model::rules::Need;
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

/// Identifies a group, a count and what asks for them, whichever change it is for.
pub fn need_id(Need { require, source, .. }: &Need) -> String {
    digest::of_json(&json!([require, source]))
}

/// Identifies all the groups that a pull request's own changes need. `None` if they need none.
pub fn needs_id(all: &[JudgedPlan]) -> Option<String> {
    let needs = all.iter().flat_map(own_changes).flat_map(|change| &change.needs.groups);
    let ids: BTreeSet<String> = needs.map(need_id).collect();
    (!ids.is_empty()).then(|| digest::of_json(&json!(ids)))
}

fn own_changes(JudgedPlan { plan, record, .. }: &JudgedPlan) -> Vec<&Change> {
    let (mut changes, earlier) = (approvable(plan), merged_earlier(record));
    changes.retain(|change| change.fingerprint.as_ref().is_some_and(|own| !earlier.contains(own)));
    changes
}

/// The members of each needed group whose reviews count, by [`need_id`].
pub type Progress = BTreeMap<String, Vec<String>>;

pub fn progress(all: &[JudgedPlan], reviews: &Reviews) -> Progress {
    let mut progress = Progress::new();
    for judged in all {
        for change in own_changes(judged) {
            let requirement = judged.rules.requirement_for(change);
            let approvers =
                reviews.tally(&requirement).map(|tally| tally.approvers).unwrap_or_default();
            for need in &requirement.groups {
                let is_member = |user: &&String| reviews.teams.has_member(&need.require.from, user);
                progress
                    .insert(need_id(need), approvers.iter().filter(is_member).cloned().collect());
            }
        }
    }
    progress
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
                ..Grant::default()
            }
        };
        self.rows.iter().map(grant).collect()
    }
}
