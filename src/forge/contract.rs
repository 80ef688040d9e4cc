//! What Countersign asks of a forge, and the values that it gets back.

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
    pub updated_at: Timestamp,
}

/// What comments stand on. GitLab numbers the two kinds apart.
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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stance {
    Approve,
    RequestChanges,
    Dismissed,
}

/// A review that takes a side. Plain comments and drafts are left out.
#[derive(Clone, Debug)]
pub struct Review {
    pub user: String,
    pub stance: Stance,
    pub time: Timestamp,
    /// The forge vouches that the reviewer had write access. Used where the token may not ask.
    pub official: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CheckState {
    Pending,
    Success,
    Failure,
}

pub struct CommitStatus<'a> {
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
        matches!(self, Self::Pull(_)).then(|| self.number())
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
    /// Oldest first.
    async fn comments(&self, topic: Topic) -> Result<Vec<Comment>>;
    /// Sent once: after a doubtful failure the comment may exist.
    async fn post(&self, topic: Topic, body: &str) -> Result<Comment>;
    async fn edit(&self, topic: Topic, comment: u64, body: &str) -> Result<Comment>;

    /// One that is gone already is no error.
    async fn delete(&self, topic: Topic, comment: u64) -> Result<()>;

    /// Pull requests are not among them.
    async fn open_issues(&self) -> Result<Vec<Issue>>;

    /// Sent once, like a comment.
    async fn open_issue(&self, title: &str, body: &str) -> Result<()>;

    async fn edit_issue(&self, number: u64, body: &str, close: bool) -> Result<()>;
    /// Oldest first.
    async fn reviews(&self, pull: u64) -> Result<Vec<Review>>;
    async fn can_write(&self, user: &str) -> Result<bool>;
    async fn set_status(&self, commit: &CommitId, status: &CommitStatus<'_>) -> Result<()>;
    /// Whether the run that [`Host::run`] named is over.
    async fn has_ended(&self, run: &str) -> Result<bool>;
    /// Who started this run by hand, by the forge's own word.
    async fn starter(&self) -> Result<String>;

    /// What the token lacks, as far as the forge tells without a write. A job that applies sets no status.
    async fn missing_rights(&self, applies: bool) -> Result<Vec<Problem>>;
}
