//! Notes that warn, on a planned change, about fields that Vault ignores and tokens that end with
//! the run.

use serde_json::Value;

use crate::input::manifest::Resource;
use crate::vault::paths::{lockout, mount};
use crate::vault::stored::index::Entry;

/// Notes about parts of the manifest that will not work as its author expects. `logs_in` says
/// whether the run's token comes from a login.
pub fn cautions(entry: &Entry, resource: &Resource, logs_in: bool) -> Vec<String> {
    let mut notes = Vec::new();
    if entry.is_mount() {
        notes.extend(
            mount::misplaced(&resource.data)
                .map(|field| format!("Vault ignores `{field}` here; it belongs under `config`")),
        );
    }
    if entry.address.path.starts_with("sys/") {
        notes.extend(
            lockout::unknown(&resource.data)
                .map(|field| format!("Vault ignores `{field}` in `{}`", lockout::FIELD)),
        );
    }
    let is_child_token = entry.address.path == "auth/token/create"
        && resource.data.get("no_parent") != Some(&Value::Bool(true));
    if logs_in && is_child_token {
        notes.push(
            "this token dies with the run's login token, when the run ends; use \
             `auth/token/create-orphan`"
                .into(),
        );
    }
    notes
}
