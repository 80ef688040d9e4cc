//! The namespaces, mounts and folders that a plan creates. A wildcard inside one of them opens
//! nothing that exists already.

use std::collections::HashSet;

use super::pattern::{KV_VIEWS, Pattern};
use crate::model::settings::Method;
use crate::vault::paths::hierarchy::covered_by;
use crate::vault::stored::index::Entry;

/// Full paths, with their namespace and without a final slash.
#[derive(Default)]
pub struct NewGround(HashSet<String>);

impl NewGround {
    /// A folder in a KV engine is new if the plan creates a secret in it, and nothing that
    /// was applied lies in it.
    pub fn of<'e>(
        created: impl Iterator<Item = &'e Entry>,
        applied: impl Iterator<Item = &'e Entry>,
    ) -> Self {
        let (mut containers, mut folders) = (HashSet::new(), HashSet::new());
        for entry in created.filter(|entry| entry.method == Method::Post) {
            containers.extend(covered_by(&entry.address).map(|address| address.to_string()));
            folders.extend(folders_around(entry));
        }
        if !folders.is_empty() {
            for folder in applied.flat_map(folders_around) {
                folders.remove(&folder);
            }
        }
        Self(&containers | &folders)
    }

    /// Whether all that `pattern` matches is new, for a policy in `namespace`.
    pub fn contains(&self, namespace: &str, pattern: &Pattern) -> bool {
        let segments = pattern.fixed_segments();
        (1..=segments.len())
            .any(|length| self.0.contains(&format!("{namespace}{}", segments[..length].join("/"))))
    }
}

/// The folders that contain the entry, if it is a secret in a declared KV engine.
fn folders_around(entry: &Entry) -> Vec<String> {
    let Some(engine) = &entry.engine else { return Vec::new() };
    let mount = format!("{}{}", entry.address.namespace, engine.path);
    let below = entry.address.path.get(engine.path.len() + 1..).unwrap_or_default();
    let (tops, secret) = match (engine.r#type.as_str(), below.split_once('/')) {
        ("kv", _) => (vec![mount], below),
        ("kv-v2", Some((_, secret))) => {
            (KV_VIEWS.iter().map(|view| format!("{mount}/{view}")).collect(), secret)
        }
        _ => return Vec::new(),
    };
    let folders = secret.match_indices('/').map(|(slash, _)| &secret[..slash]);
    folders.flat_map(|folder| tops.iter().map(move |top| format!("{top}/{folder}"))).collect()
}
