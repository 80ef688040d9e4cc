//! What a run has found out about a Workspace's code: what it downloads, and what else it reads. Every
//! type here is part of the state format.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::model::pin::Pin;

/// Absent in the state of Countersign 0.1, which neither saved downloads nor watched its runs.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SavedCode {
    /// The root module's folder in `module.age`.
    pub root: String,
    /// The digests of what `module.age` and `downloads.age` contain.
    pub package: String,
    pub downloads: Option<String>,
    /// The modules in `downloads.age`.
    pub pins: Vec<Pin>,
    /// From `module::upstream`, for those modules and for a downloaded root module.
    pub stamps: BTreeMap<String, String>,
    pub reads: Reads,
    /// The variables that the root module marks as sensitive.
    pub sensitive_variables: BTreeSet<String>,
    /// The versions of `tofu` and of the providers, by name.
    pub versions: BTreeMap<String, String>,
}

/// The tracked files that a run has looked at, besides its declared inputs. Paths are from the top of
/// the repository.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reads {
    /// The digest of each file that was opened.
    pub files: BTreeMap<String, String>,
    /// The names in each folder that was listed.
    pub folders: BTreeMap<String, BTreeSet<String>>,
    /// A digest of the tracked links, which may have led to those files and folders.
    pub links: Option<String>,
    /// What else may have mattered, without leaving a trace.
    pub rest: Option<Rest>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rest {
    /// The digest of all tracked names: the module asks which files exist.
    Names(String),
    /// The digest of all tracked files: the run could not be watched.
    Contents(String),
}
