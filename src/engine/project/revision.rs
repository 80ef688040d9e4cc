//! Names the version of a project's files that a run applies, so that one environment can tell
//! whether another has applied the very same.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde_json::json;

use super::folder::Project;
use crate::base::error::Result;
use crate::base::{digest, files};
use crate::git::checkout;
use crate::input::{config_file, manifest};
use crate::workspace;

/// Separates the commit from the digest of the files that differ from it.
const EDITS: char = '+';

impl Project {
    /// The commit. If files that any environment reads differ from it, or there is no commit, a digest
    /// of those files follows.
    pub async fn revision(&self) -> Result<String> {
        let (mut read, mut modules) = (BTreeSet::new(), BTreeSet::new());
        for config in &*self.configs {
            let manifests = manifest::load(&self.root, config).0;
            let included = manifests.included.keys().map(String::as_str);
            let own = manifests
                .declaring_files()
                .into_iter()
                .chain(included)
                .chain(config_file::FILE_NAMES);
            read.extend(
                own.filter(|file| self.root.join(file).exists())
                    .filter_map(|file| files::normalize(&self.path_in_repo().join(file))),
            );
            modules.extend(workspace::files_of(&manifests, &self.checkout, &config.tofu.binary));
        }
        let differing: BTreeSet<String> =
            match self.repo.as_ref().filter(|repo| repo.head.is_some()) {
                None => &read | &modules,
                // A module's untracked files do not count: each job may build its own.
                Some(repo) => {
                    let tracked = BTreeSet::from_iter(checkout::tracked(repo).await?);
                    let is_tracked = |file: &&String| {
                        Path::new(file)
                            .ancestors()
                            .any(|path| path.to_str().is_some_and(|path| tracked.contains(path)))
                    };
                    let counts = |file: &String| {
                        read.contains(file)
                            || modules.contains(file)
                            || !self.boundary.join(file).exists()
                            || manifest::discover::is_yaml(file.as_ref())
                    };
                    let edited = checkout::uncommitted(repo).await?;
                    // Git names only the folder of a submodule that has edits.
                    let folders = Vec::from_iter(
                        edited.iter().filter(|path| self.boundary.join(path).is_dir()),
                    );
                    let in_submodules = read.iter().chain(&modules).filter(|file| {
                        folders.iter().any(|folder| Path::new(file).starts_with(folder))
                    });
                    let untracked = read.iter().filter(|file| !is_tracked(file));
                    untracked
                        .chain(in_submodules)
                        .chain(edited.iter().filter(|file| counts(file)))
                        .cloned()
                        .collect()
                }
            };
        let commit = self.commit().cloned().unwrap_or_default();
        if differing.is_empty() {
            return Ok(commit.to_string());
        }
        let contents =
            |file: &String| std::fs::read(self.boundary.join(file)).ok().map(digest::sha256);
        let digests: BTreeMap<_, _> = differing.iter().map(|file| (file, contents(file))).collect();
        Ok(format!("{commit}{EDITS}{}", digest::of_json(&json!(digests))))
    }
}

pub fn has_edits(revision: &str) -> bool {
    revision.contains(EDITS)
}

/// A revision as messages name it.
pub fn describe(revision: &str) -> String {
    match revision.split_once(EDITS) {
        None => format!("commit {}", digest::short(revision)),
        Some(("", _)) => "the files as they are now".into(),
        Some((commit, _)) => {
            format!("commit {} and this checkout's uncommitted edits", digest::short(commit))
        }
    }
}
