//! Writes the state. Every write goes through this module: verify, edit, sign, compare-and-swap.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use super::contents::Contents;
use super::errors::tampered;
use super::format::head::{
    Audit, FORMAT_VERSION, Head, MIGRATE, RENAME, RENAMED_FROM, handover_message,
};
use super::format::record;
use super::keys::{Keys, StateKey};
use super::store::contract::Store;
use super::store::{HEAD_FILE, Saved, Snapshot};
use super::verified::{State, missing};
use crate::base::digest;
use crate::base::error::{Error, Result};
use crate::base::retry::{Try, pauses_up_to, retry};

/// How many write conflicts to accept before giving up. Each conflict means that another writer has
/// succeeded.
const MAX_RACES: usize = 60;

/// The pauses before retrying after a conflict. They stay short, because the other writer needs
/// only one push.
fn race_pauses() -> impl Iterator<Item = Duration> {
    pauses_up_to(Duration::from_millis(400)).take(MAX_RACES)
}

/// What to do when an edit leaves the contents as they were.
#[derive(PartialEq)]
enum IfUnchanged {
    Skip,
    Write,
}

/// Where [`Writer::move_to`] takes the state.
#[derive(Clone, Copy)]
pub enum Move<'a> {
    /// To the store of this kind.
    ToStore(&'a str),
    /// To this name, in the same store.
    ToName(&'a str),
}

pub struct Writer<'a> {
    store: &'a dyn Store,
    pub key: StateKey,
    state: RefCell<Rc<State>>,
    /// Makes the commits of this process run one at a time.
    commit_lock: tokio::sync::Mutex<()>,
}

impl<'a> Writer<'a> {
    /// `state` must have been loaded with `key`, because loading is what checks that `key` signed
    /// it.
    pub async fn new(store: &'a dyn Store, key: &StateKey, state: State) -> Result<Self> {
        store.check_latest(&state.head).await?;
        Ok(Self {
            store,
            key: key.clone(),
            state: RefCell::new(Rc::new(state)),
            commit_lock: tokio::sync::Mutex::new(()),
        })
    }

    /// Creates empty state. `None` if the project has state already.
    pub async fn create(
        store: &dyn Store,
        project: &str,
        key: &StateKey,
        audit: &Audit,
    ) -> Result<Option<State>> {
        let create = async || {
            let snapshot = store.load().await?;
            if !snapshot.files.is_empty() {
                return Ok(Try::Done(None));
            }
            let head = Head {
                format_version: FORMAT_VERSION,
                project: project.to_owned(),
                lineage: digest::random_id()?,
                serial: 1,
                time: record::now(),
                public_key: key.public_key(),
                plan_key_id: key.plan.id(),
                previous: None,
                base: snapshot.version,
                handover: None,
                files: Default::default(),
                audit: audit.named("init"),
            };
            let (state, saved) = write(store, head, Contents::default(), key).await?;
            Ok(if saved { Try::Done(Some(state)) } else { Try::Again(contended()) })
        };
        retry(race_pauses(), create).await
    }

    pub fn state(&self) -> Rc<State> {
        self.state.borrow().clone()
    }

    /// Runs `edit` on the contents and stores the result, unless nothing changed. If another writer
    /// saves first, `edit` runs again on the newer contents. Returns the result of the last call to
    /// `edit`.
    pub async fn commit<T>(
        &self,
        audit: &Audit,
        edit: impl Fn(&mut Contents) -> Result<T>,
    ) -> Result<T> {
        self.commit_as(&self.key, audit, IfUnchanged::Skip, edit).await
    }

    /// Like [`Writer::commit`], but writes even unchanged contents, for the sake of `audit`.
    pub async fn record<T>(
        &self,
        audit: &Audit,
        edit: impl Fn(&mut Contents) -> Result<T>,
    ) -> Result<T> {
        self.commit_as(&self.key, audit, IfUnchanged::Write, edit).await
    }

    /// Writes the same contents again, so that they do not expire in a store with a retention
    /// period.
    pub async fn renew(&self, audit: &Audit) -> Result<()> {
        self.record(&audit.named("renew"), |_| Ok(())).await
    }

    /// Encrypts and signs the state with `new` from now on. The old key signs the change of key.
    pub async fn rekey(self, new: &StateKey, audit: &Audit) -> Result<()> {
        self.commit_as(new, &audit.named("rekey"), IfUnchanged::Write, |contents| {
            contents.refuse_if_locked(contents.units())?;
            contents.reseal(&self.key, new)
        })
        .await
    }

