//! A gated change runs only on a grant for its exact fingerprint.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::Rules;
use crate::model::change::Change;
use crate::model::plan::{self, Plan};
use crate::state::format::record::{Deferred, Grant, Held, HoldReason, ProjectRecord};

/// How many plan ids a held change keeps.
const KEPT_IDS: usize = 50;

/// What a run learned about approval.
#[derive(Clone, Default)]
pub struct Evidence {
    /// New grants; those in state count as well.
    pub grants: Vec<Grant>,
    /// Why there is no grant, by the change's fingerprint.
    pub refusals: HashMap<String, String>,
    /// Why there is none for any other change.
    pub refusal: Option<String>,
    /// The held changes after the commands that this run read.
    pub held: Option<Vec<Held>>,
    pub spent_commands: Vec<String>,
    /// The same in words, for the audit trail.
    pub commands: Vec<String>,
    pub authors: Vec<String>,
    /// The commit being applied, if the forge named no pull request for it.
    pub unattributed: Option<String>,
    /// The pull requests that were read, newest first.
    pub pull_requests: Vec<u64>,
    pub reviewed_commit: Option<String>,
    /// The grants rest on the state key, not on a review.
    pub is_override: bool,
    /// The approved plan is not this one, so nothing at all is applied.
    pub mismatch: Option<String>,
}

impl Grant {
    pub fn for_change(
        change: &Change,
        approvers: Vec<String>,
        pull_request: Option<u64>,
    ) -> Option<Self> {
        let (name, unit) = (change.name.clone(), change.unit().map(str::to_owned));
        Some(Self {
            name,
            unit,
            fingerprint: change.fingerprint.clone()?,
            approvers,
            pull_request,
            parts: change.parts(),
            repair: change.repair,
        })
    }

    pub fn for_held(held: &Held, approvers: Vec<String>) -> Self {
        let Held { name, unit, fingerprint, pull_request, parts, repair, .. } = held.clone();
        Self { name, unit, fingerprint, approvers, pull_request, parts, repair }
    }
}

impl Evidence {
    /// `apply --approve ID`: the whole plan's id, a unit's, or one under which a change was held.
    pub fn by_override(id: &str, actor: &str, plan: &Plan, record: &ProjectRecord) -> Self {
        let by = || vec![actor.to_owned()];
        let units: BTreeSet<&str> = plan.changes.iter().filter_map(Change::unit).collect();
        let unit = units.into_iter().find(|unit| plan.unit_id(unit) == id);
        let named = plan
            .gated()
            .filter(|change| plan.id == id || (unit.is_some() && change.unit() == unit));
        let mut grants: Vec<Grant> =
            named.filter_map(|change| Grant::for_change(change, by(), None)).collect();
        grants.extend(
            record
                .held
                .iter()
                .filter(|held| held.plan_ids.iter().any(|known| known == id))
                .map(|held| Grant::for_held(held, by())),
        );
        // A provisional change is judged when it is planned for real.
        let fits = |grant: &Grant| {
            plan.changes.iter().any(|change| {
                change.fingerprint.as_ref() == Some(&grant.fingerprint)
                    || (change.provisional && change.name == grant.name)
            })
        };
        let matches = plan.id == id || unit.is_some() || grants.iter().any(fits);
        let mismatch = (!matches).then(|| format!("the plan is now {}, not {id}", plan.id));
        Self { grants, is_override: matches, mismatch, ..Self::default() }
    }
}

pub struct Gate<'a> {
    pub rules: &'a Rules,
    pub evidence: Evidence,
    grants: HashMap<String, Grant>,
    held: HashMap<String, Held>,
    deferred: &'a [Deferred],
}

impl<'a> Gate<'a> {
    pub fn new(rules: &'a Rules, record: &'a ProjectRecord, evidence: Evidence) -> Self {
        let held: HashMap<String, Held> = evidence
            .held
            .as_ref()
            .unwrap_or(&record.held)
            .iter()
            .map(|held| (held.fingerprint.clone(), held.clone()))
            .collect();
        let stands = |grant: &&Grant| {
            held.get(&grant.fingerprint).is_none_or(|held| held.reason != HoldReason::Rejected)
        };
        let grants = record
            .grants
            .iter()
            .filter(stands)
            .chain(&evidence.grants)
            .map(|grant| (grant.fingerprint.clone(), grant.clone()))
            .collect();
        Self { rules, evidence, grants, held, deferred: &record.deferred }
    }

    pub fn grant_for(&self, change: &Change) -> Option<&Grant> {
        self.grant_with(change.fingerprint.as_ref()?)
    }

    pub fn grant_with(&self, fingerprint: &str) -> Option<&Grant> {
        self.grants.get(fingerprint).filter(|_| self.evidence.mismatch.is_none())
    }

    /// Also notes in `change` whether it is gated.
    pub fn permits(&self, change: &mut Change) -> bool {
        change.gated = self.rules.gates(change);
        !change.gated || self.grant_for(change).is_some()
    }

    /// The id that alone releases the change, if it was rejected.
    pub fn rejected_as(&self, change: &Change) -> Option<&String> {
        self.held
            .get(change.fingerprint.as_ref()?)
            .filter(|held| held.reason == HoldReason::Rejected)?
            .plan_ids
            .last()
    }

