//! Merges HEAD with its target branch in a temporary folder, for CI systems that check out a pull
//! request's head instead of the merge result.

use tempfile::TempDir;

use super::repo::{Remote, Repo};
use super::scratch::Scratch;
use crate::base::error::{Error, Result};
use crate::base::files;

/// A folder with the merged files, or `None` if HEAD already contains all of `target`.
pub async fn with_target(repo: &Repo, remote: &Remote, target: &str) -> Result<Option<TempDir>> {
    let Some(head) = repo.head.as_deref() else { return Ok(None) };
    let scratch = Scratch::new(repo, remote)?;
    let target_spec = format!("+refs/heads/{target}:refs/heads/target");
    scratch.fetch(&["--depth=100", "origin", &target_spec]).await?;
    // Fetch HEAD from the checkout, because a fork's head may not be on the remote.
    let head_spec = format!("+{head}:refs/heads/head");
    scratch.fetch(&["--update-shallow", &repo.top.to_string_lossy(), &head_spec]).await?;

    // Fetch more history until there is a merge base. Git takes the second depth as unlimited.
    let mut base = scratch.try_git(&["merge-base", "target", "head"], &[]).await?;
    for depth in ["--depth=100", "--depth=2147483647"] {
        if !base.is_ok() {
            scratch.fetch(&[depth, "origin", &target_spec, &head_spec]).await?;
            base = scratch.try_git(&["merge-base", "target", "head"], &[]).await?;
        }
    }
    if base.text() == scratch.git(&["rev-parse", "target"], &[]).await?.text() {
        return Ok(None);
    }

    let merged = scratch
        .try_git(
            &["merge-tree", "--write-tree", "--name-only", "--no-messages", "target", "head"],
            &[],
        )
        .await?;
    let listing = merged.text();
    let mut lines = listing.lines();
    let tree = lines.next().unwrap_or_default();
    if !merged.is_ok() {
        let conflicts: Vec<&str> = lines.collect();
        let why = if conflicts.is_empty() {
            merged.stderr.clone()
        } else {
            format!("it conflicts in {}", conflicts.join(", "))
        };
        return Err(Error::new(
            format!("this branch cannot be merged with `{target}`: {why}"),
            format!("merge or rebase onto `{target}` and push again"),
        ));
    }
    let dir = files::temp_dir()?;
    let work_tree = format!("--work-tree={}", dir.path().display());
    scratch.git(&[&work_tree, "read-tree", "--reset", "-u", tree], &[]).await?;
    Ok(Some(dir))
}
