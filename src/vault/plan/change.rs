//! Builds the change that a plan shows for a Vault resource, with its diff and its fingerprint.

use serde_json::{Map, Value, json};

use super::diff;
use crate::base::json::lookup;
use crate::base::{digest, duration};
use crate::model::change::{Action, Change, ChangeKind};
use crate::model::diff::Field;
use crate::model::ids::{Fingerprint, NodeName};
use crate::model::lifetime::Rotation;
use crate::model::settings::Method;
use crate::vault::paths::mask::Mask;
use crate::vault::stored::index::Entry;

#[derive(Clone, Copy)]
pub struct ChangeBuilder<'a> {
    pub project: &'a str,
    pub mask: Mask<'a>,
}

impl ChangeBuilder<'_> {
    /// Builds a change with its diff and fingerprint. `body` is the declared body, or `None` for a
    /// removal. The fingerprint hashes that body unmasked, so that it does not depend on the salt.
    pub fn build(
        &self,
        name: &str,
        action: Action,
        entry: &Entry,
        old: Option<&Entry>,
        body: Option<&Map<String, Value>>,
    ) -> Change {
        let describe = |entry: &Entry, data| {
            let mut described = json!({
                "address": entry.address,
                "method": entry.method,
                "revision": entry.revision,
                "data": data,
            });
            if entry.orphan {
                described["orphan"] = true.into();
            }
            if entry.revoke {
                described["revoke"] = true.into();
            }
            if let Some(rotation) = entry.rotate {
                described["rotate"] = json!(rotation);
            }
            described
        };
        let meaning = json!({
            "project": self.project,
            "name": name,
            "action": action,
            "before": old.map(|old| describe(old, &old.data)),
            "after": body.map(|body| describe(entry, body)),
        });
        let empty = Map::new();
        let after = if body.is_some() { &entry.data } else { &empty };
        let diff = diff::fields(old.map_or(&empty, |old| &old.data), after, self.mask);
        let hidden = diff.iter().filter(|field| field.hides_new_value());
        let hidden =
            Vec::from_iter(hidden.map(|field| lookup(&meaning["after"]["data"], &field.name)));
        Change {
            hidden_values: (!hidden.is_empty() && !hidden.contains(&None))
                .then(|| digest::of_json(&json!(hidden))),
            name: NodeName::new(name),
            kind: ChangeKind::Vault,
            action,
            what: if entry.method == Method::Get { "read" } else { entry.kind().what }.to_owned(),
            target: entry.address.to_string(),
            fingerprint: Some(Fingerprint::from_digest(digest::of_json(&meaning))),
            diff,
            ..Change::default()
        }
    }
}

/// The changes to a manifest's fields other than `data`.
pub fn envelope_diff(old: &Entry, new: &Entry) -> impl Iterator<Item = Field> {
    [
        Field::changed("(path)", old.address.to_string(), new.address.to_string()),
        Field::changed("(method)", json!(old.method), json!(new.method)),
        Field::changed("(revision)", old.revision, new.revision),
        Field::changed("(deletion_policy)", old.deletion_policy(), new.deletion_policy()),
        rotation_diff(Some(old), new),
    ]
    .into_iter()
    .flatten()
}

/// The line that shows a new or changed `rotate`.
pub fn rotation_diff(old: Option<&Entry>, new: &Entry) -> Option<Field> {
    let words = |entry: &Entry| {
        let Rotation { every_seconds, before_seconds, overlap_seconds } = entry.rotate?;
        let parts = [
            ("every", every_seconds),
            ("before", before_seconds),
            ("overlap", Some(overlap_seconds)),
        ];
        let parts = parts
            .into_iter()
            .filter_map(|(name, seconds)| Some(format!("{name} {}", duration::words(seconds?))));
        Some(Vec::from_iter(parts).join(", "))
    };
    Field::changed("(rotate)", old.and_then(words), words(new))
}

/// How an applied entry differs from its earlier version. `lineage` is that of the state that has both.
pub fn applied_diff(old: Option<&Entry>, new: Option<&Entry>, lineage: &str) -> Vec<Field> {
    let empty = Map::new();
    let [before, after] = [old, new].map(|entry| entry.map_or(&empty, |entry| &entry.data));
    let envelope = old.zip(new).into_iter().flat_map(|(old, new)| envelope_diff(old, new));
    envelope.chain(diff::fields(before, after, Mask { salt: lineage })).collect()
}
