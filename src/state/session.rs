//! One run's hold on its units: their locks, and the edits that it has not saved yet.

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
    /// Set when a save fails. Nothing new may start after that.
    failure: RefCell<Option<Error>>,
    sent_versions: RefCell<SentVersions>,
    reserve: Option<DiskReserve>,
    cancel: Cancel,
    project_dir: PathBuf,
}

impl<'a> Session<'a> {
    /// Locks the free ones of `wanted` and stores their `intents`, in one write. `planned` is what
    /// the plan was made from: a unit that changed since makes the plan outdated.
    pub async fn begin(
        writer: &'a Writer<'a>,
        planned: &Contents,
        wanted: &BTreeSet<UnitId>,
        intents: &Edits,
        lock: Lock,
        audit: Audit,
        project_dir: &Path,
    ) -> Result<Self> {
        let reserve = (!wanted.is_empty()).then(|| DiskReserve::for_state(planned)).transpose()?;

        let take = |contents: &mut Contents| {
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
                        contents.edit_status(unit, |status| status.lock = Some(lock.clone()))?
                    }
                }
            }
            let ours = intents
                .iter()
                .filter(|((unit, _), _)| wanted.contains(unit) && !refused.contains_key(unit));
            ours.for_each(|((unit, part), bytes)| contents.set(unit, *part, bytes.clone()));
            Ok(refused)
        };
        let refused = writer.commit(&audit.named("lock"), take).await?;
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

    /// Lets `cancel` cut its saves short.
    pub fn cancelled_by(self, cancel: &Cancel) -> Self {
        Self { cancel: cancel.clone(), ..self }
    }

    pub fn key(&self) -> &StateKey {
        &self.writer.key
    }

    pub fn has_failed(&self) -> bool {
        self.failure.borrow().is_some()
    }

    pub fn stage(&self, unit: &UnitId, part: Part, bytes: Option<Bytes>) {
        self.unsaved.borrow_mut().insert((unit.to_owned(), part), bytes);
    }

    /// Returns once everything staged so far is durable. Callers that wait together share a write.
    pub async fn save(&self) -> Result<()> {
        if let Some(failure) = self.failure.borrow().clone() {
            return Err(failure);
        }
        let audit = self.audit.named("save");
        let saved = self.cancel.within_grace(self.commit(&audit, |_| Ok(()))).await;
        let saved = saved.unwrap_or_else(|| Err(too_late()));
        saved.inspect_err(|error| *self.failure.borrow_mut() = Some(error.clone()))
    }

    /// Saves the rest with `conclusion` and frees the locks. If that fails, what is unsaved goes
    /// to a recovery file.
    pub async fn end<T>(
        mut self,
        audit: &Audit,
        conclusion: impl Fn(&mut Contents) -> Result<T>,
    ) -> Result<T> {
        self.reserve = None;
        let release = |contents: &mut Contents| {
            for unit in &self.units {
                contents.edit_status(unit, |status| {
                    status.lock.take_if(|lock| lock.id == self.lock.id);
                })?;
            }
            conclusion(contents)
        };
        // After a signal the runner may kill this process at any time, so the file comes first.
        let mut early_file = None;
        let give_up = async {
            self.cancel.requested().await;
            early_file = self.write_recovery_file().ok().flatten();
            self.cancel.after(LAST_SAVE).await;
        };
        let saved = tokio::select! {
            biased;
            () = give_up => Err(too_late()),
            saved = self.commit(audit, release) => saved,
        };
        let mut error = match saved {
            Ok(result) => {
                // A recovery file that stays behind is harmless: recovering from it changes nothing.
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
                "this run's results are in {0}; keep it, mend the cause, and run `countersign state recover {0}`",
                path.display()
            ),
            Err(second) => format!(
                "the recovery file could not be written either ({second}); the next apply redoes what can be repeated"
            ),
        };
        error.problems.push(Problem::new("the state was not saved", next_step));
        Err(error.of_kind(ErrorKind::Failed))
    }

    /// `None` if everything is saved.
    fn write_recovery_file(&self) -> Result<Option<PathBuf>> {
        let (unsaved, sent_versions) = (self.unsaved.borrow(), self.sent_versions.borrow());
        let write = || {
            recovery::write(&self.project_dir, &sent_versions, self.key(), &self.lock.id, &unsaved)
        };
        (!unsaved.is_empty()).then(write).transpose()
    }

    async fn commit<T>(
        &self,
        audit: &Audit,
        also: impl Fn(&mut Contents) -> Result<T>,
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
            unsaved
                .iter()
                .for_each(|((unit, part), bytes)| contents.set(unit, *part, bytes.clone()));
            self.sent_versions.borrow_mut().add(&unsaved);
            Ok((unsaved.clone(), also(contents)?))
        };
        let (written, result) = self.writer.commit(audit, edit).await?;
        self.unsaved.borrow_mut().retain(|key, bytes| written.get(key) != Some(bytes));
        Ok(result)
    }
}

fn too_late() -> Error {
    Error::new("the run was interrupted while it waited for the state's store", "run it again")
}
