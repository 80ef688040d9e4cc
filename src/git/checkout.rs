//! Compares the files of a checkout with those that Git tracks.

use std::collections::HashSet;
use std::path::Path;

use tempfile::TempDir;

use super::command::{in_dir, run};
use super::repo::Repo;
use crate::base::error::{Context, Error, Result};
use crate::base::files;

/// The paths that `git ls-files` prints with `options`, from the repository's root.
async fn listed(repo: &Repo, options: &[&str]) -> Result<Vec<String>> {
    let output = repo.git(&[&["ls-files", "-z"], options].concat()).await?;
    if output.is_ok() {
        Ok(paths_in(&output.stdout).collect())
    } else {
        Err(cannot_list(&output.stderr))
    }
}

fn cannot_list(stderr: &str) -> Error {
    Error::new(
        format!("git cannot list this repository's files: {}", stderr.trim()),
        "fix what Git reports",
    )
}

fn paths_in(stdout: &[u8]) -> impl Iterator<Item = String> {
    let paths = stdout.split(|byte| *byte == 0).filter(|path| !path.is_empty());
    paths.map(|path| String::from_utf8_lossy(path).into_owned())
}

pub async fn tracked(repo: &Repo) -> Result<Vec<String>> {
    listed(repo, &["--cached"]).await
}

/// The tracked files below `folder`, by their paths from there, with those of submodules. This
/// blocks, because manifests are checked without waiting for anything else.
pub fn tracked_below(repo: &Repo, folder: &Path) -> Result<HashSet<String>> {
    let listing = blocking(&repo.top.join(folder), &["ls-files", "-z", "--recurse-submodules"])?;
    Ok(paths_in(&listing).collect())
}

/// All tracked files, with those of submodules, and those among them that a sparse checkout leaves out.
/// This blocks, as [`tracked_below`] does.
pub fn tracked_and_left_out(repo: &Repo) -> Result<(Vec<String>, HashSet<String>)> {
    let tagged = Vec::from_iter(paths_in(&blocking(
        &repo.top,
        &["ls-files", "-z", "-t", "--recurse-submodules"],
    )?));
    let paths = tagged.iter().filter_map(|line| Some(line.split_once(' ')?.1.to_owned()));
    let left_out = tagged.iter().filter_map(|line| line.strip_prefix("S ")).map(str::to_owned);
    Ok((paths.collect(), left_out.collect()))
}

/// The files that have CRLF line endings in the work tree only because of this machine's
/// `core.autocrlf`. This blocks.
pub fn converted(repo: &Repo) -> HashSet<String> {
    let setting = blocking(&repo.top, &["config", "--type=bool-or-str", "core.autocrlf"]);
    if !setting.is_ok_and(|value| value.starts_with(b"true")) {
        return HashSet::new();
    }
    let listing = blocking(&repo.top, &["ls-files", "-z", "--eol"]).unwrap_or_default();
    let path_if_converted = |line: String| {
        let (endings, path) = line.split_once('\t')?;
        let is_converted = endings.split_whitespace().take(2).eq(["i/lf", "w/crlf"]);
        (is_converted && !endings.contains("eol=crlf")).then(|| path.to_owned())
    };
    paths_in(&listing).filter_map(path_if_converted).collect()
}

fn blocking(dir: &Path, args: &[&str]) -> Result<Vec<u8>> {
    let output = in_dir(dir, args)
        .into_std()
        .output()
        .context("cannot start git", "install Git 2.38 or newer and put it on PATH")?;
    if !output.status.success() {
        return Err(cannot_list(&String::from_utf8_lossy(&output.stderr)));
    }
    Ok(output.stdout)
}

/// The tracked files that differ from the last commit, be the difference staged or not.
pub async fn uncommitted(repo: &Repo) -> Result<Vec<String>> {
    let output = repo
        .git(&["diff", "--name-only", "--no-renames", "--no-relative", "-z", "HEAD", "--"])
        .await?;
    if output.is_ok() {
        Ok(paths_in(&output.stdout).collect())
    } else {
        Err(cannot_list(&output.stderr))
    }
}

/// The tracked files that a sparse checkout leaves out.
pub async fn left_out(repo: &Repo) -> Result<Vec<String>> {
    let tagged = listed(repo, &["-t"]).await?;
    Ok(tagged.iter().filter_map(|line| line.strip_prefix("S ")).map(str::to_owned).collect())
}

/// The tracked files that were edited or deleted in the checkout.
pub async fn edited(repo: &Repo) -> Result<Vec<String>> {
    listed(repo, &["--modified", "--deleted", "--deduplicate"]).await
}

/// The submodules' folders.
pub async fn submodules(repo: &Repo) -> Result<Vec<String>> {
    let entries = listed(repo, &["--stage"]).await?;
    let links = entries.iter().filter_map(|entry| entry.strip_prefix("160000 ")?.split_once('\t'));
    Ok(links.map(|(_, path)| path.to_owned()).collect())
}

/// The tracked files that pass through a filter, such as Git LFS, when they are checked out.
pub async fn filtered(repo: &Repo) -> Result<Vec<String>> {
    listed(repo, &["--cached", "--", ":(exclude,attr:!filter)"]).await
}

/// A temporary folder with the tracked version of each of `paths`.
pub async fn as_tracked(repo: &Repo, paths: &[&str]) -> Result<TempDir> {
    let dir = files::temp_dir()?;
    let prefix = format!("--prefix={}/", dir.path().display());
    let args = ["checkout-index", "--ignore-skip-worktree-bits", &prefix, "-z", "--stdin"];
    let input: String = paths.iter().flat_map(|path| [path, "\0"]).collect();
    let output = run(in_dir(&repo.top, &args), input.as_bytes()).await?;
    if !output.is_ok() {
        return Err(Error::new(
            format!("git cannot read the tracked manifests: {}", output.stderr),
            "check out the project's whole folder",
        ));
    }
    Ok(dir)
}
