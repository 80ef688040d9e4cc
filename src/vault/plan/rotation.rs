//! Tells whether a write would put the manifest's credentials in place of ones that Vault has rotated, and
//! that exist nowhere else.

use crate::model::settings::Method;
use crate::vault::compare;
use crate::vault::paths::mask::is_masked;
use crate::vault::paths::values::is_empty;
use crate::vault::stored::index::{Entry, VaultIndex};

pub const OVERWRITES: &str =
    "the manifest's credentials are sent again, in place of those that Vault has rotated";
pub const MAY_OVERWRITE: &str =
    "the manifest's credentials are sent again; if Vault has rotated them, they no longer work";

/// Whether the entry's manifest has credentials that Vault can rotate.
pub fn has_rotatable_credentials(entry: &Entry) -> bool {
    let kind = entry.kind();
    kind.precious && kind.credentials.iter().any(|field| entry.data.contains_key(*field))
}

/// Whether the entry sets a schedule for rotation, or an applied resource has rotated its credentials.
pub fn is_rotated(entry: &Entry, index: &VaultIndex) -> bool {
    let is_scheduled = ["rotation_period", "rotation_schedule"]
        .iter()
        .any(|field| entry.data.get(*field).is_some_and(|value| !is_empty(value)));
    let own_name = entry.address.path.rsplit('/').next().unwrap_or_default();
    let rotates = |other: &Entry| {
        let Some((_, named)) = other.address.path.split_once("rotate-root") else { return false };
        other.engine == entry.engine
            && other.address.namespace == entry.address.namespace
            && ["", own_name].contains(&named.trim_start_matches('/'))
    };
    is_scheduled || index.resources.values().any(rotates)
}

/// Whether every write of the entry overwrites rotated credentials. That is so for a plugin's settings:
/// nothing says which fields are credentials, or that the plugin keeps those which are left out.
pub fn is_overwritten_by_any_write(entry: &Entry, index: &VaultIndex) -> bool {
    let kind = entry.kind();
    let is_hidden = |value| compare::has(value, &is_masked) || compare::is_templated(value);
    entry.method == Method::Post
        && !kind.is_known
        && !kind.is_secret()
        && entry.address.path.split('/').any(|segment| segment == "config")
        && entry.data.values().any(is_hidden)
        && is_rotated(entry, index)
}
