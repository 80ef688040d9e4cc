//! Stores the state in `.countersign/state/PROJECT/`, with a numbered folder for each write.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};

use async_trait::async_trait;

use super::contract::{Files, HEAD_FILE, Saved, Snapshot, Store};
use crate::base::error::{Context, Result};
use crate::base::files;
use crate::state::encoding::Bytes;
use crate::state::format::head::Head;

/// How many of the latest writes keep all their files. Older writes keep only `head.json`.
const KEPT_WHOLE: u64 = 20;

pub struct LocalStore {
    project_dir: PathBuf,
    dir: PathBuf,
}

impl LocalStore {
    pub fn new(project_dir: &Path, project: &str) -> Self {
        Self {
            project_dir: project_dir.to_owned(),
            dir: project_dir.join(files::PRIVATE_DIR).join("state").join(project),
        }
    }

    fn folder(&self, number: u64) -> PathBuf {
        self.dir.join(format!("{number:08}"))
    }

    /// The numbers of the stored writes, newest first.
    fn numbers(&self) -> Result<Vec<u64>> {
        let entries = match std::fs::read_dir(&self.dir) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.on_file(&self.dir)?,
        };
        let mut numbers: Vec<u64> =
            entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect();
        numbers.sort_unstable_by(|a, b| b.cmp(a));
        Ok(numbers)
    }

    fn read(&self, number: u64) -> Result<Snapshot> {
        let folder = self.folder(number);
        let mut found = BTreeMap::new();
        for entry in files::walker(&folder).git_ignore(false).build() {
            let path = entry.on_file(&folder)?.into_path();
            if let Some(name) = path.strip_prefix(&folder).ok().and_then(files::normalize)
                && path.is_file()
            {
                found.insert(name, std::fs::read(&path).on_file(&path)?.into());
            }
        }
        Ok(Snapshot { files: found, version: Some(number.to_string()) })
    }

    /// Deletes every file of the write `number` except `head.json`.
    fn prune(&self, number: u64) {
        for entry in std::fs::read_dir(self.folder(number)).into_iter().flatten().flatten() {
            if entry.file_name() != HEAD_FILE {
                // Ignore errors: a file that stays only costs disk space.
                let _ = std::fs::remove_dir_all(entry.path())
                    .or_else(|_| std::fs::remove_file(entry.path()));
            }
        }
    }
}

#[async_trait(?Send)]
impl Store for LocalStore {
    fn describe(&self) -> String {
        format!("the folder {}/state", files::PRIVATE_DIR)
    }

    async fn load(&self) -> Result<Snapshot> {
        let Some(&number) = self.numbers()?.first() else { return Ok(Snapshot::default()) };
        self.read(number)
    }

    async fn save(&self, next: &Snapshot, _: &Head) -> Result<Saved> {
        let number =
            next.version.as_ref().and_then(|version| version.parse().ok()).unwrap_or(0_u64) + 1;
        files::private_dir(&self.project_dir)?;
        std::fs::create_dir_all(&self.dir).on_file(&self.dir)?;
        let staging = tempfile::tempdir_in(&self.dir).on_file(&self.dir)?;
        for (name, bytes) in &next.files {
            let path = staging.path().join(name);
            files::create_parent(&path)?;
            std::fs::File::create(&path)
                .and_then(|mut file| file.write_all(bytes).and_then(|()| file.sync_data()))
                .on_file(&path)?;
        }
        // The rename is the compare-and-swap: it fails if the target folder already has files.
        let folder = self.folder(number);
        match std::fs::rename(staging.path(), &folder) {
            Err(_) if folder.exists() => return Ok(Saved::Conflict),
            renamed => renamed.on_file(&folder)?,
        }
        // Not every system can sync a folder.
        let _ = std::fs::File::open(&self.dir).and_then(|dir| dir.sync_all());
        self.prune(number.saturating_sub(KEPT_WHOLE));
        Ok(Saved::As(number.to_string()))
    }

    async fn history(&self) -> Result<Vec<(String, Bytes)>> {
        let read = |number: u64| {
            let path = self.folder(number).join(HEAD_FILE);
            Ok((number.to_string(), std::fs::read(&path).on_file(&path)?.into()))
        };
        self.numbers()?.into_iter().map(read).collect()
    }

    async fn other_projects(
        &self,
        is_wanted: &dyn for<'p> Fn(&'p str) -> bool,
    ) -> Result<BTreeMap<String, Files>> {
        let mut projects = BTreeMap::new();
        let folders = self.dir.parent().into_iter().flat_map(std::fs::read_dir).flatten().flatten();
        for folder in folders.filter(|folder| folder.path() != self.dir && folder.path().is_dir()) {
            let name = folder.file_name().to_string_lossy().into_owned();
            let mut files = Self::new(&self.project_dir, &name).load().await?.files;
            files.retain(|path, _| is_wanted(path));
            projects.insert(name, files);
        }
        Ok(projects)
    }

    async fn load_earlier(&self, version: &str) -> Result<Snapshot> {
        let newest = self.numbers()?.first().copied().unwrap_or(0);
        match version.parse::<u64>() {
            Ok(number) if number + KEPT_WHOLE > newest => self.read(number),
            _ => Ok(Snapshot::default()),
        }
    }

    /// Checks nothing. Anyone who can write these folders can also read the key beside them, and so
    /// could sign any state.
    async fn check_latest(&self, _: &Head) -> Result<()> {
        Ok(())
    }
}
