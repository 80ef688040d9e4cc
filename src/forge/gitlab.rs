//! The [`Forge`] for GitLab, hosted or self-managed.

use std::collections::BTreeMap;

use ::http::Method;
use async_trait::async_trait;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::api::{Api, Body, Plain};
use super::contract::{
    CheckState, Comment, CommitStatus, Forge, Issue, LastEdit, Misfits, PullRequest, Review, Setup,
    Stance, Topic,
};
use super::gitlab_settings;
use super::host::Host;
use crate::base::error::{Error, ErrorKind, Problem, Result};
use crate::base::http;
use crate::base::retry::{self, Repeat, Try, retry};
use crate::model::ids::CommitId;

const TOKEN_ADVICE: &str = "create a project access token with the scope `api` and the role \
                            Developer (Settings > Access tokens), and add it as the masked CI/CD \
                            variable GITLAB_TOKEN; the job token cannot write notes or read \
                            approvals";
/// GitLab's `access_level` for the role Developer, which counts as write access.
const DEVELOPER: u64 = 30;
/// The texts of the system notes that record a review.
const APPROVED: &str = "approved this merge request";
const REQUESTED_CHANGES: &str = "requested changes";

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
            global_id: Some(format!("gid://gitlab/Note/{}", note.id)),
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
            head: request.sha.filter(|sha| sha.contains(|digit| digit != '0')).map(CommitId::new),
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

    /// A client for the folder above the REST API's root, which has `/graphql`.
    fn graphql(&self) -> Result<Api> {
        let (mut root, client) = self.host.api()?;
        root.set_path(root.clone().path().trim_end_matches('/').trim_end_matches("/v4"));
        let header = self.host.token()?.map(|token| ("Authorization", format!("Bearer {token}")));
        Ok(Api { transport: Box::new(Plain { client, root, header }), ..self.api })
    }

    /// Whether `commit` has a status named `context`.
    async fn has_status(&self, commit: &CommitId, context: &str) -> Result<bool> {
        let path = format!(
            "{}/repository/commits/{}/statuses?name={}",
            self.project,
            http::encode(commit),
            http::encode(context)
        );
        let statuses: Vec<Value> = self.api.find(&path).await?.unwrap_or_default();
        Ok(statuses.iter().any(|status| status["name"] == context))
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
        // Without a merge commit, GitLab may have rebased the request or its squashed commit, as it
        // does in a merge train. No field has the commit then, and only this lookup links the two.
        let rank = |request: &MergeRequest| match &request.merge_commit_sha {
            _ if request.state != "merged" || request.target_branch != branch => None,
            Some(merge) => (merge == commit.as_str()).then_some(0),
            None => Some(u8::from(
                request
                    .squash_commit_sha
                    .as_ref()
                    .or(request.sha.as_ref())
                    .is_none_or(|end| end != commit.as_str()),
            )),
        };
        let ranked = requests.into_iter().filter_map(|request| Some((rank(&request)?, request)));
        Ok(ranked.min_by_key(|(rank, _)| *rank).map(|(_, request)| request.into()))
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

    /// `lastEditedAt` falls back to `updated_at`, so only `lastEditedBy` shows whether there was an edit.
    async fn last_edit(&self, comment: &Comment) -> Result<LastEdit> {
        const QUERY: &str = "query($id:NoteID!){note(id:$id){lastEditedAt lastEditedBy{username}}}";
        let request = Body::Json(json!({"query": QUERY, "variables": {"id": comment.global_id}}));
        let reply =
            self.graphql()?.exchange(Method::POST, "/graphql", &request, Repeat::Safe).await?;
        let note =
            &serde_json::from_slice::<Value>(&reply.body).unwrap_or_default()["data"]["note"];
        Ok(
            match (
                note.get("lastEditedBy").map(Option::<User>::deserialize),
                Timestamp::deserialize(&note["lastEditedAt"]),
            ) {
                (Some(Ok(None)), _) => LastEdit::Never,
                (Some(Ok(Some(user))), Ok(at)) => LastEdit::By { user: user.name(), at },
                _ => LastEdit::Unknown,
            },
        )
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

    async fn open_issue(&self, title: &str, body: &str, assignee: Option<&str>) -> Result<u64> {
        #[derive(Deserialize)]
        struct Wire {
            iid: u64,
        }
        let mut issue = json!({"title": title, "description": body});
        if let Some(user) = assignee
            && let Ok(found) =
                self.api.get::<Value>(&format!("/users?username={}", http::encode(user))).await
            && let Some(id) = found[0]["id"].as_u64()
        {
            issue["assignee_ids"] = json!([id]);
        }
        Ok(self
            .api
            .write::<Wire>(Method::POST, &format!("{}/issues", self.project), issue, Repeat::Never)
            .await?
            .iid)
    }

    async fn schedules(&self) -> Result<Option<Vec<String>>> {
        #[derive(Deserialize)]
        struct Wire {
            cron: String,
            r#ref: String,
        }
        let branch = self.default_branch().await?;
        let all: Vec<Wire> = self
            .api
            .list(&format!("{}/pipeline_schedules?scope=active", self.project), None)
            .await?;
        let own =
            all.into_iter().filter(|wire| wire.r#ref.trim_start_matches("refs/heads/") == branch);
        Ok(Some(own.map(|wire| wire.cron).collect()))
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
        let mut notes = self.notes(Topic::Pull(pull)).await?;
        notes.retain(|note| note.system);
        // Older servers give the time of an approval only in a system note.
        let time_from_note = |user: &User| {
            notes
                .iter()
                .rfind(|note| note.author.username == user.username && note.body == APPROVED)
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
        // The author can clear a reviewer's state, by asking for the review again or by removing the
        // reviewer. The system notes keep a request for changes until that reviewer approves.
        let stances =
            notes.iter().filter(|note| [APPROVED, REQUESTED_CHANGES].contains(&note.body.as_str()));
        let latest: BTreeMap<String, &Note> =
            stances.map(|note| (note.author.name(), note)).collect();
        let objections = latest.into_iter().filter(|(_, note)| note.body == REQUESTED_CHANGES);
        reviews.extend(objections.map(|(user, note)| Review {
            user,
            stance: Stance::RequestChanges,
            time: note.created_at,
            official: false,
        }));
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

    /// A status is a job of the pipeline, and a pending one keeps the pipeline running, so that
    /// auto-merge waits for good. Unless the user asks for that, a pending status only takes back an
    /// earlier one.
    async fn set_status(&self, commit: &CommitId, status: &CommitStatus<'_>) -> Result<()> {
        let env = &self.host.env;
        let state = match status.state {
            CheckState::Pending if env.get("COUNTERSIGN_PENDING_STATUS") == Some("true") => {
                "pending"
            }
            CheckState::Pending if self.has_status(commit, status.context).await? => "skipped",
            CheckState::Pending => return Ok(()),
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
        // Without `pipeline_id`, GitLab may create a second pipeline for the status. It does not take
        // the id of a child pipeline.
        if env.get("CI_COMMIT_SHA") == Some(commit)
            && env.get("CI_PIPELINE_SOURCE") != Some("parent_pipeline")
            && let Some(id) = env.get("CI_PIPELINE_ID").and_then(|id| id.parse::<u64>().ok())
        {
            body["pipeline_id"] = id.into();
        }
        let (path, body) =
            (format!("{}/statuses/{}", self.project, http::encode(commit)), Body::Json(body));
        let post = async || {
            let reply = self.api.exchange(Method::POST, &path, &body, Repeat::Safe).await?;
            match reply.status {
                // Another update of the commit's statuses is in progress.
                409 => Ok(Try::Again(self.api.refusal(&Method::POST, &path, &reply))),
                // The status has that state already.
                400 if reply.message().contains("Cannot transition") => Ok(Try::Done(())),
                _ => self.api.parse::<Value>(&Method::POST, &path, &reply).map(|_| Try::Done(())),
            }
        };
        retry(retry::tries(8), post).await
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

    async fn misfits(&self, setup: &Setup<'_>) -> Result<Misfits> {
        let with_most_rights = Self::with_token(&self.host, self.host.state_token()?)?;
        gitlab_settings::misfits(&with_most_rights.api, &self.project, setup).await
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
