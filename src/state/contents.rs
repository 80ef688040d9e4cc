//! The state's files by unit and part, and which key opens which.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::format::record::{ProjectRecord, Status};
use super::{Keys, StateKey};
use crate::base::error::{Context, Error, Result};
use crate::model::plan::VAULT_UNIT;

pub type Bytes = Rc<[u8]>;

/// New contents by unit and part; `None` removes the file.
pub type Edits = BTreeMap<(String, Part), Option<Bytes>>;

const PROJECT_FILE: &str = "project.json";

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
#[serde(rename_all = "lowercase")]
pub enum Part {
    /// Readable: results and the lock.
    Status,
    /// Readable: what was applied, with masked values.
    Index,
    /// Vault's replies; a Workspace's OpenTofu state, outputs and inputs.
    Sealed,
    /// Those of Vault's replies that have changed since `Sealed` was written.
    Recent,
    /// A Workspace's module, as applied.
    Module,
    /// A Workspace's Provider credentials, as applied.
    Credentials,
}

impl Part {
    pub const ALL: [Self; 6] =
        [Self::Status, Self::Index, Self::Sealed, Self::Recent, Self::Module, Self::Credentials];

    fn path(self, unit: &str) -> String {
        let file = match self {
            Self::Status => "status.json",
            Self::Index => "index.json",
            Self::Sealed => "sealed.age",
            Self::Recent => "recent.age",
            Self::Module => "module.age",
            Self::Credentials => "credentials.age",
        };
        if unit == VAULT_UNIT {
            format!("vault/{file}")
        } else {
            format!("workspaces/{unit}/{file}")
        }
    }

    fn opens_with_plan_key(self, unit: &str) -> bool {
        unit != VAULT_UNIT && self != Self::Credentials
    }

    pub fn seal(self, unit: &str, key: &StateKey, plain: &[u8]) -> Result<Bytes> {
        Ok(key.seal(plain, self.opens_with_plan_key(unit))?.into())
    }

    pub fn seal_json(self, unit: &str, key: &StateKey, value: &impl Serialize) -> Result<Bytes> {
        self.seal(unit, key, &serde_json::to_vec(value).context("cannot encode the state", "")?)
    }
}

pub fn to_json(value: &impl Serialize) -> Result<Bytes> {
    let mut bytes = serde_json::to_vec_pretty(value).context("cannot encode the state", "")?;
    bytes.push(b'\n');
    Ok(bytes.into())
}

fn from_json<T: DeserializeOwned>(path: &str, bytes: &[u8]) -> Result<T> {
    // Not serde's message, which can quote a sealed value.
    let unreadable = |error: serde_json::Error| {
        format!(
            "cannot read {path} in the state (line {}, column {})",
            error.line(),
            error.column()
        )
    };
    serde_json::from_slice(bytes)
        .map_err(|error| Error::new(unreadable(error), "upgrade Countersign"))
}

#[derive(Clone, Default, PartialEq)]
pub struct Contents {
    pub(super) files: BTreeMap<String, Bytes>,
}

impl Contents {
    pub(super) fn new(files: BTreeMap<String, Bytes>) -> Self {
        Self { files }
    }

    pub fn units(&self) -> BTreeSet<&str> {
        let folders = self.files.keys().filter_map(|path| Some(path.rsplit_once('/')?.0));
        folders.map(|folder| folder.strip_prefix("workspaces/").unwrap_or(folder)).collect()
    }

    pub fn get(&self, unit: &str, part: Part) -> Option<&Bytes> {
        self.files.get(&part.path(unit))
    }

    pub fn set(&mut self, unit: &str, part: Part, bytes: Option<Bytes>) {
        match bytes {
            Some(bytes) => self.files.insert(part.path(unit), bytes),
            None => self.files.remove(&part.path(unit)),
        };
    }

    /// Whether both hold the same for `unit`, its status aside.
    pub fn agrees_on(&self, other: &Self, unit: &str) -> bool {
        Part::ALL
            .into_iter()
            .all(|part| part == Part::Status || self.get(unit, part) == other.get(unit, part))
    }

    pub fn json<T: DeserializeOwned>(&self, unit: &str, part: Part) -> Result<Option<T>> {
        self.get(unit, part).map(|bytes| from_json(&part.path(unit), bytes)).transpose()
    }

    pub fn open(&self, unit: &str, part: Part, keys: &Keys) -> Result<Option<Vec<u8>>> {
        let open = |sealed: &Bytes| {
            if part.opens_with_plan_key(unit) {
                keys.plan_key()?.open(sealed)
            } else {
                keys.state_key()?.open(sealed)
            }
        };
        self.get(unit, part).map(open).transpose()
    }

    pub fn open_json<T: DeserializeOwned>(
        &self,
        unit: &str,
        part: Part,
        keys: &Keys,
    ) -> Result<Option<T>> {
        self.open(unit, part, keys)?.map(|plain| from_json(&part.path(unit), &plain)).transpose()
    }

    /// Seals everything again, for `new`.
    pub(super) fn reseal(&mut self, old: &StateKey, new: &StateKey) -> Result<()> {
        let units: Vec<String> = self.units().into_iter().map(str::to_owned).collect();
        for unit in &units {
            for part in [Part::Sealed, Part::Recent, Part::Module, Part::Credentials] {
                let plain = self.get(unit, part).map(|sealed| old.open(sealed)).transpose()?;
                self.set(unit, part, plain.map(|plain| part.seal(unit, new, &plain)).transpose()?);
            }
        }
        Ok(())
    }

    pub fn status(&self, unit: &str) -> Result<Status> {
        Ok(self.json(unit, Part::Status)?.unwrap_or_default())
    }

    pub fn edit_status(&mut self, unit: &str, edit: impl FnOnce(&mut Status)) -> Result<()> {
        let mut status = self.status(unit)?;
        edit(&mut status);
        self.set(
            unit,
            Part::Status,
            (status != Status::default()).then(|| to_json(&status)).transpose()?,
        );
        Ok(())
    }

    pub fn project(&self) -> Result<ProjectRecord> {
        self.files
            .get(PROJECT_FILE)
            .map_or_else(|| Ok(ProjectRecord::default()), |bytes| from_json(PROJECT_FILE, bytes))
    }

    pub fn edit_project(&mut self, edit: impl FnOnce(&mut ProjectRecord)) -> Result<()> {
        let mut record = self.project()?;
        edit(&mut record);
        self.files.insert(PROJECT_FILE.to_owned(), to_json(&record)?);
        Ok(())
    }
}
