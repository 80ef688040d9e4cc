//! Finds out whether a commit comes before or after HEAD. A shallow clone lacks the history for
//! that, so the missing commits are fetched from the remote.

use super::repo::{Remote, Repo};
use super::scratch::Scratch;
use crate::base::error::{Error, Result};
use crate::model::ids::CommitId;

pub struct Ancestry<'a> {
    pub repo: &'a Repo,
    /// Used only to fetch history that the clone lacks.
    pub remote: Option<&'a Remote>,
}

impl Ancestry<'_> {
    /// Whether `commit` is HEAD or one of its ancestors.
    pub async fn head_contains(&self, commit: &CommitId) -> Result<bool> {
        if self.repo.head.as_ref() == Some(commit) || self.is_ancestor(commit, "HEAD").await? {
            return Ok(true);
        }
        let Some(remote) = self.remote_if_shallow().await? else { return Ok(false) };
        let oldest = self.repo.git(&["rev-list", "--max-parents=0", "HEAD"]).await?.text();
        let history = self.history(remote, &oldest.lines().collect::<Vec<_>>(), &[]).await?;
        Ok(history.iter().any(|found| found == commit))
    }

    /// Whether `commit` is `tip`, a commit on the remote, or one of its ancestors.
    pub async fn remote_contains(&self, tip: &CommitId, commit: &CommitId) -> Result<bool> {
        let Some(remote) = self.remote else { return Ok(false) };
        Ok(self.history(remote, &[tip], &[]).await?.contains(commit))
    }

    /// Whether HEAD is a strict ancestor of `commit`. False if neither the clone nor the remote has
    /// `commit`.
    pub async fn head_precedes(&self, commit: &CommitId) -> Result<bool> {
        let Some(head) = self.repo.head.as_deref() else { return Ok(false) };
        if self.head_contains(commit).await? {
            return Ok(false);
        }
        if self.is_ancestor(head, commit).await? {
            return Ok(true);
        }
        let Some(remote) = self.remote else { return Ok(false) };
        // Fetch every branch instead of `commit`, which the remote may not have. A failed fetch can
        // then only mean an outage.
        let scratch = Scratch::new(self.repo, remote)?;
        scratch.fetch(&["--filter=tree:0", "origin", "+refs/heads/*:refs/heads/*"]).await?;
        let history = scratch.try_git(&["rev-list", "--end-of-options", commit], &[]).await?.text();
        Ok(history.lines().any(|found| found == head))
    }

    /// HEAD and its first parents, newest first. The list stops before `since`, and has at most
    /// `limit` commits.
    pub async fn first_parents(
        &self,
        since: Option<&CommitId>,
        limit: usize,
    ) -> Result<Vec<CommitId>> {
        let count = format!("--max-count={limit}");
        let local = self.repo.git(&["rev-list", "--first-parent", &count, "HEAD"]).await?.text();
        let mut commits: Vec<CommitId> = local.lines().map(CommitId::new).collect();
        if !commits.iter().any(|commit| Some(commit) == since)
            && let Some(remote) = self.remote_if_shallow().await?
            && let Some(oldest) = commits.pop()
        {
            commits.extend(self.history(remote, &[&oldest], &["--first-parent", &count]).await?);
        }
        Ok(commits.into_iter().take_while(|commit| Some(commit) != since).take(limit).collect())
    }

    async fn is_ancestor(&self, older: &str, newer: &str) -> Result<bool> {
        Ok(self
            .repo
            .git(&["merge-base", "--is-ancestor", "--end-of-options", older, newer])
            .await?
            .is_ok())
    }

    /// `None` if the clone has its full history. A shallow clone without a remote is an error.
    async fn remote_if_shallow(&self) -> Result<Option<&Remote>> {
        if self.repo.git(&["rev-parse", "--is-shallow-repository"]).await?.text() != "true" {
            return Ok(None);
        }
        let no_remote = || {
            Error::new(
                "this clone is shallow and has no remote to ask about its history",
                "run `git fetch --unshallow`",
            )
        };
        self.remote.map(Some).ok_or_else(no_remote)
    }

    /// The commits reachable from `tips`, fetched without their files where the server allows it.
    async fn history(
        &self,
        remote: &Remote,
        tips: &[&str],
        options: &[&str],
    ) -> Result<Vec<CommitId>> {
        let scratch = Scratch::new(self.repo, remote)?;
        scratch.fetch(&[&["--filter=tree:0", "origin"], tips].concat()).await?;
        let listing = scratch.git(&[&["rev-list"], options, tips].concat(), &[]).await?.text();
        Ok(listing.lines().map(CommitId::new).collect())
    }
}
