//! `/countersign approve PLAN_ID` and `/countersign reject PLAN_ID`, and what they do to held changes.

use super::review::ineligible;
use crate::input::config::Approval;
use crate::state::format::record::{Grant, Held, HoldReason};

const WORD: &str = "/countersign";
const USAGE: &str =
    "write `/countersign approve PLAN_ID` or `/countersign reject PLAN_ID`, with the whole id";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ApprovalCommand {
    pub approves: bool,
    pub plan_id: String,
}

impl ApprovalCommand {
    /// `None` if the comment does not mention the command. Only a comment's first line can be
    /// one: nothing before it can then make it a quote, code or hidden text.
    pub fn parse(comment: &str) -> Option<Result<Self, String>> {
        if !comment.contains(WORD) {
            return None;
        }
        let first = comment.lines().find(|line| !line.trim().is_empty()).unwrap_or_default();
        let is_indented_code = first.starts_with("    ") || first.contains('\t');
        Some(match first.split_whitespace().collect::<Vec<_>>()[..] {
            [WORD, verb @ ("approve" | "reject"), id] if !is_indented_code => Ok(Self { approves: verb == "approve", plan_id: id.to_lowercase() }),
            [WORD, ..] if !is_indented_code => Err(USAGE.into()),
            _ => Err("a command counts only as the first line of a comment, outside any quote or code block".into()),
        })
    }

    /// Carries the command out for `user` on the pull request `pull`, and returns the grants that it completes.
    pub fn cast(
        &self,
        user: &str,
        can_write: bool,
        settings: &Approval,
        pull: Option<u64>,
        held: &mut [Held],
    ) -> Result<Vec<Grant>, String> {
        let mut named: Vec<&mut Held> =
            held.iter_mut().filter(|held| held.plan_ids.contains(&self.plan_id)).collect();
        if named.is_empty() {
            return Err("no held plan has that id: it is mistyped, or the plan has changed or been applied since".into());
        }
        // An author may withdraw a change, but not release it.
        let is_author = self.approves && named.iter().all(|held| held.may_be_by(user));
        if is_author && !named.iter().any(|held| held.authors.iter().any(|author| author == user)) {
            return Err("it was pushed without a pull request, and no run saw by whom; release it with `countersign apply --approve`, or revert it".into());
        }
        if let Some(why) = ineligible(user, is_author, can_write, settings) {
            return Err(why);
        }
        if !self.approves {
            // What other pull requests left held is not turned down along with this one's.
            if named.iter().any(|held| held.pull_request == pull) {
                named.retain(|held| held.pull_request == pull);
            }
            for held in named {
                held.plan_ids = vec![self.plan_id.clone()];
                (held.reason, held.message, held.approvers) = (
                    HoldReason::Rejected,
                    format!("{user} rejected it; only the id `{}` releases it", self.plan_id),
                    Vec::new(),
                );
            }
            return Ok(Vec::new());
        }
        named.retain(|held| !held.may_be_by(user));
        let mut grants = Vec::new();
        for held in named {
            if !held.approvers.iter().any(|approver| approver == user) {
                held.approvers.push(user.to_owned());
            }
            let count = held.approvers.len() as u64;
            if count >= settings.required {
                held.reason = HoldReason::ApprovalRequired;
                grants.push(Grant::for_held(held, held.approvers.clone()));
            } else {
                held.message = format!("{count} of {} required approvals", settings.required);
            }
        }
        Ok(grants)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_first_line_is_a_command() {
        let approve = Some(Ok(ApprovalCommand { approves: true, plan_id: "ab12".into() }));
        for comment in
            ["/countersign approve ab12", "\r\n /countersign  approve AB12 \r\n\r\nLooks right."]
        {
            assert_eq!(ApprovalCommand::parse(comment), approve);
        }
        assert_eq!(
            ApprovalCommand::parse("/countersign reject ab12"),
            Some(Ok(ApprovalCommand { approves: false, plan_id: "ab12".into() }))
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
