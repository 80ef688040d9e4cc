//! Caches the result of `tofu init` for the other Workspaces of this run that have the same module,
//! providers and lock file.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::Path;
use std::rc::Rc;

use tempfile::TempDir;
use tokio::sync::OnceCell;

use super::watchdog::Sweeper;
use crate::base::error::Result;
use crate::base::files;

const DATA_DIR: &str = ".terraform";

type Kept = (TempDir, Option<Sweeper>);

#[derive(Default)]
pub struct InitCache(RefCell<HashMap<String, Rc<OnceCell<Option<Kept>>>>>);

impl InitCache {
    /// Runs `init` in `dir`, or copies the result of an earlier `init` with the same `key`. Returns
    /// whether it copied. The cached result is kept under `home`, so that providers can be
    /// hard-linked from it.
    pub async fn share(
        &self,
        key: String,
        home: &Path,
        dir: &Path,
        init: impl AsyncFn() -> Result<()>,
    ) -> Result<bool> {
        let cell = self.0.borrow_mut().entry(key).or_default().clone();
        let mut is_first = false;
        let first = async || {
            is_first = true;
            let keep = || {
                let kept = TempDir::with_prefix_in(".init-", home).ok()?;
                let sweeper = Sweeper::of(kept.path(), None);
                copy(dir, kept.path()).ok().map(|()| (kept, sweeper))
            };
            init().await.map(|()| keep())
        };
        let kept = cell.get_or_try_init(first).await?;
        if is_first {
            return Ok(false);
        }
        if kept.as_ref().is_some_and(|(kept, _)| copy(kept.path(), dir).is_ok()) {
            return Ok(true);
        }
        discard(dir);
        init().await.map(|()| false)
    }
}

/// Deletes `.terraform` in `dir`.
pub fn discard(dir: &Path) {
    // Ignore errors: `tofu init` reports any leftover that is in its way.
    let _ = std::fs::remove_dir_all(dir.join(DATA_DIR));
}

fn copy(from: &Path, to: &Path) -> std::io::Result<()> {
    if from.join(LOCK_FILE).exists() {
        std::fs::copy(from.join(LOCK_FILE), to.join(LOCK_FILE))?;
    }
    let providers = from.join(DATA_DIR).join("providers");
    for entry in files::walker(&from.join(DATA_DIR)).standard_filters(false).build() {
        let entry = entry.map_err(std::io::Error::other)?;
        let source = entry.path();
        let target = to.join(source.strip_prefix(from).map_err(std::io::Error::other)?);
        if entry.path_is_symlink() {
            link(&std::fs::read_link(source)?, &target)?;
        } else if source.is_dir() {
            std::fs::create_dir_all(target)?;
        } else if source.starts_with(&providers) {
            // Hard-link the providers, because they are large and nothing writes to them.
            std::fs::hard_link(source, target)?;
        } else {
            std::fs::copy(source, target)?;
        }
    }
    Ok(())
}

#[cfg(unix)]
use std::os::unix::fs::symlink as link;
#[cfg(windows)]
use std::os::windows::fs::symlink_dir as link;

pub const LOCK_FILE: &str = ".terraform.lock.hcl";
