//! The REST calls and JSON types that GitHub and Gitea have in common.

use ::http::Method;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::api::{Api, Body};
use super::contract::{CheckState, Comment, CommitStatus, Issue, PullRequest};
use super::host::Host;
use crate::base::error::Result;
use crate::base::http;
use crate::base::retry::Repeat;
use crate::model::ids::CommitId;

pub struct GitHubLike {
    pub api: Api,
    /// The repository's path in the API: `/repos/OWNER/NAME`.
    pub repo: String,
    pub host: Host,
}

#[derive(Deserialize)]
pub struct User {
    login: String,
}

/// The user's name in lower case. A deleted user gets the empty name, which matches nobody.
pub fn login(user: Option<User>) -> String {
    user.map(|user| user.login.to_lowercase()).unwrap_or_default()
}

#[derive(Deserialize)]
struct WireComment {
    id: u64,
    node_id: Option<String>,
    user: Option<User>,
    body: Option<String>,
    created_at: Timestamp,
    updated_at: Timestamp,
}

impl From<WireComment> for Comment {
    fn from(wire: WireComment) -> Self {
        Self {
            id: wire.id,
            author: login(wire.user),
            body: wire.body.unwrap_or_default(),
            created_at: wire.created_at,
            updated_at: wire.updated_at,
            global_id: wire.node_id,
        }
    }
}

#[derive(Deserialize)]
pub struct WirePull {
    number: u64,
    user: Option<User>,
    merged_at: Option<Timestamp>,
    merge_commit_sha: Option<String>,
    base: Value,
    #[serde(default)]
    head: Value,
}

impl WirePull {
    /// Whether this pull request was merged into `branch`, and `commit` is the result of that
    /// merge.
    pub fn merged_as(&self, commit: &str, branch: &str) -> bool {
        self.merged_at.is_some()
            && self.base["ref"] == branch
            && self.merge_commit_sha.as_deref() == Some(commit)
    }
}

impl From<WirePull> for PullRequest {
    fn from(wire: WirePull) -> Self {
        Self {
            number: wire.number,
            author: login(wire.user),
            merged_at: wire.merged_at,
            head: wire.head["sha"].as_str().map(CommitId::new),
        }
    }
}

impl GitHubLike {
    pub fn new(host: &Host, api: Api) -> Result<Self> {
        let repository: Vec<String> =
            host.env.of_ci("GITHUB_REPOSITORY")?.split('/').map(http::encode).collect();
        Ok(Self { api, repo: format!("/repos/{}", repository.join("/")), host: host.clone() })
    }

    pub async fn default_branch(&self) -> Result<String> {
        #[derive(Deserialize)]
        struct Repository {
            default_branch: String,
        }
        Ok(self.api.get::<Repository>(&self.repo).await?.default_branch)
    }

    pub async fn pull_request(&self, number: u64) -> Result<PullRequest> {
        Ok(self.api.get::<WirePull>(&format!("{}/pulls/{number}", self.repo)).await?.into())
    }

    pub async fn comments(&self, pull: u64) -> Result<Vec<Comment>> {
        let comments: Vec<WireComment> =
            self.api.list(&format!("{}/issues/{pull}/comments", self.repo), None).await?;
        Ok(comments.into_iter().map(Into::into).collect())
    }

    pub async fn post(&self, pull: u64, body: &str) -> Result<Comment> {
        let path = format!("{}/issues/{pull}/comments", self.repo);
        Ok(self
            .api
            .write::<WireComment>(Method::POST, &path, json!({"body": body}), Repeat::Never)
            .await?
            .into())
    }

    pub async fn edit(&self, comment: u64, body: &str) -> Result<Comment> {
        let path = format!("{}/issues/comments/{comment}", self.repo);
        Ok(self
            .api
            .write::<WireComment>(Method::PATCH, &path, json!({"body": body}), Repeat::Safe)
            .await?
            .into())
    }

    pub async fn delete(&self, comment: u64) -> Result<()> {
        self.api.delete(&format!("{}/issues/comments/{comment}", self.repo)).await
    }

