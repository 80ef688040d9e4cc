//! A run's access to the state: the locks that it owns, and the edits that it has not saved yet.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::contents::{Contents, Edits, Part};
use super::encoding::Bytes;
use super::format::head::Audit;
use super::format::record::Lock;
use super::keys::StateKey;
use super::recovery::{self, SentVersions};
use super::reserve::DiskReserve;
use super::writer::Writer;
use crate::base::error::{Error, ErrorKind, Problem, Result};
use crate::base::progress::{Cancel, LAST_SAVE};
use crate::model::ids::UnitId;

pub struct Session<'a> {
    writer: &'a Writer<'a>,
    audit: Audit,
    lock: Lock,
    /// The units that this run has locked.
    pub units: BTreeSet<UnitId>,
    /// The units that this run wanted and another run has locked.
    pub refused: BTreeMap<UnitId, Lock>,
    unsaved: RefCell<Edits>,
    /// The error of a failed save. Once it is set, no new step may start.
    failure: RefCell<Option<Error>>,
    sent_versions: RefCell<SentVersions>,
    reserve: Option<DiskReserve>,
    cancel: Cancel,
    project_dir: PathBuf,
}

impl<'a> Session<'a> {
    /// Locks each unit in `wanted` that no other run has locked, and saves the `intents` of those
    /// units in the same write. `planned` is the state that the plan was made from. If one of those
    /// units has changed since, this fails because the plan is outdated.
    pub async fn begin(
        writer: &'a Writer<'a>,
        planned: &Contents,
        wanted: &BTreeSet<UnitId>,
        intents: &Edits,
        lock: Lock,
        audit: Audit,
        project_dir: &Path,
    ) -> Result<Self> {
        let reserve = if wanted.is_empty() { None } else { Some(DiskReserve::for_state(planned)?) };

        let lock_units = |contents: &mut Contents| {
            let mut refused = BTreeMap::new();
            for unit in wanted {
                match contents.status(unit)?.lock {
                    Some(other) if other.id != lock.id => {
                        refused.insert(unit.clone(), other);
                    }
                    Some(_) => {}
                    None if !contents.agrees_on(planned, unit) => {
                        let message =
                            format!("another run changed `{unit}` while this one was planning");
                        return Err(Error::new(message, "run again").of_kind(ErrorKind::Outdated));
                    }
                    None => {
                        contents.edit_status(unit, |status| status.lock = Some(lock.clone()))?;
                    }
                }
            }
            for ((unit, part), bytes) in intents {
                if wanted.contains(unit) && !refused.contains_key(unit) {
                    contents.set(unit, *part, bytes.clone());
                }
            }
            Ok(refused)
        };
        let refused = writer.commit(&audit.named("lock"), lock_units).await?;
        let units = wanted.iter().filter(|unit| !refused.contains_key(*unit)).cloned().collect();
        Ok(Self {
            writer,
            audit,
            lock,
            units,
            refused,
            unsaved: RefCell::default(),
            failure: RefCell::default(),
            sent_versions: RefCell::new(SentVersions::from(writer.state())),
            reserve,
            cancel: Cancel::default(),
            project_dir: project_dir.to_owned(),
        })
    }

    /// Lets `cancel` interrupt this session's saves.
    pub fn cancelled_by(self, cancel: &Cancel) -> Self {
        Self { cancel: cancel.clone(), ..self }
    }

    pub fn key(&self) -> &StateKey {
        &self.writer.key
    }

    pub fn has_failed(&self) -> bool {
        self.failure.borrow().is_some()
    }

    /// Queues a file for the next save. `None` deletes the file.
    pub fn stage(&self, unit: &UnitId, part: Part, bytes: Option<Bytes>) {
        self.unsaved.borrow_mut().insert((unit.to_owned(), part), bytes);
    }

