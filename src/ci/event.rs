//! Reads the event that started this CI job, from the runner's variables and event file. Only an
//! event on the default branch leads to an apply.

use serde_json::Value;

use crate::approval::pull_status::Position;
use crate::base::env::Env;
use crate::base::error::{Context, Error, Result};
use crate::forge::{Flavor, Host, Topic};
use crate::git;
use crate::model::ids::{CommitId, PlanId};

pub enum Event {
    /// A pull request, a review of one, or its turn in a merge queue.
    Proposal(Proposal),
    DefaultBranch(Trigger),
    /// An event that needs no work. Contains the reason.
    Other(String),
}

/// The pull request that a job plans.
pub struct Proposal {
    pub number: u64,
    /// The commit to set the status on.
    pub head: CommitId,
    /// The pull request's own latest commit when the event happened.
    pub source: CommitId,
    /// The branch that the pull request will be merged into.
    pub target: String,
    pub position: Position,
    /// Whether the pull request is from a fork or from Dependabot. Its job then has no secrets, and
    /// its token cannot write.
    pub is_restricted: bool,
}

/// An event on the default branch.
pub struct Trigger {
    pub branch: String,
    pub started_by: StartedBy,
}

#[derive(PartialEq)]
pub enum StartedBy {
    Push,
    Schedule,
    /// Started by hand. Contains the plan id that the user approves, if they gave one.
    Hand(Option<PlanId>),
    Comment {
        topic: Topic,
        id: u64,
    },
}

impl Event {
    pub async fn read(host: &Host, env: &Env) -> Result<Self> {
        if host.flavor == Flavor::GitLab {
            gitlab_event(env)
        } else {
            actions_event(host, env).await
        }
    }
}

fn unsupported_event(name: &str) -> Error {
    Error::new(
        format!("Countersign does not run on the event `{name}`, so nothing was applied"),
        "use the triggers of the workflow that `countersign init` writes",
    )
}

fn not_default_branch(reference: &str, default: &str) -> Event {
    Event::Other(format!("{reference} is not the default branch, {default}"))
}

fn approved_id(env: &Env, input: Option<&str>) -> Option<PlanId> {
    env.get("COUNTERSIGN_APPROVE").or(input).map(PlanId::typed).filter(|id| !id.is_empty())
}

/// The JSON file in which GitHub's and Gitea's runners describe the event.
struct Payload<'a> {
    path: &'a str,
    json: Value,
}

const PAYLOAD_ADVICE: &str = "GITHUB_EVENT_PATH must name the JSON file that the runner wrote";

impl<'a> Payload<'a> {
    fn read(path: &'a str) -> Result<Self> {
        let bytes = std::fs::read(path).on_file(path.as_ref())?;
        let fields = serde_json::from_slice(&bytes)
            .context(format!("the event file {path} is malformed"), PAYLOAD_ADVICE)?;
        Ok(Self { path, json: Value::Object(fields) })
    }

    fn lacks(&self, pointer: &str) -> Error {
        Error::new(
            format!("the event file {} is malformed: it has no valid {pointer}", self.path),
            PAYLOAD_ADVICE,
        )
    }

    fn text(&self, pointer: &str) -> Result<&str> {
        self.json.pointer(pointer).and_then(Value::as_str).ok_or_else(|| self.lacks(pointer))
    }

    fn number(&self, pointer: &str) -> Result<u64> {
        self.json.pointer(pointer).and_then(Value::as_u64).ok_or_else(|| self.lacks(pointer))
    }

    fn commit(&self, pointer: &str) -> Result<CommitId> {
        let id = self.text(pointer)?;
        if git::is_commit_id(id) { Ok(CommitId::new(id)) } else { Err(self.lacks(pointer)) }
    }
}

/// Reads the event of a GitHub Actions or Gitea Actions job.
async fn actions_event(host: &Host, env: &Env) -> Result<Event> {
    let name = env.of_ci("GITHUB_EVENT_NAME")?;
    let payload = Payload::read(env.of_ci("GITHUB_EVENT_PATH")?)?;
    let json = &payload.json;
    let started_by = match name {
        "pull_request_target" => {
            return Err(Error::new(
                "Countersign refuses `pull_request_target`: it has the repository's secrets but \
                 not the pull request's files",
                "use `pull_request`; a fork then gets its plan in the job's summary",
            ));
        }
        // Gitea names its review events `pull_request_approved` and the like.
        _ if name.starts_with("pull_request") => return pull_request(&payload, env),
        "merge_group" => return merge_group(&payload),
        "push" if json["deleted"] == true => {
            return Ok(Event::Other("the branch was deleted".into()));
        }
        "push" => StartedBy::Push,
        "schedule" => StartedBy::Schedule,
        "workflow_dispatch" => {
            StartedBy::Hand(approved_id(env, json["inputs"]["approve"].as_str()))
        }
        "issue_comment" if json["action"] != "created" => {
            return Ok(Event::Other("only a new comment can be a command".into()));
        }
        "issue_comment" => {
            let number = payload.number("/issue/number")?;
            let is_issue = json["issue"]["pull_request"].is_null() && json["is_pull"] != true;
            let topic = if is_issue { Topic::Issue(number) } else { Topic::Pull(number) };
            StartedBy::Comment { topic, id: payload.number("/comment/id")? }
        }
        _ => return Err(unsupported_event(name)),
    };
    let branch = match payload.text("/repository/default_branch") {
        Ok(branch) => branch.to_owned(),
        Err(_) => host.forge()?.default_branch().await?,
    };
    let reference = env.get("GITHUB_REF").map_or_else(|| payload.text("/ref"), Ok)?;
    // For a schedule, Gitea gives the branch without `refs/heads/`.
    let is_default = reference.strip_prefix("refs/heads/").unwrap_or(reference) == branch;
    Ok(if is_default {
        Event::DefaultBranch(Trigger { branch, started_by })
    } else {
        not_default_branch(reference, &branch)
    })
}

