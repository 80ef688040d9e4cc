//! Stores the state as a zip file in the CI's artifact storage. There is no compare-and-swap, so
//! the CI's concurrency group must allow only one writer. A commit status records the latest
//! serial, to detect that an older file has replaced a newer one.

use std::cell::RefCell;
use std::io::{Cursor, Read, Write};

use async_trait::async_trait;

use super::contract::{HEAD_FILE, Saved, Snapshot, Store};
use crate::base::error::{Context, Error, Result};
use crate::state::encoding::Bytes;
use crate::state::format::head::Head;

const HISTORY_FILE: &str = "history.json";
const MAX_UNPACKED: u64 = 1 << 30;
/// GitHub allows 1,000 statuses for each commit and context, so a new, numbered context starts
/// after this many serials.
const SERIALS_PER_CONTEXT: u64 = 500;

/// The forge operations that this store needs.
#[async_trait(?Send)]
pub trait ArtifactService {
    fn describe(&self) -> String;
    /// The newest artifact called `name` from a trusted run. An expired artifact is an error.
    async fn download(&self, name: &str) -> Result<Option<Vec<u8>>>;
    async fn upload(&self, name: &str, zip: Vec<u8>) -> Result<()>;
    /// The context and description of each status on `commit`.
    async fn marks(&self, commit: &str) -> Result<Vec<(String, String)>>;
    /// Posts a status on `commit`.
    async fn mark(&self, commit: &str, context: &str, description: &str) -> Result<()>;
}

/// This store's versions have the form `COMMIT:SERIAL`. `COMMIT` is the commit at which the state
/// was created. The statuses with the serials are posted on that commit.
pub struct ArtifactStore {
    artifacts: Box<dyn ArtifactService>,
    project: String,
    commit: String,
    /// Every `head.json`, newest first. The zip file has this list as `history.json`.
    history: RefCell<Vec<String>>,
}

/// The `COMMIT` part of a version.
fn status_commit(version: Option<&str>) -> &str {
    version.and_then(|version| version.split(':').next()).unwrap_or_default()
}

impl ArtifactStore {
    /// `commit` is the commit that is checked out.
    pub fn new(artifacts: Box<dyn ArtifactService>, project: &str, commit: &str) -> Self {
        Self {
            artifacts,
            project: project.to_owned(),
            commit: commit.to_owned(),
            history: RefCell::default(),
        }
    }

    fn name(&self) -> String {
        format!("countersign-state-{}", self.project)
    }

    fn context(&self) -> String {
        format!("countersign/{}/state/", self.project)
    }

    /// The highest serial that a status on `commit` records for `lineage`, or 0 if there is none.
    async fn marked_serial(&self, commit: &str, lineage: &str) -> Result<u64> {
        let marks = self.artifacts.marks(commit).await?;
        let ours = marks.iter().filter(|(context, _)| context.starts_with(&self.context()));
        let serials = ours
            .filter_map(|(_, text)| text.strip_prefix(&format!("{lineage} serial "))?.parse().ok());
        Ok(serials.max().unwrap_or(0))
    }
}

#[async_trait(?Send)]
impl Store for ArtifactStore {
    fn describe(&self) -> String {
        format!("{} `{}`", self.artifacts.describe(), self.name())
    }

    async fn load(&self) -> Result<Snapshot> {
        let Some(zip) = self.artifacts.download(&self.name()).await? else {
            return Ok(Snapshot {
                version: Some(format!("{}:0", self.commit)),
                ..Snapshot::default()
            });
        };
        let damaged = format!("{} is damaged", self.describe());
        let mut snapshot = unzip(&zip)
            .context(&damaged, "delete it only if an intact copy with the same serial exists")?;
        let history = snapshot.files.remove(HISTORY_FILE).unwrap_or_default();
        self.history.replace(serde_json::from_slice(&history).context(&damaged, "")?);
        let head = Head::parse(snapshot.files.get(HEAD_FILE).map_or(&[], |bytes| bytes))?;
        snapshot.version = Some(format!("{}:{}", status_commit(head.base.as_deref()), head.serial));
        Ok(snapshot)
    }

    async fn save(&self, next: &Snapshot, head: &Head) -> Result<Saved> {
        let commit = status_commit(next.version.as_deref());
        if self.marked_serial(commit, &head.lineage).await? >= head.serial {
            return Ok(Saved::Conflict);
        }
        let mut history = self.history.borrow().clone();
        history.splice(
            0..0,
            next.files.get(HEAD_FILE).map(|bytes| String::from_utf8_lossy(bytes).into_owned()),
        );
        self.artifacts
            .upload(&self.name(), zip(next, &history).context("cannot pack the state", "")?)
            .await?;
        self.history.replace(history);
        let context = format!("{}{}", self.context(), head.serial / SERIALS_PER_CONTEXT);
        // The state is already stored, so only a missing permission is an error here. If an outage
        // loses this status, the next save posts a newer one.
        match self
            .artifacts
            .mark(commit, &context, &format!("{} serial {}", head.lineage, head.serial))
            .await
        {
            Err(error) if error.kind == crate::base::error::ErrorKind::Forbidden => Err(error),
            _ => Ok(Saved::As(format!("{commit}:{}", head.serial))),
        }
    }

    async fn history(&self) -> Result<Vec<(String, Bytes)>> {
        self.load().await?;
        Ok(self
            .history
            .borrow()
            .iter()
            .map(|head| (String::new(), head.as_bytes().into()))
            .collect())
    }

    /// Always empty: of earlier writes, this store keeps only the heads.
    async fn load_earlier(&self, _: &str) -> Result<Snapshot> {
        Ok(Snapshot::default())
    }

    async fn check_latest(&self, head: &Head) -> Result<()> {
        let marked = self.marked_serial(status_commit(head.base.as_deref()), &head.lineage).await?;
        if marked <= head.serial {
            return Ok(());
        }
        Err(Error::new(
            format!(
                "{} is older than the last one saved: it has serial {}, and serial {marked} was \
                 written",
                self.describe(),
                head.serial
            ),
            "the newer one was deleted, with its run or by a rerun of it; docs/state.md says how \
             to go on from the older one",
        ))
    }
}

fn zip(snapshot: &Snapshot, history: &[String]) -> zip::result::ZipResult<Vec<u8>> {
    let mut writer = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let options = zip::write::SimpleFileOptions::default();
    for (path, bytes) in &snapshot.files {
        writer.start_file(path, options)?;
        writer.write_all(bytes)?;
    }
    writer.start_file(HISTORY_FILE, options)?;
    writer.write_all(serde_json::Value::from(history).to_string().as_bytes())?;
    Ok(writer.finish()?.into_inner())
}

fn unzip(bytes: &[u8]) -> zip::result::ZipResult<Snapshot> {
    let mut archive = zip::ZipArchive::new(Cursor::new(bytes))?;
    let mut snapshot = Snapshot::default();
    let mut room = MAX_UNPACKED;
    for index in 0..archive.len() {
        let file = archive.by_index(index)?;
        if !file.is_file() {
            continue;
        }
        let Some(name) = file.enclosed_name().and_then(|path| crate::base::files::normalize(&path))
        else {
            continue;
        };
        let mut bytes = Vec::new();
        room -= file.take(room).read_to_end(&mut bytes)? as u64;
        snapshot.files.insert(name, bytes.into());
    }
    Ok(snapshot)
}
