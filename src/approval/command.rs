//! The comments `/countersign approve PLAN_ID` and `/countersign reject PLAN_ID`, and what they do
//! to held changes.

use std::collections::HashSet;

use jiff::Timestamp;

use super::approvals::Approvals;
use super::quorum::{Requirements, Teams, Voter};
use crate::forge::{Comment, LastEdit};
use crate::model::ids::PlanId;
use crate::state::format::record::{Grant, Held, HoldReason};

const WORD: &str = "/countersign";
const USAGE: &str =
    "write `/countersign approve PLAN_ID` or `/countersign reject PLAN_ID`, with the whole id";

const NOT_FIRST_LINE: &str =
    "a command counts only as the first line of a comment, outside any quote or code block";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Approve,
    Reject,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ApprovalCommand {
    pub verb: Verb,
    pub plan_id: PlanId,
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
    /// `None` if the text does not mention the command. Only the first line can be a command, so
    /// that nothing before it can make it a quote, code or hidden text.
    pub fn parse(comment: &str) -> Option<Result<Self, String>> {
        if !comment.contains(WORD) {
            return None;
        }
        let first = comment.lines().find(|line| !line.trim().is_empty()).unwrap_or_default();
        let is_indented_code = first.starts_with("    ") || first.contains('\t');
        if is_indented_code {
            return Some(Err(NOT_FIRST_LINE.into()));
        }
        Some(match first.split_whitespace().collect::<Vec<_>>()[..] {
            [WORD, "approve", id] => Ok(Self { verb: Verb::Approve, plan_id: PlanId::typed(id) }),
            [WORD, "reject", id] => Ok(Self { verb: Verb::Reject, plan_id: PlanId::typed(id) }),
            [WORD, ..] => Err(USAGE.into()),
            _ => Err(NOT_FIRST_LINE.into()),
        })
    }

    /// Whether the command's plan id is one of those that were posted for `held`.
    pub fn names(&self, held: &Held) -> bool {
        held.plan_ids.contains(&self.plan_id)
    }

    /// Records the command in `approvals`, or says why it does not count.
    pub fn carry_out(
        &self,
        sender: &Sender<'_>,
        requirements: &Requirements<'_>,
        approvals: &mut Approvals,
    ) -> Result<(), String> {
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
        approvals.commands.push(format!("{} {past_tense} plan {}", sender.user, self.plan_id));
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
        let named: Vec<&Held> = held.iter().filter(|held| self.names(held)).collect();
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
        for held in approvals.held.iter_mut().filter(|held| self.names(held)) {
            let requirement = requirements.of(&held.fingerprint);
            if requirement.admit(&sender.voter(held.may_be_by(user)), sender.teams).is_err() {
                continue;
            }
            // Countersign 0.1 counted the vote of its own user.
            held.approvers.retain(|approver| approver != sender.countersign);
            if !held.approvers.iter().any(|approver| approver == user) {
                held.approvers.push(user.to_owned());
            }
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
            .filter(|held| self.names(held))
            .map(|held| &held.fingerprint)
            .collect();
        approvals.grants.retain(|grant| !named.contains(&grant.fingerprint));

        let mut named: Vec<&mut Held> =
            approvals.held.iter_mut().filter(|held| self.names(held)).collect();
        // A plan id may also cover what other pull requests left held. Reject only the changes of
        // the pull request on which the command was written, if it has any.
        if named.iter().any(|held| held.pull_request == sender.pull_request) {
            named.retain(|held| held.pull_request == sender.pull_request);
        }
        for held in named {
            held.reason = HoldReason::Rejected;
            held.message =
                format!("{} rejected it; only the id `{}` releases it", sender.user, self.plan_id);
            held.plan_ids = vec![self.plan_id.clone()];
            held.approvers.clear();
        }
    }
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

        let command = ApprovalCommand { verb: Verb::Approve, plan_id: judged.plan.id.clone() };
        for (user, is_released) in [("w1", false), ("s1", false), ("w2", false), ("s2", true)] {
            let teams = &Teams::default();
            let sender = Sender {
                user,
                countersign: "bot",
                can_write: true,
                teams,
                pull_request: None,
                key: user,
            };
            command.carry_out(&sender, &requirements, &mut approvals).unwrap();
            let gate = Gate::new(&judged, &approvals);
            assert!(gate.is_granted(&changes[0]));
            assert_eq!(gate.is_granted(&changes[1]), is_released, "after {user}");
        }
    }

    #[test]
    fn only_a_plain_first_line_is_a_command() {
        let approve =
            Some(Ok(ApprovalCommand { verb: Verb::Approve, plan_id: PlanId::new("ab12") }));
        for comment in
            ["/countersign approve ab12", "\r\n /countersign  approve AB12 \r\n\r\nLooks right."]
        {
            assert_eq!(ApprovalCommand::parse(comment), approve);
        }
        assert_eq!(
            ApprovalCommand::parse("/countersign reject ab12"),
            Some(Ok(ApprovalCommand { verb: Verb::Reject, plan_id: PlanId::new("ab12") }))
        );
        assert_eq!(ApprovalCommand::parse("Looks right."), None);
        let refused = [
            "> /countersign approve ab12",
            "```\n/countersign approve ab12\n```",
            "    /countersign approve ab12",
            "`/countersign approve ab12`",
            "> said\n/countersign approve ab12",
            "<!--\n/countersign approve ab12\n-->",
            "do not /countersign approve ab12",
            "/countersign approve",
            "/countersign approve ab12 not",
            "/countersign apply ab12",
        ];
        for comment in refused {
            assert!(matches!(ApprovalCommand::parse(comment), Some(Err(_))), "{comment}");
        }
    }
}
