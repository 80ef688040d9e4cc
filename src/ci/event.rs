//! What the CI is running for. Only the default branch ever applies.

use serde_json::Value;

use crate::base::env::Env;
use crate::base::error::{Context, Error, Result};
use crate::forge::{Flavor, Host, Topic};
use crate::git;

pub enum Event {
    /// A pull request, a review of one, or its turn in a merge queue.
    Proposal(Proposal),
    DefaultBranch(Trigger),
    /// Nothing to do, and why.
    Other(String),
}

pub struct Proposal {
    pub number: u64,
    /// Known from the event, or else asked of the forge.
    pub author: Option<String>,
    /// The commit that gets the status.
    pub head: String,
    pub target: String,
    pub checkout: Checkout,
    pub in_queue: bool,
    /// From a fork or Dependabot: no secrets, and a token that cannot write.
    pub is_restricted: bool,
}

pub enum Checkout {
    Merged,
    Head,
    /// GitHub checks out the merge, unless the workflow asks for the head.
    Either,
}

pub struct Trigger {
    pub branch: String,
    pub cause: StartedBy,
}

#[derive(PartialEq)]
pub enum StartedBy {
    Push,
    Schedule,
    /// With the plan id that the person who started it approves.
    Manual(Option<String>),
    Comment {
        topic: Topic,
        id: u64,
    },
}

impl Event {
    pub async fn read(host: &Host, env: &Env) -> Result<Self> {
        if host.flavor == Flavor::GitLab { gitlab(env) } else { actions(host, env).await }
    }
}

fn unknown(name: &str) -> Error {
    Error::new(
        format!("Countersign does not run on the event `{name}`, so nothing was applied"),
        "use the triggers of the workflow that `countersign init` writes",
    )
}

fn elsewhere(reference: &str, default: &str) -> Event {
    Event::Other(format!("{reference} is not the default branch, {default}"))
}

fn approved_id(env: &Env, input: Option<&str>) -> Option<String> {
    env.get("COUNTERSIGN_APPROVE")
        .or(input)
        .map(|id| id.trim().to_lowercase())
        .filter(|id| !id.is_empty())
}

