//! What a change needs before it may run. A new kind of rule goes into [`Rules::judge`].

use std::collections::{BTreeSet, HashMap};

use super::matching::{Fit, fit};
use super::quorum::{Requirement, Requirements};
use super::settings::Transition;
use crate::base::error::{Error, ErrorKind};
use crate::base::text::first_few;
use crate::model::alarm::Alarm;
use crate::model::change::{Action, Change, ChangeKind, Doubt, Gating, Loss};
use crate::model::diff::ResourceAction;
use crate::model::ids::Fingerprint;
use crate::model::plan::Plan;
use crate::model::rules::{Check, CheckEnd, CheckRun, Effect, Need, Needs, Rule};
use crate::model::settings::{ApprovalMode, Edition, GateMode};
use crate::state::format::record::{Held, ProjectRecord, Settings};

#[derive(Clone)]
pub struct Rules {
    pub settings: Transition,
    /// The names of the access tests that do not pass.
    pub failed_tests: BTreeSet<String>,
    /// The names of the access tests whose loosening the plan relies on: their `only` now lists someone else,
    /// or their principal is orphaned. A change to access then needs the same approval as that loosening.
    pub loosened_tests: BTreeSet<String>,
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
        let Transition { in_force, declared, .. } = &self.rules.settings;
        let mut requirements = Requirements::of_held(&in_force.approval, &self.record.held);
        requirements.known.extend(self.plan.changes.iter().filter_map(|change| {
            Some((change.fingerprint.as_ref()?, self.rules.requirement_for(change)))
        }));
        let planned =
            self.plan.gated().flat_map(|change| &change.needs.groups).map(|need| &need.require);
        // What this run has not planned, or has not checked yet, may turn out to need any group.
        let is_all_known = self.plan.coverage.is_whole() && self.plan.failures.is_empty();
        let of_rules =
            in_force.rulebook.rules.iter().filter(|_| !is_all_known).map(|rule| &rule.effect);
        let of_checks = in_force
            .rulebook
            .checks
            .iter()
            .chain(&declared.rulebook.checks)
            .map(|check| &check.failure);
        let all = planned.chain(of_rules.chain(of_checks).filter_map(Effect::require));
        requirements.teams.extend(all.flat_map(|require| require.from.teams()).map(String::as_str));
        requirements
    }
}

/// The error for a unit whose plan has failed a check, or could not be checked.
pub fn denial_by(run: &CheckRun) -> Option<Error> {
    let output = if run.output.is_empty() { String::new() } else { format!(":\n{}", run.output) };
    let (what, next_step) = match &run.end {
        _ if !run.denies() => return None,
        CheckEnd::Broken(why) => (
            why.as_str(),
            "mend or install the check; a change to the check itself is never denied",
        ),
        _ => ("denies it", "change the manifest, or have a change to the check approved first"),
    };
    Some(
        Error::new(format!("{} {what}{output}", run.title()), next_step).of_kind(ErrorKind::Denied),
    )
}

fn quoted(names: &BTreeSet<String>) -> String {
    first_few(names.iter().map(|name| format!("`{name}`")), 3)
}

