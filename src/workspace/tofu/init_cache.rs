//! Caches the result of `tofu init` for the other Workspaces of this run that have the same module,
//! providers and lock file.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::Path;
use std::rc::Rc;

use tokio::sync::OnceCell;

use super::folder::Folder;
use crate::base::error::{Context, Result};
use crate::base::files;

const DATA_DIR: &str = ".terraform";

#[derive(Default)]
pub struct InitCache(RefCell<HashMap<String, Rc<OnceCell<Folder>>>>);

impl InitCache {
    /// Runs `init` in `dir`, or copies the result of an earlier `init` with the same `key`. The cached
    /// result is kept in the project's folder `home`, so that providers can be hard-linked from it.
    pub async fn share(
        &self,
        key: String,
        home: &Path,
        dir: &Path,
        init: impl AsyncFn() -> Result<()>,
    ) -> Result<()> {
        let cell = self.0.borrow_mut().entry(key).or_default().clone();
        let mut is_first = false;
        let first = async || {
            is_first = true;
            init().await?;
            let kept = Folder::temporary(home)?;
            copy(dir, &kept.path).map(|()| kept)
        };
        let kept = cell.get_or_try_init(first).await?;
        if is_first { Ok(()) } else { copy(&kept.path, dir) }
    }
}

/// Copies what `tofu init` has written in `from`. Downloaded modules are no part of that.
fn copy(from: &Path, to: &Path) -> Result<()> {
    let providers = from.join(DATA_DIR).join("providers");
    let modules = from.join(DATA_DIR).join("modules");
    let mut walker = files::walker(&from.join(DATA_DIR));
    walker.standard_filters(false).filter_entry(move |entry| {
        entry.path().parent() != Some(&modules) || entry.file_name() == "modules.json"
    });
    let lock_file = Some(from.join(LOCK_FILE)).filter(|path| path.exists());
    for source in
        walker.build().map(|entry| entry.map(ignore::DirEntry::into_path)).chain(lock_file.map(Ok))
    {
        let source = source.on_file(from)?;
        let target = to.join(source.strip_prefix(from).on_file(&source)?);
        if source.starts_with(&providers) && source.is_symlink() {
            files::link(&std::fs::read_link(&source).on_file(&source)?, &target)?;
        } else if source.is_file() {
            files::make_room_for(&target)?;
            if source.starts_with(&providers) {
                // Hard-link the providers, because they are large and nothing writes to them.
                std::fs::hard_link(&source, &target).on_file(&target)?;
            } else {
                std::fs::copy(&source, &target).on_file(&target)?;
            }
        }
    }
    Ok(())
}

pub const LOCK_FILE: &str = ".terraform.lock.hcl";
