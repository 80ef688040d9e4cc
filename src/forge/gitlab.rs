//! The [`Forge`] for GitLab, hosted or self-managed.

use ::http::Method;
use async_trait::async_trait;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::api::{Api, Body, Plain};
use super::contract::{
    CheckState, Comment, CommitStatus, Forge, Issue, PullRequest, Review, Stance, Topic,
};
use super::host::Host;
use crate::base::error::{Error, ErrorKind, Problem, Result};
use crate::base::http;
use crate::base::retry::Repeat;
use crate::model::ids::CommitId;

const TOKEN_ADVICE: &str = "create a project access token with the scope `api` and the role \
                            Developer (Settings > Access tokens), and add it as the masked CI/CD \
                            variable GITLAB_TOKEN; the job token cannot write notes or read \
                            approvals";
/// GitLab's `access_level` for the role Developer, which counts as write access.
const DEVELOPER: u64 = 30;

pub struct GitLab {
    pub(super) api: Api,
    /// The project's path in the API: `/projects/ID`.
    pub(super) project: String,
    host: Host,
}

#[derive(Deserialize)]
struct User {
    username: String,
}

impl User {
    fn name(&self) -> String {
        self.username.to_lowercase()
    }
}

/// GitLab's word for a comment. A `system` note is one that GitLab wrote to record an event.
#[derive(Deserialize)]
struct Note {
    id: u64,
    author: User,
    body: String,
    created_at: Timestamp,
    updated_at: Timestamp,
    system: bool,
}

impl From<Note> for Comment {
    fn from(note: Note) -> Self {
        Self {
            id: note.id,
            author: note.author.name(),
            body: note.body,
            created_at: note.created_at,
            updated_at: note.updated_at,
        }
    }
}

#[derive(Deserialize)]
struct MergeRequest {
    iid: u64,
    author: User,
    state: String,
    merged_at: Option<Timestamp>,
    target_branch: String,
    sha: Option<String>,
    merge_commit_sha: Option<String>,
    squash_commit_sha: Option<String>,
}

impl From<MergeRequest> for PullRequest {
    fn from(request: MergeRequest) -> Self {
        Self {
            number: request.iid,
            author: request.author.name(),
            merged_at: if request.state == "merged" { request.merged_at } else { None },
        }
    }
}