impl Rules {
    /// Every change passes here: in a plan, and again right before it runs.
    pub fn judge(&self, change: &Change) -> Judgement<'_> {
        let denial = self.own_denial(change).or_else(|| self.shared_denial(change));
        match (denial, self.requirement(change)) {
            (Some(why), _) => Judgement::Deny(why),
            (None, Some(requirement)) => Judgement::Require(requirement),
            (None, None) => Judgement::Allow,
        }
    }

    /// The rules that are for the change. None is for a change to the rules, so there is always a way out.
    fn fitting<'r>(
        &'r self,
        change: &Change,
        wanted: fn(&Effect) -> bool,
    ) -> impl Iterator<Item = (&'r Rule, Fit)> {
        let rules = self.settings.in_force.rulebook.rules.iter();
        let rules =
            rules.filter(move |rule| change.kind != ChangeKind::Settings && wanted(&rule.effect));
        rules.filter_map(|rule| Some((rule, fit(rule, change)?)))
    }

    /// Why this very change may not run.
    pub fn own_denial(&self, change: &Change) -> Option<Error> {
        if change.loss == Loss::ImportedResources {
            return Some(Error::new(
                format!(
                    "`{}` has `imports`, so it is not destroyed: that would destroy resources \
                     that it only adopted",
                    change.name
                ),
                "put its manifest back with `allowDestroyImported: true` or `deletionPolicy: \
                 Orphan`, apply that, then remove it",
            ));
        }
        // A provisional change never runs. It is judged once it has been planned for real.
        let mut denials = self.fitting(change, |effect| matches!(effect, Effect::Deny(_)));
        let (rule, Fit { reasons, .. }) = denials.next().filter(|_| !change.is_provisional())?;
        let Effect::Deny(text) = &rule.effect else { return None };
        let why =
            if reasons.is_empty() { String::new() } else { format!(" ({})", reasons.join("; ")) };
        let next_step = if self.settings.declared.rulebook.rules.contains(rule) {
            "change the manifest, or have a change to the rule approved and applied first"
        } else {
            "the rule is in force until the change to it has been applied; make this change after that"
        };
        let message = format!(
            "the rule `{}` denies this {} of `{}`{why}: {text}",
            rule.name, change.action, change.name
        );
        Some(Error::new(message, next_step).of_kind(ErrorKind::Denied))
    }

    /// Why the change may not run, where the reason is about its whole unit: a check or an access test.
    fn shared_denial(&self, change: &Change) -> Option<Error> {
        if change.facts.bears_on_access && !self.failed_tests.is_empty() {
            let names = quoted(&self.failed_tests);
            let message = format!("no change to access runs while an access test fails: {names}");
            return Some(Error::new(message, "make the test pass").of_kind(ErrorKind::Denied));
        }
        change.checks.iter().find_map(|run| denial_by(run))
    }

    /// What the change needs, if it is gated. It may be denied too.
    pub fn requirement(&self, change: &Change) -> Option<Requirement<'_>> {
        // A rotation's schedule was approved with its manifest.
        if change.is_rotation() {
            return None;
        }
        let (groups, base) = (self.groups_needed(change), self.base_requirement());
        let count = match self.is_gated_plainly(change) {
            true => base.count,
            false => self.needs_promotion(change).into(),
        };
        (count > 0 || !groups.is_empty()).then_some(Requirement { count, groups, ..base })
    }

    fn groups_needed(&self, change: &Change) -> Vec<Need> {
        if change.kind == ChangeKind::Settings {
            return change.needs.groups.clone();
        }
        let of_rules =
            self.fitting(change, |effect| effect.require().is_some()).filter_map(|(rule, fit)| {
                let (require, why) = (rule.effect.require()?.clone(), fit.reasons.join("; "));
                Some(Need { require, source: format!("the rule `{}`", rule.name), why })
            });
        let failed = change.checks.iter().filter(|run| run.end == CheckEnd::Failed);
        let of_checks = failed.filter_map(|run| {
            let require = run.check.failure.require()?.clone();
            Some(Need { require, source: run.title(), why: "its plan fails that check".into() })
        });
        let of_tests = self.relies_on_loosened_test(change).then(|| {
            let tests = quoted(&self.loosened_tests);
            let why = format!("the plan relies on a change to the test {tests}");
            self.settings.in_force.rulebook.need_of_owners(why)
        });
        of_rules.chain(of_checks).chain(of_tests.flatten()).collect()
    }

    fn relies_on_loosened_test(&self, change: &Change) -> bool {
        change.facts.bears_on_access && !self.loosened_tests.is_empty()
    }

    /// The checks that the config has, and that have not been approved in that form.
    pub fn unapproved_checks(&self) -> impl Iterator<Item = &Check> {
        let Transition { in_force, declared, .. } = &self.settings;
        declared.rulebook.checks.iter().filter(|check| !in_force.rulebook.checks.contains(check))
    }

    /// Whether the change is gated, with or without `promotion: manual`.
    pub fn needs_review(&self, change: &Change) -> bool {
        self.is_gated_plainly(change) || !self.groups_needed(change).is_empty()
    }

    /// Whether the change is gated, with or without `promotion: manual` and the rules.
    fn is_gated_plainly(&self, change: &Change) -> bool {
        let is_in_doubt = change.doubt.as_ref().is_some_and(|doubt| *doubt != Doubt::UnknownAccess);
        is_in_doubt
            || self.relies_on_loosened_test(change)
            || self.is_gated_by_settings(change)
            || self.is_gated_as_risk(change)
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

    /// What an approval of `change`, which has been [marked](Rules::mark), has to meet.
    pub fn requirement_for(&self, change: &Change) -> Requirement<'_> {
        let requirement = Requirement::with(&self.settings.in_force.approval, change.needs.clone());
        let is_only_promoted = self.needs_promotion(change) && !self.is_gated_plainly(change);
        if is_only_promoted { Requirement { count: 1, ..requirement } } else { requirement }
    }

    /// Sets `gating`, `needs` and `warnings` on each of `changes`, for the plan's readers.
    pub fn mark(&self, changes: &mut [Change], record: &ProjectRecord) {
        let held: HashMap<&Fingerprint, &Held> =
            record.held.iter().map(|held| (&held.fingerprint, held)).collect();
        for change in changes {
            let earlier = change.fingerprint.as_ref().and_then(|own| held.get(own));
            let requirement = self.requirement(change);
            change.gating = match (&requirement, earlier.is_some()) {
                (None, false) => Gating::Free,
                (None, true) => Gating::NoLongerGated,
                _ if change.follows_a_kill() || earlier.is_some_and(|held| held.is_rejected()) => {
                    Gating::HeldForCommand
                }
                (_, false) if !self.needs_review(change) => Gating::Promotion,
                (_, false) => Gating::Gated,
                (_, true)
                    if self.is_promoted_by_hand()
                        || !self.lets_later_review_release(Some(change)) =>
                {
                    Gating::HeldForCommand
                }
                (_, true) => Gating::StillHeld,
            };
            change.needs = requirement.map_or_else(Needs::default, Requirement::needs);
            change.warnings = self.warnings(change);
        }
    }

    fn warnings(&self, change: &Change) -> Vec<(String, String)> {
        let warning = |(rule, fit): (&Rule, Fit)| match &rule.effect {
            _ if change.is_provisional() && !fit.is_certain => None,
            Effect::Warn(text) => Some((rule.name.clone(), text.clone())),
            Effect::Deny(text) if change.is_provisional() => Some((
                rule.name.clone(),
                format!("it is denied if its real plan is the same. {text}"),
            )),
            _ => None,
        };
        self.fitting(change, |effect| effect.require().is_none()).filter_map(warning).collect()
    }

    /// Whether the review of a later pull request can release a change that an earlier merge
    /// brought. `change` is `None` if this run has not planned it, so that it may be destructive.
    pub fn lets_later_review_release(&self, change: Option<&Change>) -> bool {
        self.settings.in_force.edition < Edition::TWO
            || change.is_some_and(|change| !change.is_destructive() && !change.is_out_of_sight())
    }

    fn is_gated_as_risk(&self, change: &Change) -> bool {
        change.is_risky() && self.gates_risks(change.kind)
    }

    fn gates_risks(&self, kind: ChangeKind) -> bool {
        let Settings { edition, approval, .. } = &self.settings.in_force;
        *edition >= Edition::TWO && !(kind == ChangeKind::Vault && approval.vault == GateMode::Auto)
    }

    /// Whether an approval of a change in Vault is only for the hand edit that its reviewers were shown.
    pub fn gates_overwrites(&self) -> bool {
        let names_it = |rule: &Rule| {
            rule.effect.require().is_some() && rule.r#match.alarms.contains(&Alarm::OverwritesDrift)
        };
        self.gates_risks(ChangeKind::Vault)
            || self.settings.in_force.rulebook.rules.iter().any(names_it)
    }

    fn is_gated_by_settings(&self, change: &Change) -> bool {
        let approval = &self.settings.in_force.approval;
        let destroys = |action| matches!(action, ResourceAction::Delete | ResourceAction::Replace);
        let is_manual = match self.settings.in_force.mode_of(&change.name) {
            GateMode::Auto => false,
            GateMode::Destructive => {
                change.is_open_ended() || change.resources.iter().any(|own| destroys(own.action))
            }
            GateMode::Manual => true,
        };
        let removal_is_manual = approval.removal == ApprovalMode::Manual;
        // A provisional plan without an outline may turn out to touch any resource.
        let touches_resources = change.is_open_ended() || !change.resources.is_empty();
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
