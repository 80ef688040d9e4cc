//! Says how a plan differs from the one that the comment showed before.

use std::collections::BTreeMap;

use serde::Serialize;

use super::marker::unhide;
use crate::base::digest;
use crate::model::plan::Plan;

/// The data hidden in a plan comment, which lets the next comment say how the plan has changed.
#[derive(Default, Serialize, serde::Deserialize)]
pub struct PlanHistory {
    /// The first eight digits of each change's fingerprint, or of a hash of its fingerprints in all
    /// environments, by name.
    changes: BTreeMap<String, String>,
    /// The lines of "Since the previous plan", as `(what happened, name)`. They are kept while the
    /// plan stays the same, so that a rerun does not erase them.
    pub since: Vec<(String, String)>,
}

impl PlanHistory {
    pub fn after(previous: Option<&str>, plans: &[&Plan]) -> Self {
        let mut changes = BTreeMap::<String, String>::new();
        for change in plans.iter().flat_map(|plan| &plan.changes) {
            let own = change.fingerprint.as_deref().unwrap_or_default();
            let short = |fingerprint: &str| fingerprint.chars().take(8).collect();
            changes
                .entry(change.name.to_string())
                .and_modify(|others| *others = short(&digest::sha256(format!("{others} {own}"))))
                .or_insert_with(|| short(own));
        }
        let Some(old) = previous.and_then(unhide::<Self>) else {
            return Self { changes, since: Vec::new() };
        };
        let now = changes
            .iter()
            .filter(|(name, short_fingerprint)| old.changes.get(*name) != Some(short_fingerprint))
            .map(|(name, _)| {
                (if old.changes.contains_key(name) { "changed" } else { "new" }, name)
            });
        let gone = old
            .changes
            .keys()
            .filter(|name| !changes.contains_key(*name))
            .map(|name| ("no longer planned", name));
        let since: Vec<(String, String)> =
            now.chain(gone).map(|(word, name)| (word.to_owned(), name.clone())).collect();
        Self { since: if since.is_empty() { old.since } else { since }, changes }
    }
}