    /// Copies the state to `target`, checks the copy, and marks this one as moved.
    pub async fn move_to(self, target: &dyn Store, how: Move<'_>, audit: &Audit) -> Result<()> {
        let state = self.state();
        let (project, audit) = match how {
            Move::ToStore(_) => (state.head.project.as_str(), audit.named(MIGRATE)),
            Move::ToName(name) => (
                name,
                Audit {
                    result: Some(format!("{RENAMED_FROM}{}", state.head.project)),
                    ..audit.named(RENAME)
                },
            ),
        };
        state.contents.refuse_if_locked(state.contents.units())?;
        let snapshot = target.load().await?;
        let base = snapshot.version.clone();
        if let Some(found) = State::open(snapshot, project)? {
            // State in the target may be replaced only if an earlier move left it there: as the old
            // copy, or because that move was interrupted.
            let leftover = found.contents.project()?.has_moved() || found.head.is_move();
            if found.head.lineage != state.head.lineage || !leftover {
                return Err(Error::new(
                    format!("{} has state for the project `{project}` already", target.describe()),
                    "remove that state, or choose another store or name",
                ));
            }
        }
        let head =
            Head { base, project: project.to_owned(), ..successor(&state, &self.key, &audit) };
        write(target, head, state.contents.clone(), &self.key).await?;
        let copy = State::require(target, project, &Keys::from(self.key.clone())).await?;
        if copy.contents != state.contents {
            return Err(Error::new(
                "the copy differs from the state",
                "nothing was moved; run the command again",
            ));
        }
        self.commit(&audit, |contents| {
            if *contents != state.contents {
                return Err(Error::new(
                    "the state changed while it was being copied",
                    "run the command again",
                ));
            }
            contents.edit_project(|record| match how {
                Move::ToStore(kind) => record.moved_to = Some(kind.to_owned()),
                Move::ToName(name) => record.renamed_to = Some(name.to_owned()),
            })
        })
        .await
    }

    async fn commit_as<T>(
        &self,
        key: &StateKey,
        audit: &Audit,
        if_unchanged: IfUnchanged,
        edit: impl Fn(&mut Contents) -> Result<T>,
    ) -> Result<T> {
        let _guard = self.commit_lock.lock().await;
        for pause in race_pauses() {
            let state = self.state();
            let mut contents = state.contents.clone();
            let result = edit(&mut contents)?;
            if contents == state.contents && if_unchanged == IfUnchanged::Skip {
                return Ok(result);
            }
            let mut head = successor(&state, key, audit);
            if head.public_key != state.head.public_key {
                head.handover = Some(self.key.sign(&handover_message(&head)));
            }
            let (written, saved) = write(self.store, head, contents, key).await?;
            if saved {
                self.state.replace(Rc::new(written));
                return Ok(result);
            }
            tokio::time::sleep(pause).await;
            let newer = self.reload(&state).await?;
            // The save may have succeeded although the store's response was lost.
            let arrived = newer.head_digest == written.head_digest;
            if !arrived {
                newer.head.check_keys(&self.key.clone().into())?;
            }
            self.state.replace(Rc::new(newer));
            if arrived {
                return Ok(result);
            }
        }
        Err(contended())
    }

    /// Loads the state again after a conflict. Fails if it was replaced, rolled back or migrated.
    async fn reload(&self, known: &State) -> Result<State> {
        let project = &known.head.project;
        let newer = State::open(self.store.load().await?, project)?
            .ok_or_else(|| missing(self.store, project))?;
        if newer.head.lineage != known.head.lineage || newer.head.serial < known.head.serial {
            return Err(tampered("it was replaced or rolled back during this run"));
        }
        if newer.contents.project()?.has_moved() {
            return Err(Error::new(
                "the state was moved to another store or name during this run",
                "update this branch and run again",
            ));
        }
        Ok(newer)
    }
}

/// The head for the write that follows `state`. [`write()`] fills in the digests of the files.
pub(super) fn successor(state: &State, key: &StateKey, audit: &Audit) -> Head {
    Head {
        format_version: FORMAT_VERSION,
        serial: state.head.serial + 1,
        time: record::now(),
        public_key: key.public_key(),
        plan_key_id: key.plan.id(),
        previous: Some(state.head_digest.clone()),
        base: state.version.clone(),
        handover: None,
        audit: audit.clone(),
        ..state.head.clone()
    }
}

/// Signs and saves one write. Returns the new state, and `false` if a conflict kept it from being
/// saved.
pub(super) async fn write(
    store: &dyn Store,
    mut head: Head,
    contents: Contents,
    key: &StateKey,
) -> Result<(State, bool)> {
    head.files =
        contents.files.iter().map(|(path, bytes)| (path.clone(), digest::sha256(bytes))).collect();
    let head_bytes = head.sign(key)?;
    let head_digest = digest::sha256(&head_bytes);
    let mut files = contents.files.clone();
    files.insert(HEAD_FILE.to_owned(), head_bytes);
    let (version, saved) =
        match store.save(&Snapshot { files, version: head.base.clone() }, &head).await? {
            Saved::As(version) => (Some(version), true),
            Saved::Conflict => (None, false),
        };
    Ok((State { head, contents, head_digest, version }, saved))
}

fn contended() -> Error {
    Error::new(
        "cannot save the state: other runs kept writing first",
        "run again when fewer are active",
    )
}
