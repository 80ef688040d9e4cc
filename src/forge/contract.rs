//! The [`Forge`] trait, which lists the calls that Countersign makes to a forge, and the types that
//! those calls take and return.

use async_trait::async_trait;
use jiff::Timestamp;

use crate::base::error::{Problem, Result};
use crate::model::ids::CommitId;

#[derive(Clone, Debug)]
pub struct Comment {
    pub id: u64,
    pub author: String,
    pub body: String,
    pub created_at: Timestamp,
    /// It may move without an edit, as after a reaction. [`Forge::last_edit`] knows better.
    pub updated_at: Timestamp,
    /// The comment's id in the forge's GraphQL API, if it has one.
    pub global_id: Option<String>,
}

/// The last edit of a comment's text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LastEdit {
    Never,
    /// `user` is empty for an account that was deleted.
    By {
        user: String,
        at: Timestamp,
    },
    /// The forge does not say.
    Unknown,
}

/// What the project relies on in the forge's settings.
pub struct Setup<'a> {
    /// `None` if the state is not in a branch of this repository.
    pub state_branch: Option<&'a str>,
    /// The committer of the state's commits, as `Name <address>`.
    pub committer: &'a str,
    /// The CI environments that have the state key.
    pub environments: &'a [String],
}

/// The settings on the forge that do not fit a [`Setup`].
#[derive(Default)]
pub struct Misfits {
    /// Each of these makes an apply fail.
    pub blocking: Vec<Problem>,
    /// Each of these exposes the state key, or may make an apply fail.
    pub doubtful: Vec<Problem>,
}

/// The pull request or issue that a comment belongs to. The number alone is not enough, because
/// GitLab numbers merge requests and issues separately.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    Pull(u64),
    Issue(u64),
}

#[derive(Clone, Debug)]
pub struct Issue {
    pub number: u64,
    pub author: String,
    pub body: String,
}

#[derive(Clone, Debug)]
pub struct PullRequest {
    pub number: u64,
    pub author: String,
    pub merged_at: Option<Timestamp>,
    /// The pull request's latest commit, if the forge names it.
    pub head: Option<CommitId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stance {
    Approve,
    RequestChanges,
    Dismissed,
}

/// A review that approves, requests changes or was dismissed. Drafts and reviews that only comment
/// are left out.
#[derive(Clone, Debug)]
pub struct Review {
    pub user: String,
    pub stance: Stance,
    pub time: Timestamp,
    /// Whether the forge marks the review as coming from a user with write access. Used when the
    /// token is not allowed to look up that user's permissions.
    pub official: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CheckState {
    Pending,
    Success,
    Failure,
}

pub struct CommitStatus<'a> {
    /// The name of the status, such as `countersign/approval`.
    pub context: &'a str,
    pub state: CheckState,
    pub description: &'a str,
}

impl Topic {
    pub fn number(self) -> u64 {
        let (Self::Pull(number) | Self::Issue(number)) = self;
        number
    }

    pub fn pull(self) -> Option<u64> {
        match self {
            Self::Pull(number) => Some(number),
            Self::Issue(_) => None,
        }
    }
}

#[async_trait(?Send)]
pub trait Forge {
    /// The most bytes that a comment may have.
    fn comment_limit(&self) -> usize;
    /// The user that the token acts as.
    async fn me(&self) -> Result<String>;
    async fn default_branch(&self) -> Result<String>;
    async fn pull_request(&self, number: u64) -> Result<PullRequest>;
    /// The pull request whose merge into `branch` ended in `commit`.
    async fn merged_by(&self, commit: &CommitId, branch: &str) -> Result<Option<PullRequest>>;
    /// The comments on `topic`, oldest first.
    async fn comments(&self, topic: Topic) -> Result<Vec<Comment>>;
    /// Posts a comment. The request is not retried after a timeout or a server error, because the
    /// comment may have been created all the same.
    async fn post(&self, topic: Topic, body: &str) -> Result<Comment>;
    async fn edit(&self, topic: Topic, comment: u64, body: &str) -> Result<Comment>;

    async fn last_edit(&self, comment: &Comment) -> Result<LastEdit>;

    /// Deletes a comment. Succeeds if the comment is already deleted.
    async fn delete(&self, topic: Topic, comment: u64) -> Result<()>;

    /// The open issues, without pull requests. On GitLab, only those that the token's user opened.
    async fn open_issues(&self) -> Result<Vec<Issue>>;

    /// Opens an issue. Like [`Forge::post`], it is not retried after a timeout or a server error.
    /// If the forge does not accept `assignee`, the issue has none. Returns its number.
    async fn open_issue(&self, title: &str, body: &str, assignee: Option<&str>) -> Result<u64>;

    async fn edit_issue(&self, number: u64, body: &str, close: bool) -> Result<()>;
    /// The pull request's reviews, oldest first.
    async fn reviews(&self, pull: u64) -> Result<Vec<Review>>;
    async fn can_write(&self, user: &str) -> Result<bool>;
    async fn set_status(&self, commit: &CommitId, status: &CommitStatus<'_>) -> Result<()>;
    /// Whether a CI run has ended. `run` comes from [`Host::run`](super::Host::run).
    async fn has_ended(&self, run: &str) -> Result<bool>;
    /// The user who started this run by hand, from a source that this user cannot overwrite.
    async fn starter(&self) -> Result<String>;

    /// The permissions that the token lacks, as far as they can be checked without changing
    /// anything. `applies` is true for an apply job, which needs no permission to set a commit
    /// status.
    async fn missing_rights(&self, applies: bool) -> Result<Vec<Problem>>;

    /// Compares `setup` with the forge's settings, as far as the token may read them.
    async fn misfits(&self, setup: &Setup<'_>) -> Result<Misfits>;

    /// The cron expressions of the default branch's schedules. `None` if the CI files have them.
    async fn schedules(&self) -> Result<Option<Vec<String>>> {
        Ok(None)
    }

    /// The address of this run's page, where the job's variables are not enough to tell it.
    async fn run_url(&self) -> Option<String> {
        None
    }
}