    pub async fn open_issues(&self) -> Result<Vec<Issue>> {
        #[derive(Deserialize)]
        struct Wire {
            number: u64,
            user: Option<User>,
            body: Option<String>,
            pull_request: Option<Value>,
        }
        let all: Vec<Wire> =
            self.api.list(&format!("{}/issues?state=open", self.repo), None).await?;
        let issues = all.into_iter().filter(|wire| wire.pull_request.is_none());
        Ok(issues
            .map(|wire| Issue {
                number: wire.number,
                author: login(wire.user),
                body: wire.body.unwrap_or_default(),
            })
            .collect())
    }

    pub async fn open_issue(&self, title: &str, body: &str, assignee: Option<&str>) -> Result<u64> {
        #[derive(Deserialize)]
        struct Wire {
            number: u64,
        }
        let (path, mut issue) =
            (format!("{}/issues", self.repo), json!({"title": title, "body": body}));
        let plain = issue.clone();
        if let Some(user) = assignee {
            issue["assignees"] = json!([user]);
            let reply =
                self.api.exchange(Method::POST, &path, &Body::Json(issue), Repeat::Never).await?;
            // The user may be a bot, or may have no access to the repository.
            if reply.status != 422 {
                return Ok(self.api.parse::<Wire>(&Method::POST, &path, &reply)?.number);
            }
        }
        Ok(self.api.write::<Wire>(Method::POST, &path, plain, Repeat::Never).await?.number)
    }

    pub async fn edit_issue(&self, number: u64, body: &str, close: bool) -> Result<()> {
        let edit =
            if close { json!({"body": body, "state": "closed"}) } else { json!({"body": body}) };
        self.api
            .write::<Value>(
                Method::PATCH,
                &format!("{}/issues/{number}", self.repo),
                edit,
                Repeat::Safe,
            )
            .await
            .map(drop)
    }

    pub async fn can_write(&self, user: &str) -> Result<bool> {
        let found: Option<Value> = self
            .api
            .find(&format!("{}/collaborators/{}/permission", self.repo, http::encode(user)))
            .await?;
        Ok(found.is_some_and(|found| {
            matches!(found["permission"].as_str(), Some("write" | "admin" | "owner"))
        }))
    }

    pub async fn set_status(&self, commit: &CommitId, status: &CommitStatus<'_>) -> Result<()> {
        let state = match status.state {
            CheckState::Pending => "pending",
            CheckState::Success => "success",
            CheckState::Failure => "failure",
        };
        let description: String = status.description.chars().take(140).collect();
        let body = json!({
            "state": state,
            "context": status.context,
            "description": description,
            "target_url": self.host.run_url(),
        });
        self.api
            .write::<Value>(
                Method::POST,
                &format!("{}/statuses/{}", self.repo, http::encode(commit)),
                body,
                Repeat::Safe,
            )
            .await
            .map(drop)
    }

    /// The workflow run with this id, or `None` if it is not found.
    pub async fn run(&self, id: &str) -> Result<Option<Value>> {
        self.api.find(&format!("{}/actions/runs/{}", self.repo, http::encode(id))).await
    }

    /// `run` is `RUN_ID/ATTEMPT`. The attempt has ended if the run is completed or a later attempt
    /// has started. A run that cannot be found does not count as ended.
    pub async fn has_ended(&self, run: &str) -> Result<bool> {
        let Some((id, attempt)) = run.split_once('/') else { return Ok(false) };
        let was_rerun = |found: &Value| {
            found["run_attempt"]
                .as_u64()
                .zip(attempt.parse::<u64>().ok())
                .is_some_and(|(now, then)| now > then)
        };
        // Forgejo has no `completed`, and gives the run's result as its status.
        let ended = ["completed", "success", "failure", "cancelled", "skipped"];
        let is_over = |found: &Value| ended.iter().any(|status| found["status"] == *status);
        Ok(self.run(id).await?.is_some_and(|found| is_over(&found) || was_rerun(&found)))
    }

    /// `GITHUB_ACTOR` can be trusted: a workflow cannot overwrite variables that start with
    /// `GITHUB_`.
    pub fn starter(&self) -> Result<String> {
        Ok(self.host.env.of_ci("GITHUB_ACTOR")?.to_lowercase())
    }
}
