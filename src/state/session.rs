//! A run's access to the state: the locks that it owns, and the edits that it has not saved yet.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::contents::{Contents, Edits, Part};
use super::encoding::Bytes;
use super::format::head::Audit;
use super::format::journal::LoggedChange;
use super::format::record::{Lock, UnitStatus};
use super::keys::StateKey;
use super::recovery::{self, SentVersions};
use super::reserve::DiskReserve;
use super::verified::State;
use super::writer::Writer;
use crate::base::error::{Error, ErrorKind, Problem, Result};
use crate::base::progress::{Cancel, LAST_SAVE};
use crate::model::ids::UnitId;

pub struct Session<'a> {
    writer: &'a Writer<'a>,
    audit: Audit,
    lock: Lock,
    /// The units that this run has locked at its start.
    pub units: BTreeSet<UnitId>,
    /// The units that this run wanted and another run has locked.
    pub refused: BTreeMap<UnitId, Lock>,
    unsaved: RefCell<Edits>,
    /// The units to unlock with the next save, each with the status that it is left with.
    releasing: RefCell<BTreeMap<UnitId, UnitStatus>>,
    /// The units that were unlocked before the run's end, each with the state as that write left it.
    released: RefCell<BTreeMap<UnitId, Rc<State>>>,
    /// The changes that no write's audit record has yet.
    unlogged: RefCell<Vec<LoggedChange>>,
    /// Makes this session's writes run one at a time.
    writing: tokio::sync::Mutex<()>,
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
            if !wanted.is_empty() && contents.project()?.pauses != planned.project()?.pauses {
                return Err(outdated("the pauses"));
            }
            let mut refused = BTreeMap::new();
            for unit in wanted {
                refused.extend(
                    lock_unit(contents, planned, unit, &lock, intents)?
                        .map(|other| (unit.clone(), other)),
                );
            }
            Ok(refused)
        };
        let refused = writer.commit(&audit.named("lock").listing(Vec::new()), lock_units).await?;
        let units = wanted.iter().filter(|unit| !refused.contains_key(*unit)).cloned().collect();
        Ok(Self {
            writer,
            audit,
            lock,
            units,
            refused,
            unsaved: RefCell::default(),
            releasing: RefCell::default(),
            released: RefCell::default(),
            unlogged: RefCell::default(),
            writing: tokio::sync::Mutex::default(),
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

    /// The latest version of the state that this run has seen.
    pub fn state(&self) -> Rc<State> {
        self.writer.state()
    }

    /// Whether this run has the unit's lock, and is not about to give it up.
    pub fn has_lock(&self, unit: &UnitId) -> bool {
        self.units.contains(unit)
            && !self.released.borrow().contains_key(unit)
            && !self.releasing.borrow().contains_key(unit)
    }

    /// Makes the next save unlock `unit`, and leave it with `status`.
    pub fn release(&self, unit: &UnitId, status: UnitStatus) {
        self.releasing.borrow_mut().insert(unit.clone(), UnitStatus { lock: None, ..status });
    }

    /// Saves now, if a unit waits for its release.
    pub async fn save_releases(&self) -> Result<()> {
        if self.releasing.borrow().is_empty() { Ok(()) } else { self.save().await }
    }

    /// The units that a save has unlocked, each with the state as that save left it.
    pub fn released(&self) -> BTreeMap<UnitId, Rc<State>> {
        self.released.borrow().clone()
    }

    /// Locks a released `unit` again, and saves its `intents`. Returns the lock of another run, if one has it.
    /// Fails as outdated if another run has changed the unit meanwhile.
    pub async fn lock_again(&self, unit: &UnitId, intents: &Edits) -> Result<Option<Lock>> {
        self.save_releases().await?;
        let _turn = self.writing.lock().await;
        let Some(left) = self.released.borrow().get(unit).cloned() else { return Ok(None) };
        let lock = |contents: &mut Contents| {
            lock_unit(contents, &left.contents, unit, &self.lock, intents)
        };
        let other = self.writer.commit(&self.audit.named("lock").listing(Vec::new()), lock).await?;
        if other.is_none() {
            self.released.borrow_mut().remove(unit);
            self.sent_versions.borrow_mut().add(intents);
        }
        Ok(other)
    }

    /// Queues `change` for the audit record of the next write.
    pub fn log(&self, change: LoggedChange) {
        self.unlogged.borrow_mut().push(change);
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
        let saved = self.cancel.within_grace(self.commit(&audit, Write::Save, |_| Ok(()))).await;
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
        self.releasing.take();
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
            saved = self.commit(audit, Write::Last, release) => saved,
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
        write: Write,
        extra_edit: impl Fn(&mut Contents) -> Result<T>,
    ) -> Result<T> {
        let _turn = self.writing.lock().await;
        let changes = self.unlogged.borrow().clone();
        let audit = Audit { merges: self.audit.merges.clone(), ..audit.clone() }.listing(changes);
        let edit = |contents: &mut Contents| {
            let (unsaved, releasing) = (self.unsaved.borrow(), self.releasing.borrow());
            let owned = self.units.iter().filter(|unit| !self.released.borrow().contains_key(unit));
            for unit in owned.chain(unsaved.keys().map(|(unit, _)| unit)) {
                if contents.status(unit)?.lock.is_none_or(|lock| lock.id != self.lock.id) {
                    return Err(Error::new(
                        format!("this run's lock on `{unit}` was broken, so it may not write"),
                        "see `countersign state log` for who broke it",
                    ));
                }
            }
            let before = contents.clone();
            for ((unit, part), bytes) in unsaved.iter() {
                contents.set(unit, *part, bytes.clone());
            }
            for (unit, left) in releasing.iter() {
                contents.edit_status(unit, |status| status.clone_from(left))?;
            }
            if !releasing.is_empty() {
                contents.edit_project(|record| record.begun_commit.clone_from(&audit.commit))?;
            }
            self.sent_versions.borrow_mut().add(&unsaved);
            let released = Vec::from_iter(releasing.keys().cloned());
            Ok((unsaved.clone(), released, extra_edit(contents)?, *contents != before))
        };
        let (written, released, result, has_written) =
            if write == Write::Last && !audit.changes.is_empty() {
                self.writer.record(&audit, edit).await?
            } else {
                self.writer.commit(&audit, edit).await?
            };
        self.unsaved.borrow_mut().retain(|key, bytes| written.get(key) != Some(bytes));
        for unit in released {
            self.releasing.borrow_mut().remove(&unit);
            self.released.borrow_mut().insert(unit, self.writer.state());
        }
        if has_written {
            self.unlogged.borrow_mut().drain(..audit.changes.len());
        }
        Ok(result)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Write {
    Save,
    Last,
}

/// Gives `unit` the `lock`, and its files in `intents`. Returns the lock of another run, if one has it.
/// Fails if the unit is no longer as in `planned`.
fn lock_unit(
    contents: &mut Contents,
    planned: &Contents,
    unit: &UnitId,
    lock: &Lock,
    intents: &Edits,
) -> Result<Option<Lock>> {
    match contents.status(unit)?.lock {
        Some(other) if other.id != lock.id => return Ok(Some(other)),
        Some(_) => {}
        None if !contents.agrees_on(planned, unit) => return Err(outdated(&format!("`{unit}`"))),
        None => contents.edit_status(unit, |status| status.lock = Some(lock.clone()))?,
    }
    for ((_, part), bytes) in intents.iter().filter(|((own, _), _)| own == unit) {
        contents.set(unit, *part, bytes.clone());
    }
    Ok(None)
}

fn outdated(what: &str) -> Error {
    Error::new(format!("another run changed {what} while this one was planning"), "run again")
        .of_kind(ErrorKind::Outdated)
}

fn interrupted() -> Error {
    Error::new("the run was interrupted while it waited for the state's store", "run it again")
}
