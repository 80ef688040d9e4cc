//! The other projects that share a store, as far as their unencrypted files show them.
//!
//! Nothing here is verified, since their keys are not known. It may therefore only stop a change, or
//! keep an object from being deleted.

use super::contents::Contents;
use super::format::head::Head;
use super::format::upgrade;
use super::store::{HEAD_FILE, Store};
use crate::base::error::Result;

pub struct OtherProject {
    pub name: String,
    /// Empty if the project's head cannot be read.
    pub lineage: String,
    /// Only the indexes and the project's own records.
    pub contents: Contents,
}

impl OtherProject {
    /// The project's folder at its last apply. Countersign 0.1 did not record it.
    pub fn folder(&self) -> Option<String> {
        Some(self.contents.places().ok()??.folder)
    }
}

/// The other projects in the version of `store` that was last loaded or saved. One that was renamed
/// or moved to another store is left out.
pub async fn of(store: &dyn Store) -> Result<Vec<OtherProject>> {
    let is_wanted = |path: &str| path.ends_with(".json") && !path.ends_with("/status.json");
    let mut others = Vec::new();
    for (name, mut files) in store.other_projects(&is_wanted).await? {
        let Some(head) = files.remove(HEAD_FILE) else { continue };
        // Damage to another project's state must not stop this project.
        let head = Head::parse(&head)
            .ok()
            .filter(|head| upgrade::to_current(head.format_version, &mut files).is_ok());
        let contents = Contents::new(files);
        if !contents.project().is_ok_and(|record| record.has_moved()) {
            others.push(OtherProject {
                name,
                lineage: head.map(|head| head.lineage).unwrap_or_default(),
                contents,
            });
        }
    }
    Ok(others)
}
