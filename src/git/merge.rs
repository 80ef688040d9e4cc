//! Merges a pull request with the current tip of its target branch, in a temporary folder. Some CI
//! systems check out the pull request's head, and the others a merge that may be hours old.

use std::collections::HashSet;
use std::path::Path;

use tempfile::TempDir;

use super::checkout;
use super::repo::{Remote, Repo};
use super::scratch::Scratch;
use crate::base::error::{Context, Error, Result};
use crate::base::files;
use crate::model::ids::CommitId;

pub struct Merged {
    /// The tip of the target branch.
    pub target: CommitId,
    /// The merged files. `None` if they are those of the checkout.
    pub dir: Option<TempDir>,
}

/// `None` before the repository's first commit. `pull_head` is the pull request's latest commit.
pub async fn with_target(
    repo: &Repo,
    remote: &Remote,
    target: &str,
    pull_head: &CommitId,
) -> Result<Option<Merged>> {
    let Some(checked_out) = repo.head.as_deref() else { return Ok(None) };
    let scratch = Scratch::new(repo, remote)?;
    // If the checkout is the forge's own merge, start again from the pull request's head: that merge
    // may be with another branch, if the target was changed since.
    let commit = repo.git(&["cat-file", "commit", checked_out]).await?.text();
    let parents: Vec<&str> = commit
        .lines()
        .take_while(|line| !line.is_empty())
        .filter_map(|line| line.strip_prefix("parent "))
        .collect();
    let head = match parents[..] {
        [base, head] if head == pull_head.as_str() => {
            if scratch.tip_of(&format!("refs/heads/{target}")).await? == Some(Some(base.to_owned()))
            {
                return Ok(Some(Merged { target: CommitId::new(base), dir: None }));
            }
            head
        }
        _ => checked_out,
    };

    let target_spec = format!("+refs/heads/{target}:refs/heads/target");
    scratch.fetch(&["--depth=100", "origin", &target_spec]).await?;
    // Fetch HEAD from the checkout, because a fork's head may not be on the remote.
    let head_spec = format!("+{head}:refs/heads/head");
    let own_spec =
        format!("+{checked_out}:refs/heads/{}", if head == checked_out { "head" } else { "own" });
    scratch.fetch(&["--update-shallow", &repo.top.to_string_lossy(), &own_spec]).await?;

    // Fetch more history until there is a merge base. Git takes the second depth as unlimited.
    for depth in ["--depth=100", "--depth=2147483647"] {
        if !scratch.try_git(&["merge-base", "target", "head"], &[]).await?.is_ok() {
            scratch.fetch(&[depth, "origin", &target_spec, &head_spec]).await?;
        }
    }
    let tree = merged_tree(&scratch, target).await?;
    let tip = CommitId::new(scratch.git(&["rev-parse", "target"], &[]).await?.text());
    let changed = scratch
        .git(&["diff-tree", "-r", "-z", "--name-only", checked_out, &tree], &[])
        .await?
        .text();
    if changed.is_empty() {
        return Ok(Some(Merged { target: tip, dir: None }));
    }
    let dir = files::temp_dir()?;
    let work_tree = format!("--work-tree={}", dir.path().display());
    scratch.git(&[&work_tree, "read-tree", "--reset", "-u", &tree], &[]).await?;

    // Only the checkout has the contents of submodules, and of files that Git LFS or another filter
    // stores in another form.
    let changed: HashSet<&str> = changed.split('\0').collect();
    for path in checkout::submodules(repo).await?.into_iter().chain(checkout::filtered(repo).await?)
    {
        if !changed.contains(path.as_str()) {
            copy(&repo.top, dir.path(), &path)?;
        }
    }
    Ok(Some(Merged { target: tip, dir: Some(dir) }))
}

/// Merges the branches `target` and `head` of `scratch`. `name` is the target's real name.
async fn merged_tree(scratch: &Scratch, name: &str) -> Result<String> {
    let merged = scratch
        .try_git(
            &["merge-tree", "--write-tree", "--name-only", "--no-messages", "target", "head"],
            &[],
        )
        .await?;
    let listing = merged.text();
    let mut lines = listing.lines();
    let tree = lines.next().unwrap_or_default();
    if merged.is_ok() {
        return Ok(tree.to_owned());
    }
    let conflicts: Vec<&str> = lines.collect();
    let why = if conflicts.is_empty() {
        merged.stderr
    } else {
        format!("it conflicts in {}", conflicts.join(", "))
    };
    Err(Error::new(
        format!("this branch cannot be merged with `{name}`: {why}"),
        format!("merge or rebase onto `{name}` and push again"),
    ))
}

/// Copies the file or folder `path` from one work tree to another.
fn copy(from: &Path, to: &Path, path: &str) -> Result<()> {
    let mut walker = files::walker(&from.join(path));
    walker.standard_filters(false).filter_entry(|entry| entry.file_name() != ".git");
    for entry in walker
        .build()
        .flatten()
        .filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file()))
    {
        let copy = to.join(entry.path().strip_prefix(from).unwrap_or(Path::new(path)));
        files::create_parent(&copy)?;
        std::fs::copy(entry.path(), &copy).on_file(entry.path())?;
    }
    Ok(())
}
