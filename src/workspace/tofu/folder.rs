//! The folder that `tofu` runs in. It contains secrets in plain text, so it is deleted after the
//! run.

use std::path::{Path, PathBuf};

use crate::base::error::{Context, Result};
use crate::base::watchdog::Sweeper;
use crate::base::{digest, files};

const RUNS: &str = "run";
const TOP: &str = "module";

/// A working folder that is deleted when this value is dropped, or when the process is killed.
pub struct Folder {
    pub path: PathBuf,
    _sweeper: Option<Sweeper>,
    _lock: Option<std::fs::File>,
}

impl Folder {
    /// Creates an empty folder for the Workspace `name`. The path is the same in every run, because
    /// `path.cwd` and `abspath()` end up in resources. Only if that path cannot be locked, as when
    /// another run is using it, does the name get a random suffix.
    pub fn claim(home: &Path, name: &str) -> Result<Self> {
        let runs = runs_in(home)?;
        let lock_path = runs.join(format!(".{name}.lock"));
        files::create_parent(&lock_path)?;
        let lock_file = std::fs::File::create(&lock_path).on_file(&lock_path)?;
        let lock = lock_file.try_lock().is_ok().then_some(lock_file);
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

    /// Creates an empty folder with a name of its own.
    pub fn temporary(home: &Path) -> Result<Self> {
        let path = runs_in(home)?.join(format!(".{}", digest::random_id()?));
        files::create_private_dir(&path)?;
        Ok(Self { _sweeper: Sweeper::of(&path, None), path, _lock: None })
    }

    /// Where the copy of the module's files starts.
    pub fn top(&self) -> PathBuf {
        self.path.join(TOP)
    }
}

fn runs_in(home: &Path) -> Result<PathBuf> {
    Ok(files::private_dir(home)?.join(RUNS))
}

/// [`Folder::top`] of the Workspace `name`, when no other run is in the way.
pub fn usual_top(home: &Path, name: &str) -> PathBuf {
    home.join(files::PRIVATE_DIR).join(RUNS).join(name).join(TOP)
}

impl Drop for Folder {
    fn drop(&mut self) {
        // Ignore errors: the next run deletes what is left.
        let _ = std::fs::remove_dir_all(&self.path);
    }
}