fn pull_request(payload: &Payload<'_>, env: &Env) -> Result<Event> {
    let pull = &payload.json["pull_request"];
    if pull["state"] == "closed" {
        return Ok(Event::Other("the pull request is closed".into()));
    }
    let repository = |side: &str| (&pull[side]["repo"]["id"], &pull[side]["repo"]["full_name"]);
    Ok(Event::Proposal(Proposal {
        head: payload.commit("/pull_request/head/sha")?,
        number: payload.number("/pull_request/number").or_else(|_| payload.number("/number"))?,
        target: payload.text("/pull_request/base/ref")?.to_owned(),
        source: payload.commit("/pull_request/head/sha")?,
        position: Position::PullRequest,
        is_restricted: repository("head") != repository("base")
            || env.get("GITHUB_ACTOR") == Some("dependabot[bot]"),
    }))
}

fn merge_group(payload: &Payload<'_>) -> Result<Event> {
    // The pull request's number is only in the branch's name: `gh-readonly-queue/BASE/pr-N-SHA`.
    let last_part = payload.text("/merge_group/head_ref")?.rsplit('/').next();
    let number =
        last_part.and_then(|name| name.strip_prefix("pr-")?.split('-').next()?.parse().ok());
    Ok(Event::Proposal(Proposal {
        number: number.ok_or_else(|| payload.lacks("/merge_group/head_ref"))?,
        head: payload.commit("/merge_group/head_sha")?,
        target: payload.text("/merge_group/base_ref")?.trim_start_matches("refs/heads/").to_owned(),
        source: payload.commit("/merge_group/head_sha")?,
        position: Position::MergeQueue,
        is_restricted: false,
    }))
}

fn gitlab_event(env: &Env) -> Result<Event> {
    if let Some(number) = env.get("CI_MERGE_REQUEST_IID") {
        return Ok(Event::Proposal(Proposal {
            number: number
                .parse()
                .context("CI_MERGE_REQUEST_IID is not a number", "do not set it yourself")?,
            head: CommitId::new(env.of_ci("CI_COMMIT_SHA")?),
            target: env.of_ci("CI_MERGE_REQUEST_TARGET_BRANCH_NAME")?.to_owned(),
            // In a merged results pipeline, the job's own commit is a merge with the target.
            source: CommitId::new(
                env.get("CI_MERGE_REQUEST_SOURCE_BRANCH_SHA")
                    .map_or_else(|| env.of_ci("CI_COMMIT_SHA"), Ok)?,
            ),
            position: match env.get("CI_MERGE_REQUEST_EVENT_TYPE") {
                Some("merge_train") => Position::MergeQueue,
                _ => Position::PullRequest,
            },
            is_restricted: env.get("CI_MERGE_REQUEST_SOURCE_PROJECT_ID").is_some_and(|source| {
                env.get("CI_MERGE_REQUEST_PROJECT_ID").is_some_and(|target| source != target)
            }),
        }));
    }
    let started_by = match (env.of_ci("CI_PIPELINE_SOURCE")?, approved_id(env, None)) {
        // Only the manual release job takes the plan id as an approval. The check is needed because
        // a pipeline's variables reach its other jobs too.
        ("push" | "web" | "api", Some(id)) if env.get("CI_JOB_MANUAL").is_some() => {
            StartedBy::Hand(Some(id))
        }
        ("push" | "parent_pipeline", _) => StartedBy::Push,
        ("web" | "api", _) => StartedBy::Hand(None),
        ("schedule", _) => StartedBy::Schedule,
        (source, _) => return Err(unsupported_event(source)),
    };
    let branch = env.of_ci("CI_DEFAULT_BRANCH")?;
    Ok(match env.get("CI_COMMIT_BRANCH") {
        Some(current) if current == branch => {
            Event::DefaultBranch(Trigger { branch: branch.to_owned(), started_by })
        }
        current => not_default_branch(current.unwrap_or("a tag"), branch),
    })
}