async fn actions(host: &Host, env: &Env) -> Result<Event> {
    let (name, path) = (env.of_ci("GITHUB_EVENT_NAME")?, env.of_ci("GITHUB_EVENT_PATH")?);
    let malformed = (
        format!("the event file {path} is malformed"),
        "GITHUB_EVENT_PATH must name the JSON file that the runner wrote",
    );
    let payload: serde_json::Map<String, Value> =
        serde_json::from_slice(&std::fs::read(path).on_file(path.as_ref())?)
            .context(&malformed.0, malformed.1)?;
    let payload = Value::Object(payload);
    let lacks = |pointer: &str| {
        Error::new(format!("{}: it has no valid {pointer}", malformed.0), malformed.1)
    };
    let text = |pointer: &str| {
        payload.pointer(pointer).and_then(Value::as_str).ok_or_else(|| lacks(pointer))
    };
    let number = |pointer: &str| {
        payload.pointer(pointer).and_then(Value::as_u64).ok_or_else(|| lacks(pointer))
    };
    let commit = |pointer: &str| {
        text(pointer).and_then(|id| {
            if git::is_commit_id(id) { Ok(id.to_owned()) } else { Err(lacks(pointer)) }
        })
    };

    let cause = match name {
        "pull_request_target" => {
            return Err(Error::new(
                "Countersign refuses `pull_request_target`: it has the repository's secrets but not the pull request's files",
                "use `pull_request`; a fork then gets its plan in the job's summary",
            ));
        }
        // Gitea names its review events `pull_request_approved` and the like.
        _ if name.starts_with("pull_request") => {
            let pull = &payload["pull_request"];
            if pull["state"] == "closed" {
                return Ok(Event::Other("the pull request is closed".into()));
            }
            let (head, author) = (
                commit("/pull_request/head/sha")?,
                text("/pull_request/user/login").ok().map(str::to_lowercase),
            );
            let identity = |side: &str| {
                (pull[side]["repo"]["id"].clone(), pull[side]["repo"]["full_name"].clone())
            };
            return Ok(Event::Proposal(Proposal {
                number: number("/pull_request/number").or_else(|_| number("/number"))?,
                target: text("/pull_request/base/ref")?.to_owned(),
                checkout: if host.flavor == Flavor::GitHub {
                    Checkout::Either
                } else {
                    Checkout::Head
                },
                in_queue: false,
                is_restricted: identity("head") != identity("base")
                    || env.get("GITHUB_ACTOR") == Some("dependabot[bot]"),
                head,
                author,
            }));
        }
        "merge_group" => {
            // The number is only in the branch's name: `gh-readonly-queue/BASE/pr-N-SHA`.
            let number = text("/merge_group/head_ref")?
                .rsplit('/')
                .next()
                .and_then(|name| name.strip_prefix("pr-")?.split('-').next()?.parse().ok());
            return Ok(Event::Proposal(Proposal {
                number: number.ok_or_else(|| lacks("/merge_group/head_ref"))?,
                author: None,
                head: commit("/merge_group/head_sha")?,
                target: text("/merge_group/base_ref")?.trim_start_matches("refs/heads/").to_owned(),
                checkout: Checkout::Merged,
                in_queue: true,
                is_restricted: false,
            }));
        }
        "push" if payload["deleted"] == true => {
            return Ok(Event::Other("the branch was deleted".into()));
        }
        "push" => StartedBy::Push,
        "schedule" => StartedBy::Schedule,
        "workflow_dispatch" => {
            StartedBy::Manual(approved_id(env, payload["inputs"]["approve"].as_str()))
        }
        "issue_comment" if payload["action"] != "created" => {
            return Ok(Event::Other("only a new comment can be a command".into()));
        }
        "issue_comment" => {
            let is_issue = payload["issue"]["pull_request"].is_null() && payload["is_pull"] != true;
            StartedBy::Comment {
                topic: if is_issue { Topic::Issue } else { Topic::Pull }(number("/issue/number")?),
                id: number("/comment/id")?,
            }
        }
        _ => return Err(unknown(name)),
    };
    let branch = match text("/repository/default_branch") {
        Ok(branch) => branch.to_owned(),
        Err(_) => host.forge()?.default_branch().await?,
    };
    let reference = env.get("GITHUB_REF").map_or_else(|| text("/ref"), Ok)?;
    // A schedule runs only on the default branch, which Gitea names without the prefix.
    let is_default = reference.strip_prefix("refs/heads/").unwrap_or(reference) == branch;
    Ok(if is_default {
        Event::DefaultBranch(Trigger { branch, cause })
    } else {
        elsewhere(reference, &branch)
    })
}

fn gitlab(env: &Env) -> Result<Event> {
    if let Some(number) = env.get("CI_MERGE_REQUEST_IID") {
        return Ok(Event::Proposal(Proposal {
            number: number
                .parse()
                .context("CI_MERGE_REQUEST_IID is not a number", "do not set it yourself")?,
            author: None,
            head: env.of_ci("CI_COMMIT_SHA")?.to_owned(),
            target: env.of_ci("CI_MERGE_REQUEST_TARGET_BRANCH_NAME")?.to_owned(),
            checkout: match env.get("CI_MERGE_REQUEST_EVENT_TYPE") {
                Some("merged_result" | "merge_train") => Checkout::Merged,
                _ => Checkout::Head,
            },
            in_queue: env.get("CI_MERGE_REQUEST_EVENT_TYPE") == Some("merge_train"),
            is_restricted: env.get("CI_MERGE_REQUEST_SOURCE_PROJECT_ID").is_some_and(|source| {
                env.get("CI_MERGE_REQUEST_PROJECT_ID").is_some_and(|target| source != target)
            }),
        }));
    }
    let cause = match (env.of_ci("CI_PIPELINE_SOURCE")?, approved_id(env, None)) {
        // Only the release job: a pipeline's variables reach its other jobs too.
        ("push" | "web" | "api", Some(id)) if env.get("CI_JOB_MANUAL").is_some() => {
            StartedBy::Manual(Some(id))
        }
        ("push" | "parent_pipeline", _) => StartedBy::Push,
        ("web" | "api", _) => StartedBy::Manual(None),
        ("schedule", _) => StartedBy::Schedule,
        (source, _) => return Err(unknown(source)),
    };
    let branch = env.of_ci("CI_DEFAULT_BRANCH")?;
    Ok(match env.get("CI_COMMIT_BRANCH") {
        Some(current) if current == branch => {
            Event::DefaultBranch(Trigger { branch: branch.to_owned(), cause })
        }
        current => elsewhere(current.unwrap_or("a tag"), branch),
    })
}
