//! The recovery file: a sealed file that keeps a run's results when they cannot be saved to the
//! store.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};

use super::contents::{Contents, Edits, Part};
use super::format::head::Audit;
use super::keys::StateKey;
use super::verified::State;
use super::writer::Writer;
use crate::base::error::{Context, Error, Result};
use crate::base::{digest, files};
use crate::model::ids::UnitId;

/// The folder in `.countersign/` that has the recovery files.
const FOLDER: &str = "recovery";
/// Starts each line of a recovery file in a log, after whatever the CI puts before it.
const LOG_PREFIX: &str = "countersign-recovery: ";
const BYTES_PER_LINE: usize = 1500;

#[derive(Serialize, Deserialize)]
struct Recovery {
    format_version: u64,
    lineage: String,
    lock: String,
    edits: Vec<Edit>,
}

#[derive(Serialize, Deserialize)]
struct Edit {
    unit: UnitId,
    part: Part,
    /// The SHA-256 of the state file just after the run took its lock. `None` if it did not exist.
    replaces: Option<String>,
    /// The SHA-256 of each version of that file that the run sent to the store afterwards.
    #[serde(default)]
    or_replaces: BTreeSet<Option<String>>,
    /// The new contents. `None` deletes the file.
    base64: Option<String>,
}

/// The versions of each file that a run started from or sent to the store. A recovery may overwrite
/// only these. The run cannot know which one the store has, because a save can succeed although its
/// response is lost.
pub(super) struct SentVersions {
    start: Rc<State>,
    sent: BTreeMap<(UnitId, Part), BTreeSet<Option<String>>>,
}

impl From<Rc<State>> for SentVersions {
    fn from(start: Rc<State>) -> Self {
        Self { start, sent: BTreeMap::new() }
    }
}

impl SentVersions {
    pub fn add(&mut self, edits: &Edits) {
        for (file, bytes) in edits {
            self.sent.entry(file.clone()).or_default().insert(bytes.as_ref().map(digest::sha256));
        }
    }
}

/// Writes `unsaved` to a recovery file, and returns the file's path.
pub(super) fn write(
    project_dir: &Path,
    sent_versions: &SentVersions,
    key: &StateKey,
    lock: &str,
    unsaved: &Edits,
) -> Result<PathBuf> {
    let edits = unsaved.iter().map(|((unit, part), bytes)| Edit {
        unit: unit.clone(),
        part: *part,
        replaces: sent_versions.start.contents.get(unit, *part).map(digest::sha256),
        or_replaces: sent_versions.sent.get(&(unit.clone(), *part)).cloned().unwrap_or_default(),
        base64: bytes.as_ref().map(|bytes| BASE64_STANDARD.encode(bytes)),
    });
    let recovery = Recovery {
        format_version: 1,
        lineage: sent_versions.start.head.lineage.clone(),
        lock: lock.to_owned(),
        edits: edits.collect(),
    };
    let sealed =
        key.seal(&serde_json::to_vec(&recovery).context("cannot encode the state", "")?, false)?;
    let create = |path: PathBuf| files::create_private(&path, &sealed).map(|()| path);
    files::private_dir(project_dir)
        .and_then(|dir| create(dir.join(name_for(lock))))
        // Fall back to the temporary folder, because the project's disk may be full.
        .or_else(|error| {
            create(std::env::temp_dir().join(format!("countersign-recovery-{lock}.age")))
                .map_err(|_| error)
        })
}

fn name_for(lock: &str) -> String {
    format!("{FOLDER}/{lock}.age")
}

/// Fails if the run that owns `lock` left a recovery file. Releasing that lock would leave the
/// run's results unrecorded.
pub fn refuse_if_waiting(project_dir: &Path, lock: &str) -> Result<()> {
    let path = project_dir.join(files::PRIVATE_DIR).join(name_for(lock));
    if !path.exists() {
        return Ok(());
    }
    Err(Error::new(
        format!("the run that has lock {lock} left results that are not in the state"),
        format!(
            "run `countersign state recover {}`; to give them up, move that file away",
            path.display()
        ),
    ))
}

/// The project's recovery files as lines for a job's log, where that may be their only copy. They are
/// sealed to the state key. Empty if there are none.
pub fn for_log(project_dir: &Path) -> String {
    let folder = project_dir.join(files::PRIVATE_DIR).join(FOLDER);
    let mut log = String::new();
    for file in std::fs::read_dir(folder).into_iter().flatten().flatten() {
        let Ok(sealed) = std::fs::read(file.path()) else { continue };
        log += "The sealed recovery file follows. If no artifact has it, save this log and give it to `countersign state recover`.\n";
        let name = file.file_name();
        for chunk in sealed.chunks(BYTES_PER_LINE) {
            log += &format!("{LOG_PREFIX}{} {}\n", name.display(), BASE64_STANDARD.encode(chunk));
        }
    }
    log
}

/// The sealed bytes in `file`: a recovery file, or a log that has the lines of [`for_log`]. Of
/// several recovery files in a log, the last one counts.
fn read_sealed(file: &Path) -> Result<Vec<u8>> {
    let Ok(log) = files::read_text(file, "") else { return std::fs::read(file).on_file(file) };
    let lines: Vec<(&str, &str)> = log
        .lines()
        .filter_map(|line| line.split_once(LOG_PREFIX)?.1.trim().split_once(' '))
        .collect();
    let last = lines.last().map(|(name, _)| name);
    let chunks = lines.iter().filter(|(name, _)| Some(name) == last);
    Ok(chunks.flat_map(|(_, chunk)| BASE64_STANDARD.decode(chunk).unwrap_or_default()).collect())
}

/// Saves the results in the recovery file at `path`, and releases the locks of its run. Fails if a
/// later run has written the same files or has locked their units.
pub async fn take_in(writer: &Writer<'_>, path: &Path, audit: &Audit) -> Result<()> {
    let plain = writer.key.open(&read_sealed(path)?).map_err(|_| {
        Error::new(
            format!("{} is damaged, or sealed with another key", path.display()),
            "fetch the file again, and use the state key that the failed run had",
        )
    })?;
    let recovery = serde_json::from_slice::<Recovery>(&plain)
        .ok()
        .filter(|found| found.format_version == 1 && found.lineage == writer.state().head.lineage);
    let recovery = recovery.ok_or_else(|| {
        Error::new(
            format!("{} is not a recovery file of this state", path.display()),
            "use the file that the failed run named",
        )
    })?;
    let edit = |contents: &mut Contents| {
        contents.break_lock(&recovery.lock)?;
        for edit in &recovery.edits {
            contents.refuse_if_locked([edit.unit.clone()])?;
            let bytes = edit
                .base64
                .as_ref()
                .map(|text| BASE64_STANDARD.decode(text))
                .transpose()
                .context("the recovery file is damaged", "")?;
            let current = contents.get(&edit.unit, edit.part).map(digest::sha256);
            if current != edit.replaces
                && !edit.or_replaces.contains(&current)
                && current != bytes.as_ref().map(digest::sha256)
            {
                return Err(Error::new(
                    format!("`{}` was written after this recovery file was made", edit.unit),
                    "taking it in would lose that run's results; `age --decrypt` with the state \
                     key shows what is in the file",
                ));
            }
            contents.set(&edit.unit, edit.part, bytes.map(Into::into));
        }
        Ok(())
    };
    writer.commit(&audit.named("recover"), edit).await
}
