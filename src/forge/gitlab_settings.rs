//! Checks a GitLab project's push rules for `doctor`.

use serde_json::Value;

use super::api::Api;
use super::contract::{Misfits, Setup};
use crate::base::error::{Problem, Result};

const BLOCKING_RULES: [&str; 2] = ["reject_unsigned_commits", "reject_non_dco_commits"];
/// The rules that look at who made a commit. Whether they admit the committer cannot be told.
const COMMITTER_RULES: [&str; 4] =
    ["commit_committer_check", "commit_committer_name_check", "member_check", "author_email_regex"];
const OTHER_RULES: [&str; 2] = ["commit_message_regex", "branch_name_regex"];

/// `project` is the project's path in `api`. Push rules need Premium, and a Maintainer's token to
/// read them.
pub async fn misfits(api: &Api, project: &str, setup: &Setup<'_>) -> Result<Misfits> {
    let mut misfits = Misfits::default();
    let Some(branch) = setup.state_branch else { return Ok(misfits) };
    let rules: Value =
        api.find_if_allowed(&format!("{project}/push_rule")).await?.unwrap_or_default();
    let is_set = |rule: &&str| {
        rules[rule] == true || rules[rule].as_str().is_some_and(|pattern| !pattern.is_empty())
    };
    let problem = |rule: &str, verb, next_step| {
        Problem::new(
            format!("the push rule `{rule}` {verb} the commits to the state branch `{branch}`"),
            next_step,
        )
    };
    let elsewhere = "turn that rule off, or keep the state in another project with `state.remote`";
    let committer =
        "set `state.committer` in countersign.yaml to the name and address of the token's user";
    misfits.blocking.extend(
        BLOCKING_RULES.into_iter().filter(is_set).map(|rule| problem(rule, "refuses", elsewhere)),
    );
    misfits.doubtful.extend(
        COMMITTER_RULES
            .into_iter()
            .filter(is_set)
            .map(|rule| problem(rule, "may refuse", committer)),
    );
    misfits.doubtful.extend(
        OTHER_RULES.into_iter().filter(is_set).map(|rule| problem(rule, "may refuse", elsewhere)),
    );
    Ok(misfits)
}
