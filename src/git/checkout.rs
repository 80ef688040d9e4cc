//! Compares the files of a checkout with those that Git tracks.

use tempfile::TempDir;

use super::command::{in_dir, run};
use super::repo::Repo;
use crate::base::error::{Error, Result};
use crate::base::files;

/// The paths that `git ls-files` prints with `options`, from the repository's root.
async fn listed(repo: &Repo, options: &[&str]) -> Result<Vec<String>> {
    let output = repo.git(&[&["ls-files", "-z"], options].concat()).await?;
    if !output.is_ok() {
        return Err(Error::new(
            format!("git cannot list this repository's files: {}", output.stderr),
            "fix what Git reports",
        ));
    }
    let text = String::from_utf8_lossy(&output.stdout);
    Ok(text.split('\0').filter(|path| !path.is_empty()).map(str::to_owned).collect())
}

pub async fn tracked(repo: &Repo) -> Result<Vec<String>> {
    listed(repo, &["--cached"]).await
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