    /// Returns once everything staged so far is in the store. Concurrent callers share one write.
    pub async fn save(&self) -> Result<()> {
        if let Some(failure) = self.failure.borrow().clone() {
            return Err(failure);
        }
        let audit = self.audit.named("save");
        let saved = self.cancel.within_grace(self.commit(&audit, |_| Ok(()))).await;
        let saved = saved.unwrap_or_else(|| Err(interrupted()));
        saved.inspect_err(|error| *self.failure.borrow_mut() = Some(error.clone()))
    }

    /// Saves the staged edits, releases the locks and runs `conclusion`, all in one write. If that
    /// write fails, the unsaved edits go to a recovery file.
    pub async fn end<T>(
        mut self,
        audit: &Audit,
        conclusion: impl Fn(&mut Contents) -> Result<T>,
    ) -> Result<T> {
        // Free the reserved disk space for the last save.
        self.reserve = None;
        let release = |contents: &mut Contents| {
            for unit in &self.units {
                contents.edit_status(unit, |status| {
                    status.lock.take_if(|lock| lock.id == self.lock.id);
                })?;
            }
            conclusion(contents)
        };
        // After a signal the CI runner may kill this process at any time, so write the recovery
        // file without waiting for the save to fail.
        let mut early_file = None;
        let give_up = async {
            self.cancel.requested().await;
            early_file = self.write_recovery_file().ok().flatten();
            self.cancel.after(LAST_SAVE).await;
        };
        let saved = tokio::select! {
            biased;
            () = give_up => Err(interrupted()),
            saved = self.commit(audit, release) => saved,
        };
        let mut error = match saved {
            Ok(result) => {
                // A recovery file that stays behind is harmless: recovering it changes nothing.
                let _ = early_file.map(std::fs::remove_file);
                return Ok(result);
            }
            Err(error) => error,
        };
        let next_step = match self.write_recovery_file() {
            Ok(None) => format!(
                "no result is lost; if the lock stays, free it with `countersign state unlock {}`",
                self.lock.id
            ),
            Ok(Some(path)) => format!(
                "this run's results are in {0}; keep it, fix the cause, and run `countersign \
                 state recover {0}`",
                path.display()
            ),
            Err(second) => format!(
                "the recovery file could not be written either ({second}); the next apply redoes \
                 what can be repeated"
            ),
        };
        error.problems.push(Problem::new("the state was not saved", next_step));
        Err(error.of_kind(ErrorKind::Failed))
    }

    /// Returns the file's path, or `None` if there are no unsaved edits.
    fn write_recovery_file(&self) -> Result<Option<PathBuf>> {
        let unsaved = self.unsaved.borrow();
        let sent_versions = self.sent_versions.borrow();
        if unsaved.is_empty() {
            return Ok(None);
        }
        recovery::write(&self.project_dir, &sent_versions, self.key(), &self.lock.id, &unsaved)
            .map(Some)
    }

    /// Saves the staged edits together with `extra_edit`. Fails if this run has lost one of its
    /// locks.
    async fn commit<T>(
        &self,
        audit: &Audit,
        extra_edit: impl Fn(&mut Contents) -> Result<T>,
    ) -> Result<T> {
        let edit = |contents: &mut Contents| {
            let unsaved = self.unsaved.borrow();
            for unit in self.units.iter().chain(unsaved.keys().map(|(unit, _)| unit)) {
                if contents.status(unit)?.lock.is_none_or(|lock| lock.id != self.lock.id) {
                    return Err(Error::new(
                        format!("this run's lock on `{unit}` was broken, so it may not write"),
                        "see `countersign state log` for who broke it",
                    ));
                }
            }
            for ((unit, part), bytes) in unsaved.iter() {
                contents.set(unit, *part, bytes.clone());
            }
            self.sent_versions.borrow_mut().add(&unsaved);
            Ok((unsaved.clone(), extra_edit(contents)?))
        };
        let (written, result) = self.writer.commit(audit, edit).await?;
        self.unsaved.borrow_mut().retain(|key, bytes| written.get(key) != Some(bytes));
        Ok(result)
    }
}

fn interrupted() -> Error {
    Error::new("the run was interrupted while it waited for the state's store", "run it again")
}