    /// The record of a change that [`Gate::permits`] refused, shown under `plan_ids`.
    pub fn hold(&self, change: &Change, plan_ids: &[String]) -> Held {
        let fingerprint = change.fingerprint.clone().unwrap_or_default();
        let earlier = self.held.get(&fingerprint);
        // A rejected change must not ride along with a later plan.
        let plan_ids = if self.rejected_as(change).is_some() { &[] } else { plan_ids };
        let (reason, message) = self.reason(change, &fingerprint, earlier);
        let mut ids: Vec<String> = earlier
            .into_iter()
            .flat_map(|held| &held.plan_ids)
            .filter(|id| !plan_ids.contains(id))
            .chain(plan_ids)
            .cloned()
            .collect();
        ids.dedup();
        ids.drain(..ids.len().saturating_sub(KEPT_IDS));
        // A change that was held before in another form is still its first authors' work.
        let predecessors = self
            .held
            .values()
            .filter(|held| held.name == change.name && held.unit.as_deref() == change.unit());
        let deferred = self
            .deferred
            .iter()
            .filter(|deferred| deferred.name.as_ref().is_none_or(|name| *name == change.name));
        let earlier_authors = predecessors
            .clone()
            .flat_map(|held| &held.authors)
            .chain(deferred.clone().flat_map(|deferred| &deferred.authors));
        let inherited: BTreeSet<&String> = earlier_authors.chain(&self.evidence.authors).collect();
        let earlier_pull = predecessors
            .filter_map(|held| held.pull_request)
            .chain(deferred.filter_map(|deferred| deferred.pull_request))
            .max();
        let held = Held {
            name: change.name.clone(),
            unit: change.unit().map(str::to_owned),
            action: change.action,
            parts: change.parts(),
            authors: earlier.map_or_else(
                || inherited.into_iter().cloned().collect(),
                |held| held.authors.clone(),
            ),
            approvers: earlier.map(|held| held.approvers.clone()).unwrap_or_default(),
            pull_request: earlier
                .and_then(|held| held.pull_request)
                .or(self.evidence.pull_requests.first().copied())
                .or(earlier_pull),
            unattributed: earlier
                .map_or(&self.evidence.unattributed, |held| &held.unattributed)
                .clone(),
            plan_ids: ids,
            fingerprint,
            reason,
            message,
            repair: change.repair,
        };
        // Drift is nobody's merge, even if one is applied in the same run.
        if change.repair {
            Held { authors: Vec::new(), pull_request: None, unattributed: None, ..held }
        } else {
            held
        }
    }

    fn reason(
        &self,
        change: &Change,
        fingerprint: &str,
        earlier: Option<&Held>,
    ) -> (HoldReason, String) {
        let lapsed = self
            .grants
            .values()
            .filter(|grant| grant.name == change.name && grant.unit.as_deref() == change.unit())
            .max_by_key(|grant| grant.pull_request);
        let refusal = self.evidence.refusals.get(fingerprint);
        match (earlier, lapsed, &self.evidence.mismatch) {
            (Some(held), ..) if held.reason == HoldReason::Rejected => {
                (held.reason, held.message.clone())
            }
            (_, Some(grant), _) => {
                (HoldReason::PlanChangedSinceApproval, differences(&grant.parts, &change.parts()))
            }
            (_, _, Some(mismatch)) => (HoldReason::PlanChangedSinceApproval, mismatch.clone()),
            (Some(held), ..) if refusal.is_none() => (held.reason, held.message.clone()),
            _ if change.repair => {
                (HoldReason::ApprovalRequired, "this repair needs approval".into())
            }
            _ => (
                HoldReason::ApprovalRequired,
                refusal
                    .or(self.evidence.refusal.as_ref())
                    .cloned()
                    .unwrap_or_else(|| "it needs approval".into()),
            ),
        }
    }
}

fn differences(approved: &BTreeMap<String, String>, now: &BTreeMap<String, String>) -> String {
    let names: BTreeSet<&String> = approved
        .keys()
        .chain(now.keys())
        .filter(|name| approved.get(*name) != now.get(*name))
        .collect();
    let listed: Vec<&str> = names.iter().take(10).map(|name| name.as_str()).collect();
    match listed.len() {
        _ if approved.is_empty() => "it is not the change that was approved".into(),
        0 => "it differs from what was approved in a hidden value, an input or a provider version (a module that uses plantimestamp() always does)".into(),
        count if count < names.len() => format!("it differs from what was approved in {} and {} more", listed.join(", "), names.len() - count),
        _ => format!("it differs from what was approved in {}", listed.join(", ")),
    }
}

/// The id under which held changes are released: the plan's own, if the plan showed them all.
impl Plan {
    pub fn release_id(&self, held: &[Change]) -> String {
        if held.iter().all(|change| self.shows(change)) {
            self.id.clone()
        } else {
            plan::id_of(held)
        }
    }

    pub fn shows(&self, change: &Change) -> bool {
        self.gated().any(|shown| shown.fingerprint == change.fingerprint)
    }
}
