//! The [`Forge`] for Gitea and Forgejo.

use async_trait::async_trait;
use jiff::Timestamp;
use serde::Deserialize;

use super::api::{Api, Plain};
use super::contract::{
    Comment, CommitStatus, Forge, Issue, LastEdit, Misfits, PullRequest, Review, Setup, Stance,
    Topic,
};
use super::github_like::{GitHubLike, User, WirePull, login};
use super::host::Host;
use crate::base::error::{Problem, Result};
use crate::base::http;
use crate::model::ids::CommitId;

const TOKEN_ADVICE: &str = "set GITEA_TOKEN to an access token with the scopes \
                            `write:repository`, `write:issue` and `read:user`, of a user with \
                            write access; to check who may give a command, that user must \
                            administer the repository";

pub struct Gitea(GitHubLike);

pub(super) fn api_with(host: &Host, token: Option<&str>) -> Result<Api> {
    let (root, client) = host.api()?;
    let header = token.map(|token| ("Authorization", format!("token {token}")));
    let transport = Box::new(Plain { client, root, header });
    Ok(Api { forge: "Gitea", transport, page_size: "limit=50", token_advice: TOKEN_ADVICE })
}

impl Gitea {
    pub fn new(host: &Host) -> Result<Self> {
        GitHubLike::new(host, api_with(host, host.token()?)?).map(Self)
    }
}

#[async_trait(?Send)]
impl Forge for Gitea {
    /// Gitea documents no limit, but its pages get slow well before a comment has this size.
    fn comment_limit(&self) -> usize {
        250_000
    }

    async fn me(&self) -> Result<String> {
        Ok(login(self.0.api.get("/user").await?))
    }

    async fn default_branch(&self) -> Result<String> {
        self.0.default_branch().await
    }

    async fn pull_request(&self, number: u64) -> Result<PullRequest> {
        self.0.pull_request(number).await
    }

    async fn merged_by(&self, commit: &CommitId, branch: &str) -> Result<Option<PullRequest>> {
        let found: Option<WirePull> = self
            .0
            .api
            .find(&format!("{}/commits/{}/pull", self.0.repo, http::encode(commit)))
            .await?;
        Ok(found.filter(|pull| pull.merged_as(commit, branch)).map(Into::into))
    }

    async fn comments(&self, topic: Topic) -> Result<Vec<Comment>> {
        self.0.comments(topic.number()).await
    }

    async fn post(&self, topic: Topic, body: &str) -> Result<Comment> {
        self.0.post(topic.number(), body).await
    }

    async fn edit(&self, _: Topic, comment: u64, body: &str) -> Result<Comment> {
        self.0.edit(comment, body).await
    }

    /// Gitea's API has no history of a comment.
    async fn last_edit(&self, _: &Comment) -> Result<LastEdit> {
        Ok(LastEdit::Unknown)
    }

    async fn delete(&self, _: Topic, comment: u64) -> Result<()> {
        self.0.delete(comment).await
    }

    async fn open_issues(&self) -> Result<Vec<Issue>> {
        self.0.open_issues().await
    }

    async fn open_issue(&self, title: &str, body: &str, assignee: Option<&str>) -> Result<u64> {
        self.0.open_issue(title, body, assignee).await
    }

    async fn edit_issue(&self, number: u64, body: &str, close: bool) -> Result<()> {
        self.0.edit_issue(number, body, close).await
    }

    async fn reviews(&self, pull: u64) -> Result<Vec<Review>> {
        #[derive(Deserialize)]
        struct Wire {
            user: Option<User>,
            state: String,
            submitted_at: Option<Timestamp>,
            dismissed: bool,
            official: bool,
        }
        let review = |wire: Wire| {
            let stance = match wire.state.as_str() {
                // Gitea leaves the `state` of a dismissed review unchanged.
                "APPROVED" | "REQUEST_CHANGES" if wire.dismissed => Stance::Dismissed,
                "APPROVED" => Stance::Approve,
                "REQUEST_CHANGES" => Stance::RequestChanges,
                _ => return None,
            };
            Some(Review {
                user: login(Some(wire.user?)),
                stance,
                time: wire.submitted_at?,
                official: wire.official,
            })
        };
        let mut reviews: Vec<Review> = self
            .0
            .api
            .list(&format!("{}/pulls/{pull}/reviews", self.0.repo), None)
            .await?
            .into_iter()
            .filter_map(review)
            .collect();
        // Dismissed reviews sort first, because the time alone can mislead: a new review dismisses
        // its author's earlier ones, but carries the time when its draft was begun.
        reviews.sort_by_key(|review| (review.stance != Stance::Dismissed, review.time));
        Ok(reviews)
    }

    /// Fails as `Forbidden` unless the token's user is an administrator of the repository.
    async fn can_write(&self, user: &str) -> Result<bool> {
        self.0.can_write(user).await
    }

    async fn set_status(&self, commit: &CommitId, status: &CommitStatus<'_>) -> Result<()> {
        self.0.set_status(commit, status).await
    }

    async fn has_ended(&self, run: &str) -> Result<bool> {
        self.0.has_ended(run).await
    }

    async fn missing_rights(&self, _: bool) -> Result<Vec<Problem>> {
        let rights = &self.0.api.get::<serde_json::Value>(&self.0.repo).await?["permissions"];
        let needs = [
            ("push", "has no write access"),
            ("admin", "does not administer the repository, so commands in comments are refused"),
        ];
        let missing = needs.into_iter().find(|(right, _)| rights[right] != true);
        Ok(missing
            .map(|(_, why)| Problem::new(format!("the token's user {why}"), TOKEN_ADVICE))
            .into_iter()
            .collect())
    }

    /// Gitea has no environments, and tells a branch's protection to anyone who can read it.
    async fn misfits(&self, setup: &Setup<'_>) -> Result<Misfits> {
        let mut misfits = Misfits::default();
        let Some(branch) = setup.state_branch else { return Ok(misfits) };
        let found: Option<serde_json::Value> =
            self.0.api.find(&format!("{}/branches/{}", self.0.repo, http::encode(branch))).await?;
        if found.is_some_and(|found| found["protected"] == true && found["user_can_push"] == false)
        {
            misfits.blocking.push(Problem::new(
                format!(
                    "the protection of the branch `{branch}` does not let the token's user push"
                ),
                "enable pushes in the branch's rule, and allow that user",
            ));
        }
        Ok(misfits)
    }

    /// Some versions address a run's page by its number, and others by its id.
    async fn run_url(&self) -> Option<String> {
        let run = self.0.run(&self.0.host.run_id()).await.ok()??;
        run["html_url"].as_str().map(str::to_owned)
    }

    async fn starter(&self) -> Result<String> {
        self.0.starter()
    }
}
