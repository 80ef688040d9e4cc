//! What a change needs before it may run. A new kind of rule goes into [`Rules::judge`].

use std::collections::HashMap;

use super::quorum::{Requirement, Requirements};
use super::settings::Transition;
use crate::base::error::Error;
use crate::model::change::{Action, Change, ChangeKind, Gating, Loss};
use crate::model::ids::Fingerprint;
use crate::model::plan::Plan;
use crate::model::settings::{ApprovalMode, Edition, GateMode};
use crate::state::format::record::{Held, ProjectRecord, Settings};

#[derive(Clone)]
pub struct Rules {
    pub settings: Transition,
}

pub enum Judgement<'a> {
    Allow,
    /// The change is gated.
    Require(Requirement<'a>),
    /// The change never runs, whoever approves it.
    Deny(Error),
}

/// A plan, with everything that decides which of its changes may run.
pub struct JudgedPlan {
    pub plan: Plan,
    pub rules: Rules,
    /// The grants and held changes that the state had when the plan was made.
    pub record: ProjectRecord,
}

impl JudgedPlan {
    /// What reviews and commands are counted against.
    pub fn requirements(&self) -> Requirements<'_> {
        let planned = self.plan.gated().filter_map(|change| {
            Some((change.fingerprint.as_ref()?, self.rules.requirement_for(change)))
        });
        Requirements { planned: planned.collect(), otherwise: self.rules.base_requirement() }
    }
}

impl Rules {
    /// Every change passes here: in a plan, and again right before it runs.
    pub fn judge(&self, change: &Change) -> Judgement<'_> {
        if change.loss == Loss::ImportedResources {
            return Judgement::Deny(Error::new(
                format!(
                    "`{}` has `imports`, so it is not destroyed: that would destroy resources \
                     that it only adopted",
                    change.name
                ),
                "put its manifest back with `allowDestroyImported: true` or `deletionPolicy: \
                 Orphan`, apply that, then remove it",
            ));
        }
        if self.needs_review(change) {
            Judgement::Require(self.base_requirement())
        } else if self.needs_promotion(change) {
            Judgement::Require(Requirement { count: 1, ..self.base_requirement() })
        } else {
            Judgement::Allow
        }
    }

    /// Whether the change is gated, with or without `promotion: manual`.
    pub fn needs_review(&self, change: &Change) -> bool {
        let is_in_doubt = change.is_out_of_sight() || change.follows_a_kill();
        is_in_doubt || self.is_gated_by_settings(change) || self.is_gated_as_risk(change)
    }

    /// Whether only a command releases the change, whatever the reviews say. A repair restores what
    /// was promoted already, and a follow-up waits with the change that it follows.
    pub fn needs_promotion(&self, change: &Change) -> bool {
        self.is_promoted_by_hand() && change.cause.is_edit() && !change.is_follow_up()
    }

    pub fn is_promoted_by_hand(&self) -> bool {
        self.settings.in_force.order.promotion == ApprovalMode::Manual
    }

    /// What every gated change needs. It also applies to a change that this run has not planned.
    pub fn base_requirement(&self) -> Requirement<'_> {
        Requirement::of(&self.settings.in_force.approval)
    }

    /// What an approval of `change` has to meet.
    pub fn requirement_for(&self, change: &Change) -> Requirement<'_> {
        match self.judge(change) {
            Judgement::Require(requirement) => requirement,
            Judgement::Allow | Judgement::Deny(_) => self.base_requirement(),
        }
    }

    /// Sets `gating` on each of `changes`, for the plan's readers.
    pub fn mark(&self, changes: &mut [Change], record: &ProjectRecord) {
        let held: HashMap<&Fingerprint, &Held> =
            record.held.iter().map(|held| (&held.fingerprint, held)).collect();
        for change in changes {
            let earlier = change.fingerprint.as_ref().and_then(|own| held.get(own));
            change.gating = match (self.judge(change), earlier.is_some()) {
                (Judgement::Allow, false) => Gating::Free,
                (Judgement::Allow, true) => Gating::NoLongerGated,
                _ if change.follows_a_kill() || earlier.is_some_and(|held| held.is_rejected()) => {
                    Gating::HeldForCommand
                }
                (Judgement::Require(_), false) if !self.needs_review(change) => Gating::Promotion,
                (_, false) => Gating::Gated,
                (_, true)
                    if self.is_promoted_by_hand()
                        || !self.lets_later_review_release(Some(change)) =>
                {
                    Gating::HeldForCommand
                }
                (_, true) => Gating::StillHeld,
            };
        }
    }

    /// Whether the review of a later pull request can release a change that an earlier merge
    /// brought. `change` is `None` if this run has not planned it, so that it may be destructive.
    pub fn lets_later_review_release(&self, change: Option<&Change>) -> bool {
        self.settings.in_force.edition < Edition::TWO
            || change.is_some_and(|change| !change.is_destructive() && !change.is_out_of_sight())
    }

    fn is_gated_as_risk(&self, change: &Change) -> bool {
        let Settings { edition, approval, .. } = &self.settings.in_force;
        let is_exempt = change.kind == ChangeKind::Vault && approval.vault == GateMode::Auto;
        *edition >= Edition::TWO && change.is_risky() && !is_exempt
    }

    fn is_gated_by_settings(&self, change: &Change) -> bool {
        let Settings { approval, manual_workspaces, .. } = &self.settings.in_force;
        let is_manual = manual_workspaces.contains(&change.name);
        let removal_is_manual = approval.removal == ApprovalMode::Manual;
        // A provisional plan may turn out to touch any resource.
        let touches_resources = change.is_provisional() || !change.resources.is_empty();
        match (change.kind, change.action) {
            (ChangeKind::Settings, _) => true,
            (ChangeKind::Vault, _) if change.is_destructive() => {
                approval.vault >= GateMode::Destructive
            }
            (ChangeKind::Vault, _) => approval.vault == GateMode::Manual && !change.is_follow_up(),
            (ChangeKind::Workspace, Action::Forget) => touches_resources && removal_is_manual,
            (ChangeKind::Workspace, Action::Delete) => {
                touches_resources && (removal_is_manual || is_manual)
            }
            (ChangeKind::Workspace, _) => touches_resources && is_manual,
        }
    }
}
