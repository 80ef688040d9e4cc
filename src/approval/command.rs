//! The comments `/countersign approve PLAN_ID` and `/countersign reject PLAN_ID`, and what they do
//! to held changes.

use std::collections::HashSet;

use jiff::Timestamp;

use super::approvals::Approvals;
use super::only::{self, Member};
use super::quorum::{Requirement, Requirements, Teams, Voter};
use crate::forge::{Comment, LastEdit};
use crate::model::ids::PlanId;
use crate::model::rules::{Effect, Need, Require, Rulebook};
use crate::state::format::record::{ApprovalSettings, Grant, Held, HoldReason};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Approve,
    Reject,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ApprovalCommand {
    pub verb: Verb,
    pub plan_id: PlanId,
    /// The names after `--only`. Empty means the whole plan.
    pub only: Vec<String>,
}

/// Who gave a command, and where.
pub struct Sender<'a> {
    pub user: &'a str,
    /// The user that Countersign's own token acts as.
    pub countersign: &'a str,
    pub can_write: bool,
    /// The teams of the sender, and of those who have approved the same changes before.
    pub teams: &'a Teams,
    /// `None` on the drift issue, and for a run that was started by hand.
    pub pull_request: Option<u64>,
    /// Identifies the comment or the run, so that the command counts once.
    pub key: &'a str,
    pub time: Timestamp,
}

impl Sender<'_> {
    fn voter(&self, is_author: bool) -> Voter<'_> {
        Voter {
            name: self.user,
            countersign: self.countersign,
            is_author,
            can_write: self.can_write,
        }
    }
}

impl ApprovalCommand {
    /// Whether the command's plan id is one of those that were posted for `held`.
    pub fn names(&self, held: &Held) -> bool {
        held.plan_ids.contains(&self.plan_id)
    }

    /// Whether the command is for `held`, with or without `--only`.
    fn picks(&self, held: &Held) -> bool {
        self.names(held) && only::picks(&self.only, held.unit.as_ref(), &held.name)
    }

    fn check_only(&self, approvals: &Approvals) -> Result<(), String> {
        let granted: HashSet<_> = approvals.grants.iter().map(|grant| &grant.fingerprint).collect();
        let waiting = approvals.held.iter().filter(|held| !granted.contains(&held.fingerprint));
        // A rejection needs nothing else to be rejected with it.
        let waiting: HashSet<_> =
            waiting.filter(|_| self.verb == Verb::Approve).map(|held| &held.name).collect();
        let members = approvals.held.iter().filter(|held| self.names(held)).map(|held| Member {
            name: &held.name,
            unit: held.unit.clone(),
            waits_for: held.waits_for.iter().filter(|name| waiting.contains(name)).collect(),
        });
        match &Vec::from_iter(members)[..] {
            [] => Ok(()),
            members => {
                only::check(&self.plan_id, &self.only, members).map_err(|error| error.inline())
            }
        }
    }

    /// Records the command in `approvals`, or says why it does not count.
    pub fn carry_out(
        &self,
        sender: &Sender<'_>,
        requirements: &Requirements<'_>,
        approvals: &mut Approvals,
    ) -> Result<(), String> {
        self.check_only(approvals)?;
        self.admit(sender, requirements, &approvals.held)?;
        let past_tense = match self.verb {
            Verb::Approve => {
                self.approve(sender, requirements, approvals);
                "approved"
            }
            Verb::Reject => {
                self.reject(sender, approvals);
                "rejected"
            }
        };
        approvals.spent_commands.push(sender.key.to_owned());
        let part = if self.only.is_empty() {
            String::new()
        } else {
            format!(", only {}", self.only.join(", "))
        };
        approvals
            .commands
            .push(format!("{} {past_tense} plan {}{part}", sender.user, self.plan_id));
        Ok(())
    }

    /// The command counts if its sender may decide on at least one of the changes that it names.
    fn admit(
        &self,
        sender: &Sender<'_>,
        requirements: &Requirements<'_>,
        held: &[Held],
    ) -> Result<(), String> {
        let user = sender.user;
        let named: Vec<&Held> = held.iter().filter(|held| self.picks(held)).collect();
        if named.is_empty() {
            return Err("no held plan has that id: it is mistyped, or the plan has changed or \
                        been applied since"
                .into());
        }
        // An author may reject their own change, but not release it.
        let is_author = self.verb == Verb::Approve && named.iter().all(|held| held.may_be_by(user));
        if is_author && !named.iter().flat_map(|held| &held.authors).any(|author| author == user) {
            return Err("it was pushed without a pull request, and no run saw by whom; release \
                        it with `countersign apply --approve`, or revert it"
                .into());
        }
        let voter = sender.voter(is_author);
        let answers =
            named.iter().map(|held| requirements.of(&held.fingerprint).admit(&voter, sender.teams));
        answers.reduce(Result::or).unwrap_or(Ok(()))
    }

