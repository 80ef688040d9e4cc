//! `checks.json`: the files of the checks that are in force, as they were approved. They are files of the
//! repository, and are not encrypted.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub const CHECKS_FILE: &str = "checks.json";

/// The files of each check, by its `digest`.
pub type SavedChecks = BTreeMap<String, CheckFiles>;

/// Files by their paths from the project's folder. A path may start with `../`.
pub type CheckFiles = BTreeMap<String, CheckFile>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CheckFile {
    pub base64: String,
    pub executable: bool,
}
