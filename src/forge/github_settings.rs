//! Checks a GitHub repository's rulesets and environments for `doctor`.

use serde_json::Value;

use super::contract::{Misfits, Setup};
use super::github_like::GitHubLike;
use crate::base::error::{Problem, Result};
use crate::base::http;

/// The rules that refuse every plain push of an unsigned commit.
const BLOCKING_RULES: [&str; 8] = [
    "required_signatures",
    "pull_request",
    "update",
    "required_status_checks",
    "required_deployments",
    "merge_queue",
    "workflows",
    "code_scanning",
];
const ADDRESS_RULES: [&str; 2] = ["committer_email_pattern", "commit_author_email_pattern"];

pub async fn misfits(github: &GitHubLike, setup: &Setup<'_>) -> Result<Misfits> {
    let mut misfits = Misfits::default();
    if let Some(branch) = setup.state_branch {
        check_rules(github, branch, setup.committer, &mut misfits).await?;
    }
    for name in setup.environments {
        misfits.doubtful.extend(check_environment(github, name).await?);
    }
    Ok(misfits)
}

async fn check_rules(
    github: &GitHubLike,
    branch: &str,
    committer: &str,
    misfits: &mut Misfits,
) -> Result<()> {
    let path = format!("{}/rules/branches/{}?per_page=100", github.repo, http::encode(branch));
    let rules: Vec<Value> = github.api.find_if_allowed(&path).await?.unwrap_or_default();
    let address = committer.rsplit('<').next().unwrap_or_default().trim_end_matches('>');
    for rule in &rules {
        let kind = rule["type"].as_str().unwrap_or_default();
        let (admits, next_step) = match kind {
            _ if BLOCKING_RULES.contains(&kind) => (
                Some(false),
                "exclude the branch from that ruleset, or give the action a `state-token` that may bypass it",
            ),
            _ if ADDRESS_RULES.contains(&kind) => (
                admits(&rule["parameters"], address),
                "set `state.committer` in countersign.yaml to an address that it admits",
            ),
            "commit_message_pattern" => (None, "exclude the branch from that ruleset"),
            _ => continue,
        };
        let problem = |verb| {
            Problem::new(
                format!(
                    "a ruleset's rule `{kind}` {verb} the commits to the state branch `{branch}`"
                ),
                next_step,
            )
        };
        match admits {
            Some(true) => {}
            // GitHub does not say who may bypass a rule, but the workflow's own token never may.
            Some(false) if !github.host.has_state_token() => {
                misfits.blocking.push(problem("refuses"));
            }
            Some(false) | None => misfits.doubtful.push(problem("may refuse")),
        }
    }
    Ok(())
}

/// Whether a rule's pattern admits `text`. `None` for a regular expression.
fn admits(parameters: &Value, text: &str) -> Option<bool> {
    let pattern = parameters["pattern"].as_str()?;
    let matches = match parameters["operator"].as_str()? {
        "starts_with" => text.starts_with(pattern),
        "ends_with" => text.ends_with(pattern),
        "contains" => text.contains(pattern),
        _ => return None,
    };
    Some(matches != (parameters["negate"] == true))
}

/// A problem unless only the default branch may use the environment `name`.
async fn check_environment(github: &GitHubLike, name: &str) -> Result<Option<Problem>> {
    let path = format!("{}/environments/{}", github.repo, http::encode(name));
    let Some(environment) = github.api.find_if_allowed::<Value>(&path).await? else {
        return Ok(Some(Problem::new(
            format!("the environment `{name}` does not exist, or the token may not read it"),
            "give the job `actions: read`; a private repository on the Free plan has no \
             environments, so there anyone who can push a branch can read the state key",
        )));
    };
    let default = github.default_branch().await?;
    let policy = &environment["deployment_branch_policy"];
    let admitted = if policy["custom_branch_policies"] == true {
        let listed: Vec<Value> = github
            .api
            .list(&format!("{path}/deployment-branch-policies"), Some("branch_policies"))
            .await?;
        let Some(other) =
            listed.iter().find(|rule| rule["name"] != default || rule["type"] == "tag")
        else {
            return Ok(None);
        };
        format!("`{}`", other["name"].as_str().unwrap_or_default())
    } else if policy["protected_branches"] == true {
        "every protected branch, such as the state branch, to which writers can push".into()
    } else {
        "every branch".into()
    };
    Ok(Some(Problem::new(
        format!("the environment `{name}` admits {admitted}, so a job there gets the state key"),
        format!(
            "under \"Deployment branches and tags\", choose \"Selected branches and tags\", and list only the branch `{default}`"
        ),
    )))
}
