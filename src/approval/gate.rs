//! The gate: the one place that lets a change run. A gated change runs only if there is a grant for
//! its exact fingerprint.

use std::collections::HashMap;

use super::approvals::Approvals;
use super::rules::{JudgedPlan, Judgement};
use crate::base::error::{Error, Result};
use crate::model::change::{Certainty, Change};
use crate::model::ids::Fingerprint;
use crate::state::format::record::{Grant, Held};

pub struct Gate<'a> {
    pub judged: &'a JudgedPlan,
    pub approvals: &'a Approvals,
    grants: HashMap<&'a Fingerprint, &'a Grant>,
    held: HashMap<&'a Fingerprint, &'a Held>,
}

pub enum Decision<'a> {
    /// The change runs now. If it is gated, this has the grant that it uses.
    Run(Option<&'a Grant>),
    /// The change waits for approval.
    Hold,
    Deny(Error),
}

impl<'a> Gate<'a> {
    pub fn new(judged: &'a JudgedPlan, approvals: &'a Approvals) -> Self {
        let held: HashMap<_, _> =
            approvals.held.iter().map(|held| (&held.fingerprint, held)).collect();
        // A rejection cancels a stored grant. Only a new grant from this run, given by naming the
        // rejected plan id, overrules the rejection.
        let stored =
            judged.record.grants.iter().filter(|grant| {
                !held.get(&grant.fingerprint).is_some_and(|held| held.is_rejected())
            });
        let grants =
            stored.chain(&approvals.grants).map(|grant| (&grant.fingerprint, grant)).collect();
        Self { judged, approvals, grants, held }
    }

    pub fn decide(&self, change: &Change) -> Decision<'a> {
        match self.judged.rules.judge(change) {
            Judgement::Allow => Decision::Run(None),
            Judgement::Deny(why) => Decision::Deny(why),
            Judgement::Require(_) if self.approvals.mismatch().is_some() => Decision::Hold,
            Judgement::Require(_) => {
                match change.fingerprint.as_ref().and_then(|own| self.grants.get(own)) {
                    Some(grant) => Decision::Run(Some(grant)),
                    None => Decision::Hold,
                }
            }
        }
    }

    /// Handles `--approve` with the wrong plan id. Such a run applies nothing. If the plan has
    /// changes that wait for approval, the run goes on to hold them, so that the user learns their
    /// id. Otherwise it fails here, before it writes any state.
    pub fn check_approved_id(&self) -> Result<()> {
        let (Some(mismatch), plan) = (self.approvals.mismatch(), &self.judged.plan) else {
            return Ok(());
        };
        let waiting: Vec<&Change> =
            plan.gated().filter(|change| !self.is_granted(change)).collect();
        if waiting.iter().any(|change| change.certainty == Certainty::Exact) {
            return Ok(());
        }
        let next_step = if waiting.iter().any(|change| change.fingerprint.is_some()) {
            "check the id against the one that `countersign plan` prints"
        } else if !waiting.is_empty() {
            "nothing in this plan can be approved yet; run `countersign apply` without --approve, \
             and it holds what needs approval under an id of its own"
        } else {
            "nothing in this plan needs approval; run `countersign apply` without --approve"
        };
        Err(Error::new(
            format!("PlanChangedSinceApproval: {mismatch}, so nothing was applied"),
            next_step,
        ))
    }

    /// Whether the config names another namespace or secret store, or skips an environment, and that
    /// is not approved. No step may run then, because its approval was for the old settings.
    pub fn stops_all(&self) -> bool {
        let settings = &self.judged.rules.settings;
        let decision = settings.loosening.as_ref().map(|change| self.decide(change));
        settings.stops_all && !matches!(decision, Some(Decision::Run(_)))
    }

    /// Whether there is a grant for this very change.
    pub fn is_granted(&self, change: &Change) -> bool {
        change.fingerprint.as_ref().is_some_and(|own| self.grants.contains_key(own))
    }

    /// The record of this very change, if an earlier run held it.
    pub fn held_before(&self, change: &Change) -> Option<&'a Held> {
        self.held.get(change.fingerprint.as_ref()?).copied()
    }

    /// Every grant that counts in this run, whether or not the plan has its change.
    pub fn grants(&self) -> impl Iterator<Item = &'a Grant> {
        self.grants.values().copied()
    }
}