    fn approve(
        &self,
        sender: &Sender<'_>,
        requirements: &Requirements<'_>,
        approvals: &mut Approvals,
    ) {
        let user = sender.user;
        for held in approvals.held.iter_mut().filter(|held| self.picks(held)) {
            let requirement = requirements.of(&held.fingerprint);
            if requirement.admit(&sender.voter(held.may_be_by(user)), sender.teams).is_err() {
                continue;
            }
            // Countersign 0.1 counted the vote of its own user.
            held.approvers.retain(|approver| approver != sender.countersign);
            if !held.approvers.iter().any(|approver| approver == user) {
                held.approvers.push(user.to_owned());
            }
            held.commanded_at.insert(user.to_owned(), sender.time);
            match requirement.check(&held.approvers, sender.teams) {
                Ok(()) => {
                    held.reason = HoldReason::ApprovalRequired;
                    let teams = sender.teams.members_among(&held.approvers);
                    approvals
                        .grants
                        .push(Grant { teams, ..Grant::for_held(held, held.approvers.clone()) });
                }
                Err(shortfall) => held.message = shortfall.to_string(),
            }
        }
    }

    fn reject(&self, sender: &Sender<'_>, approvals: &mut Approvals) {
        // The rejection takes back what was granted under this id earlier in the run.
        let named: HashSet<_> = approvals
            .held
            .iter()
            .filter(|held| self.picks(held))
            .map(|held| &held.fingerprint)
            .collect();
        approvals.grants.retain(|grant| !named.contains(&grant.fingerprint));

        let mut named: Vec<&mut Held> =
            approvals.held.iter_mut().filter(|held| self.picks(held)).collect();
        // A plan id may also cover what other pull requests left held. Reject only the changes of
        // the pull request on which the command was written, if it has any.
        if self.only.is_empty() && named.iter().any(|held| held.pull_request == sender.pull_request)
        {
            named.retain(|held| held.pull_request == sender.pull_request);
        }
        for held in named {
            held.reason = HoldReason::Rejected;
            held.message =
                format!("{} rejected it; only the id `{}` releases it", sender.user, self.plan_id);
            held.plan_ids = vec![self.plan_id.clone()];
            held.approvers.clear();
            held.commanded_at.clear();
        }
    }
}

/// Who may pause and resume: whoever the settings, or a group that a rule or a check names, let approve.
pub fn requirement_to_pause<'a>(
    settings: &'a ApprovalSettings,
    rulebook: &Rulebook,
) -> Requirement<'a> {
    let effects = rulebook
        .rules
        .iter()
        .map(|rule| &rule.effect)
        .chain(rulebook.checks.iter().map(|check| &check.failure));
    let need = |require: &Require| Need {
        require: require.clone(),
        source: String::new(),
        why: String::new(),
    };
    let groups =
        effects.filter_map(Effect::require).map(need).chain(rulebook.need_of_owners(String::new()));
    Requirement { groups: groups.collect(), ..Requirement::of(settings) }
}

/// Says why `comment` cannot be a command, whatever its text. Only comments written after
/// `counts_from` count. `counts_from` is `None` for a pull request that is not merged.
pub fn check_comment(
    comment: &Comment,
    last_edit: &LastEdit,
    counts_from: Option<Timestamp>,
) -> Result<(), String> {
    if counts_from.is_none_or(|start| comment.created_at <= start) {
        return Err(
            "a command counts only after the merge; until then, approve with a review".into()
        );
    }
    // Anyone with write access can edit anyone's comment, and its author stays the same.
    let is_edited = match last_edit {
        LastEdit::Never => false,
        LastEdit::By { .. } => true,
        LastEdit::Unknown => comment.updated_at != comment.created_at,
    };
    if is_edited {
        return Err("an edited comment does not count; post a new one".into());
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::approval::gate::Gate;
    use crate::approval::holds::hold_all;
    use crate::approval::quorum::Requirement;
    use crate::model::settings::GateMode;
    use crate::state::format::record::ProjectRecord;
    use crate::testing::{deletion, judged, rules};

    #[test]
    fn each_change_that_a_command_names_is_counted_against_its_own_requirement() {
        let changes = vec![deletion("ordinary"), deletion("guarded")];
        let judged = judged(changes.clone(), &rules(GateMode::Manual), &ProjectRecord::default());
        let nothing = Approvals::default();
        let holds = hold_all(&Gate::new(&judged, &nothing), changes.clone(), &[].into());
        let mut approvals = Approvals { held: holds.records, ..Approvals::default() };

        let security = ["s1", "s2"].map(String::from);
        let mut requirements = judged.requirements();
        let guarded = changes[1].fingerprint.as_ref().unwrap();
        requirements
            .known
            .insert(guarded, Requirement { count: 2, from: &security, groups: Vec::new() });

        let command = ApprovalCommand {
            verb: Verb::Approve,
            plan_id: judged.plan.id.clone(),
            only: Vec::new(),
        };
        for (user, is_released) in [("w1", false), ("s1", false), ("w2", false), ("s2", true)] {
            let teams = &Teams::default();
            let sender = Sender {
                user,
                countersign: "bot",
                can_write: true,
                teams,
                pull_request: None,
                key: user,
                time: Timestamp::UNIX_EPOCH,
            };
            command.carry_out(&sender, &requirements, &mut approvals).unwrap();
            let gate = Gate::new(&judged, &approvals);
            assert!(gate.is_granted(&changes[0]));
            assert_eq!(gate.is_granted(&changes[1]), is_released, "after {user}");
        }
    }
}