/// A client for GitLab's API that authenticates with `header`, a name and a token.
pub(super) fn api_with(host: &Host, header: (&'static str, &str)) -> Result<Api> {
    let (root, client) = host.api()?;
    let transport = Box::new(Plain { client, root, header: Some((header.0, header.1.to_owned())) });
    Ok(Api { forge: "GitLab", transport, page_size: "per_page=100", token_advice: TOKEN_ADVICE })
}

impl GitLab {
    pub fn new(host: &Host) -> Result<Self> {
        Self::with_token(host, host.token()?)
    }

    pub(super) fn with_token(host: &Host, token: Option<&str>) -> Result<Self> {
        let token = token.ok_or_else(|| {
            Error::new("GITLAB_TOKEN is not set", TOKEN_ADVICE).of_kind(ErrorKind::Forbidden)
        })?;
        let project = host
            .env
            .get("CI_MERGE_REQUEST_PROJECT_ID")
            .map_or_else(|| host.env.of_ci("CI_PROJECT_ID"), Ok)?;
        Ok(Self {
            api: api_with(host, ("PRIVATE-TOKEN", token))?,
            project: format!("/projects/{}", http::encode(project)),
            host: host.clone(),
        })
    }

    fn merge_request_path(&self, pull: u64) -> String {
        format!("{}/merge_requests/{pull}", self.project)
    }

    fn path_of(&self, topic: Topic) -> String {
        match topic {
            Topic::Pull(number) => self.merge_request_path(number),
            Topic::Issue(number) => format!("{}/issues/{number}", self.project),
        }
    }

    async fn notes(&self, topic: Topic) -> Result<Vec<Note>> {
        self.api
            .list(&format!("{}/notes?sort=asc&order_by=created_at", self.path_of(topic)), None)
            .await
    }
}

#[async_trait(?Send)]
impl Forge for GitLab {
    /// GitLab accepts a million characters, but its pages get slow well before that.
    fn comment_limit(&self) -> usize {
        250_000
    }

    async fn me(&self) -> Result<String> {
        Ok(self.api.get::<User>("/user").await?.name())
    }

    async fn default_branch(&self) -> Result<String> {
        self.host.env.of_ci("CI_DEFAULT_BRANCH").map(str::to_owned)
    }

    async fn pull_request(&self, number: u64) -> Result<PullRequest> {
        Ok(self.api.get::<MergeRequest>(&self.merge_request_path(number)).await?.into())
    }

    async fn merged_by(&self, commit: &CommitId, branch: &str) -> Result<Option<PullRequest>> {
        let requests: Vec<MergeRequest> = self
            .api
            .list(
                &format!(
                    "{}/repository/commits/{}/merge_requests",
                    self.project,
                    http::encode(commit)
                ),
                None,
            )
            .await?;
        // A fast-forward merge has neither a merge commit nor a squash commit.
        let ends_in = |request: &MergeRequest| {
            request
                .merge_commit_sha
                .as_ref()
                .or(request.squash_commit_sha.as_ref())
                .or(request.sha.as_ref())
                .is_some_and(|end| end == commit.as_str())
        };
        Ok(requests
            .into_iter()
            .find(|request| {
                request.state == "merged" && request.target_branch == branch && ends_in(request)
            })
            .map(Into::into))
    }

    async fn comments(&self, topic: Topic) -> Result<Vec<Comment>> {
        Ok(self
            .notes(topic)
            .await?
            .into_iter()
            .filter(|note| !note.system)
            .map(Into::into)
            .collect())
    }

    async fn post(&self, topic: Topic, body: &str) -> Result<Comment> {
        Ok(self
            .api
            .write::<Note>(
                Method::POST,
                &format!("{}/notes", self.path_of(topic)),
                json!({"body": body}),
                Repeat::Never,
            )
            .await?
            .into())
    }

    async fn edit(&self, topic: Topic, comment: u64, body: &str) -> Result<Comment> {
        Ok(self
            .api
            .write::<Note>(
                Method::PUT,
                &format!("{}/notes/{comment}", self.path_of(topic)),
                json!({"body": body}),
                Repeat::Safe,
            )
            .await?
            .into())
    }

    async fn delete(&self, topic: Topic, comment: u64) -> Result<()> {
        self.api.delete(&format!("{}/notes/{comment}", self.path_of(topic))).await
    }

    async fn open_issues(&self) -> Result<Vec<Issue>> {
        #[derive(Deserialize)]
        struct Wire {
            iid: u64,
            author: User,
            description: Option<String>,
        }
        let issues: Vec<Wire> = self
            .api
            .list(&format!("{}/issues?state=opened&scope=created_by_me", self.project), None)
            .await?;
        Ok(issues
            .into_iter()
            .map(|wire| Issue {
                number: wire.iid,
                author: wire.author.name(),
                body: wire.description.unwrap_or_default(),
            })
            .collect())
    }

    async fn open_issue(&self, title: &str, body: &str) -> Result<()> {
        self.api
            .write::<Value>(
                Method::POST,
                &format!("{}/issues", self.project),
                json!({"title": title, "description": body}),
                Repeat::Never,
            )
            .await
            .map(drop)
    }

    async fn edit_issue(&self, number: u64, body: &str, close: bool) -> Result<()> {
        let edit = if close {
            json!({"description": body, "state_event": "close"})
        } else {
            json!({"description": body})
        };
        self.api
            .write::<Value>(Method::PUT, &self.path_of(Topic::Issue(number)), edit, Repeat::Safe)
            .await
            .map(drop)
    }

    /// The reply's `approved` field is ignored, because it is true when no approval rule applies.
    async fn reviews(&self, pull: u64) -> Result<Vec<Review>> {
        #[derive(Deserialize)]
        struct Approvals {
            approved_by: Vec<Entry>,
        }

        #[derive(Deserialize)]
        struct Entry {
            user: User,
            approved_at: Option<Timestamp>,
            state: Option<String>,
        }
        let approvals = self
            .api
            .get::<Approvals>(&format!("{}/approvals", self.merge_request_path(pull)))
            .await?
            .approved_by;
        // Older servers give the time of an approval only in a system note.
        let notes = if approvals.iter().any(|entry| entry.approved_at.is_none()) {
            self.notes(Topic::Pull(pull)).await?
        } else {
            Vec::new()
        };
        let time_from_note = |user: &User| {
            notes
                .iter()
                .rfind(|note| {
                    note.system
                        && note.author.username == user.username
                        && note.body == "approved this merge request"
                })
                .map(|note| note.created_at)
        };
        let review = |entry: &Entry, stance, time: Option<Timestamp>| Review {
            user: entry.user.name(),
            stance,
            time: time.unwrap_or(Timestamp::UNIX_EPOCH),
            official: false,
        };
        let mut reviews: Vec<Review> = approvals
            .iter()
            .map(|entry| {
                review(
                    entry,
                    Stance::Approve,
                    entry.approved_at.or_else(|| time_from_note(&entry.user)),
                )
            })
            .collect();
        let reviewers: Vec<Entry> =
            self.api.list(&format!("{}/reviewers", self.merge_request_path(pull)), None).await?;
        let objecting =
            reviewers.iter().filter(|entry| entry.state.as_deref() == Some("requested_changes"));
        reviews.extend(objecting.map(|entry| review(entry, Stance::RequestChanges, None)));
        Ok(reviews)
    }

    async fn can_write(&self, user: &str) -> Result<bool> {
        let members: Vec<Value> = self
            .api
            .list(&format!("{}/members/all?query={}", self.project, http::encode(user)), None)
            .await?;
        let is_user = |member: &&Value| {
            member["username"].as_str().is_some_and(|name| name.eq_ignore_ascii_case(user))
        };
        Ok(members
            .iter()
            .filter(is_user)
            .any(|member| member["access_level"].as_u64() >= Some(DEVELOPER)))
    }

    async fn set_status(&self, commit: &CommitId, status: &CommitStatus<'_>) -> Result<()> {
        let state = match status.state {
            CheckState::Pending => "pending",
            CheckState::Success => "success",
            CheckState::Failure => "failed",
        };
        let description: String = status.description.chars().take(250).collect();
        let mut body = json!({
            "state": state,
            "name": status.context,
            "description": description,
            "target_url": self.host.run_url(),
        });
        // Without `pipeline_id`, GitLab would create a second pipeline for the status.
        if self.host.env.get("CI_COMMIT_SHA") == Some(commit) {
            body["pipeline_id"] =
                json!(self.host.env.get("CI_PIPELINE_ID").and_then(|id| id.parse::<u64>().ok()));
        }
        let path = format!("{}/statuses/{}", self.project, http::encode(commit));
        let reply = self.api.exchange(Method::POST, &path, &Body::Json(body), Repeat::Safe).await?;
        // GitLab answers 400 "Cannot transition" if the status is already pending.
        if reply.status == 400 && status.state == CheckState::Pending {
            return Ok(());
        }
        self.api.parse::<Value>(&Method::POST, &path, &reply).map(drop)
    }

    async fn has_ended(&self, run: &str) -> Result<bool> {
        let job: Option<Value> =
            self.api.find(&format!("{}/jobs/{}", self.project, http::encode(run))).await?;
        Ok(job.is_some_and(|job| {
            matches!(job["status"].as_str(), Some("success" | "failed" | "canceled"))
        }))
    }

    async fn missing_rights(&self, _: bool) -> Result<Vec<Problem>> {
        // Older servers lack this endpoint. The token's scope is then not checked.
        let token: Option<Value> = self.api.find("/personal_access_tokens/self").await?;
        let lacks_scope = token.is_some_and(|token| {
            token["scopes"].as_array().is_some_and(|scopes| !scopes.contains(&json!("api")))
        });
        let lacks_role = !self.can_write(&self.me().await?).await?;
        let missing = [(lacks_scope, "the scope `api`"), (lacks_role, "the role Developer")]
            .into_iter()
            .filter(|(lacks, _)| *lacks);
        Ok(missing
            .map(|(_, what)| Problem::new(format!("the token lacks {what}"), TOKEN_ADVICE))
            .collect())
    }

    /// Asks the API for the job's user. GITLAB_USER_LOGIN cannot be trusted, because whoever starts
    /// a pipeline can overwrite it.
    async fn starter(&self) -> Result<String> {
        #[derive(Deserialize)]
        struct Job {
            name: String,
            user: User,
            pipeline: Value,
        }
        let job: Job = api_with(&self.host, ("JOB-TOKEN", self.host.env.of_ci("CI_JOB_TOKEN")?))?
            .get("/job")
            .await?;
        // A retried job keeps the variables of whoever ran it first, including the plan id.
        // Clicking "retry" must not count as another user's approval of that plan.
        let tries: Vec<Value> = self
            .api
            .list(
                &format!(
                    "{}/pipelines/{}/jobs?include_retried=true",
                    self.project, job.pipeline["id"]
                ),
                None,
            )
            .await?;
        if tries.iter().any(|other| {
            other["name"] == job.name && other["user"]["username"] != job.user.username
        }) {
            return Err(Error::new(
                "someone else ran this job before, and a retry keeps their variables",
                "comment `/countersign approve PLAN_ID` on the merge request, or start a new \
                 pipeline",
            ));
        }
        Ok(job.user.name())
    }
}
