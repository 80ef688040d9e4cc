//! Finds the files that a CI job's earlier steps have written, and that a plan depends on.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;

use crate::base::error::{Error, Result};
use crate::base::files;
use crate::base::text::first_few;
use crate::git::{Repo, checkout};
use crate::input::config::Config;
use crate::input::manifest::{self, discover};
use crate::workspace;
use crate::workspace::module::checkout::Folders;

/// Fails if the checkout has manifests or module files that are not as in the commit. A merge with
/// the branch `target` would lose them, and only the job's steps could write them as they are after
/// that merge.
pub async fn refuse(
    repo: &Repo,
    folders: Folders<'_>,
    config: &Config,
    target: &str,
) -> Result<()> {
    let folder = folders.root.strip_prefix(&repo.top).unwrap_or(Path::new(""));
    let manifests = manifest::load(folders.root, config).0;
    let mut used: Vec<String> = manifests
        .declaring_files()
        .into_iter()
        .chain(manifests.included.keys().map(String::as_str))
        .filter_map(|file| files::normalize(&folder.join(file)))
        .collect();
    used.extend(workspace::files_of(&manifests, folders.checkout, &config.tofu.binary));
    let tracked: HashSet<String> = checkout::tracked(repo).await?.into_iter().collect();
    // Git tracks a file in a submodule, or behind a link, through one of its folders.
    let is_tracked = |file: &str| {
        Path::new(file)
            .ancestors()
            .any(|path| path.to_str().is_some_and(|path| tracked.contains(path)))
    };
    let is_read = |file: &String| {
        let is_own_yaml = |own: &Path| {
            discover::is_yaml(own) && !discover::is_excluded(folders.root, config, own)
        };
        used.contains(file) || Path::new(file).strip_prefix(folder).is_ok_and(is_own_yaml)
    };
    let edited = checkout::edited(repo).await?.into_iter().filter(is_read);
    let written: BTreeSet<String> =
        used.iter().filter(|file| !is_tracked(file)).cloned().chain(edited).collect();
    if written.is_empty() {
        return Ok(());
    }
    Err(Error::new(
        format!(
            "this job has written {}, and the checkout lacks the latest commits of `{target}`, so \
             this plan could differ from the one after the merge",
            first_few(written, 5)
        ),
        format!("merge or rebase onto `{target}` and push again"),
    ))
}
