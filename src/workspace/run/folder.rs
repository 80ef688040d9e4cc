//! The folder that `tofu` runs in. It holds secrets in plain text, so it is removed after the run.

use std::path::{Path, PathBuf};

use crate::base::error::{Context, Result};
use crate::base::{digest, files};
use crate::workspace::tofu::watchdog::Sweeper;

/// A folder that is removed with its plain-text secrets when the run ends.
pub struct Folder {
    pub(super) path: PathBuf,
    _sweeper: Option<Sweeper>,
    _lock: Option<std::fs::File>,
}

impl Folder {
    /// The same path in every run, because `path.cwd` and `abspath()` end up in resources.
    pub(super) fn claim(home: &Path, name: &str) -> Result<Self> {
        let runs = files::private_dir(home)?.join("run");
        let lock_path = runs.join(format!(".{name}.lock"));
        files::create_parent(&lock_path)?;
        let lock = Some(std::fs::File::create(&lock_path).on_file(&lock_path)?)
            .filter(|file| file.try_lock().is_ok());
        let path = if lock.is_some() {
            runs.join(name)
        } else {
            runs.join(format!("{name}-{}", digest::random_id()?))
        };
        if path.exists() {
            std::fs::remove_dir_all(&path).on_file(&path)?;
        }
        files::create_private_dir(&path)?;
        Ok(Self { _sweeper: Sweeper::of(&path, lock.as_ref()), path, _lock: lock })
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        // The next run clears what is left.
        let _ = std::fs::remove_dir_all(&self.path);
    }
}
