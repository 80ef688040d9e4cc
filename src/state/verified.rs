//! Verifies the files that a store has loaded: first the signature, then the digest of every file.

use super::contents::Contents;
use super::errors::tampered;
use super::format::head::Head;
use super::format::upgrade;
use super::keys::Keys;
use super::store::{HEAD_FILE, Snapshot, Store};
use crate::base::digest;
use crate::base::error::{Error, Result};

/// State with a valid signature, and files that match their signed digests.
#[derive(Clone)]
pub struct State {
    pub head: Head,
    pub contents: Contents,
    /// The SHA-256 of `head.json` as stored. The next write records it as `previous`.
    pub(super) head_digest: String,
    /// The store's id for this version.
    pub(super) version: Option<String>,
}

impl State {
    /// Loads and verifies the state of `project`, and checks that `keys` belong to it. `None` if
    /// the project has no state.
    pub async fn load(store: &dyn Store, project: &str, keys: &Keys) -> Result<Option<Self>> {
        Self::of(store.load().await?, store, project, keys)
    }

    /// Like [`State::load`], for a snapshot that was already loaded from `store`.
    pub fn of(
        snapshot: Snapshot,
        store: &dyn Store,
        project: &str,
        keys: &Keys,
    ) -> Result<Option<Self>> {
        let Some(state) = Self::open(snapshot, project)? else { return Ok(None) };
        state.head.check_keys(keys)?;
        let record = state.contents.project()?;
        if let Some(name) = record.renamed_to {
            return Err(Error::new(
                format!("the project `{project}` was renamed to `{name}`"),
                format!(
                    "set `name: {name}` in countersign.yaml, or update this branch; a new project needs another name"
                ),
            ));
        }
        match record.moved_to {
            Some(kind) => Err(Error::new(
                format!("the state was moved from {} to the {kind} store", store.describe()),
                format!("set `state.store: {kind}` in countersign.yaml, or update this branch"),
            )),
            None => Ok(Some(state)),
        }
    }

    /// Like [`State::load`], but missing state is an error.
    pub async fn require(store: &dyn Store, project: &str, keys: &Keys) -> Result<Self> {
        Self::load(store, project, keys).await?.ok_or_else(|| missing(store, project))
    }

    /// Verifies `snapshot` and upgrades it to the current format. Does not check whose key signed
    /// it.
    pub fn open(snapshot: Snapshot, project: &str) -> Result<Option<Self>> {
        let Snapshot { mut files, version } = snapshot;
        let Some(head_bytes) = files.remove(HEAD_FILE) else {
            return if files.is_empty() {
                Ok(None)
            } else {
                Err(tampered(&format!("{HEAD_FILE} is missing")))
            };
        };
        let head = Head::parse(&head_bytes)?;
        if head.project != project {
            return Err(Error::new(
                format!("this state belongs to the project `{}`, not `{project}`", head.project),
                "move its files back to that project's folder in the store; to give a project another \
                 name, use `countersign state rename`",
            ));
        }
        for (path, expected) in &head.files {
            match files.get(path) {
                None => return Err(tampered(&format!("{path} is missing"))),
                Some(bytes) if digest::sha256(bytes) != *expected => {
                    return Err(tampered(&format!("{path} was changed after it was signed")));
                }
                Some(_) => {}
            }
        }
        if let Some(extra) = files.keys().find(|path| !head.files.contains_key(*path)) {
            return Err(tampered(&format!("{extra} is not among the signed files")));
        }
        upgrade::to_current(head.format_version, &mut files)?;
        Ok(Some(Self {
            head,
            contents: Contents::new(files),
            head_digest: digest::sha256(&head_bytes),
            version,
        }))
    }
}

/// The error for missing state. Treating the state as empty would create every token and CA a
/// second time.
pub fn missing(store: &dyn Store, project: &str) -> Error {
    Error::new(
        format!("there is no state for the project `{project}` in {}", store.describe()),
        "if the project is new, run `countersign state init`; if it had state, push its branch \
         back or run `countersign state restore`",
    )
}
