//! Tells which part of a hand edit a write would undo.

use serde_json::{Map, Value};

use super::check::Found;
use crate::base::json::lookup;
use crate::model::diff::Shown;
use crate::model::drift::{Difference, Drift};
use crate::vault::compare;
use crate::vault::paths::kinds::{Omitted, Write};
use crate::vault::paths::values::twin;
use crate::vault::plan::step::VaultWrite;

/// The part of `drift` that the step's request would undo, as far as the masked values tell.
pub fn undone_by(step: &VaultWrite, drift: &Drift) -> Option<Drift> {
    let (entry, kind) = (&step.entry, step.entry.kind());
    // A new token or CA takes nothing from the one that was deleted.
    if kind.write == Write::Once {
        return None;
    }
    let sent = Value::Object(entry.data.clone().into_iter().chain(step.cleared.clone()).collect());
    let is_undone = |field: &Difference| {
        let top = field.name.split('.').next().unwrap_or_default();
        let new = value_in(&sent, &field.name);
        // A mount is tuned field by field. Any other request replaces each top-level field that it has.
        let is_sent =
            new.is_some() || (kind.write != Write::Mount && value_in(&sent, top).is_some());
        let is_kept = match (new, &field.found) {
            (Some(new), Some(Shown::Value(found))) => is_same(&field.name, new, found),
            (new, found) => new.is_none() && found.is_none(),
        };
        !is_kept && (is_sent || (kind.omitted != Omitted::Stays && kind.write != Write::Mount))
    };
    let mut undone = drift.clone();
    undone.fields.retain(is_undone);
    (undone.deleted || !undone.fields.is_empty()).then_some(undone)
}

/// Whether the step's request sets every field of `drift` to the value that was found.
pub fn is_adopted(step: &VaultWrite, drift: &Drift) -> bool {
    let sent = Value::Object(step.entry.data.clone());
    let is_set =
        |field: &Difference| value_in(&sent, &field.name).is_some() == field.found.is_some();
    step.sends()
        && !drift.deleted
        && drift.fields.iter().all(is_set)
        && undone_by(step, drift).is_none()
}

/// `found` without the fields that `body`, the request with its secrets, sets to the value that was found.
pub fn without_kept(found: &Found, body: Map<String, Value>) -> Drift {
    let body = Value::Object(body);
    let is_kept = |name: &str| {
        found.changed.iter().filter(|own| own.name() == name).any(|own| {
            own.found.as_ref().zip(value_in(&body, name)).is_some_and(|(found, new)| found == new)
        })
    };
    let mut drift = found.drift.clone();
    drift.fields.retain(|field| !is_kept(&field.name));
    drift
}

fn value_in<'v>(body: &'v Value, name: &str) -> Option<&'v Value> {
    lookup(body, name).or_else(|| body.get(twin(name)))
}

/// YAML's block text ends in a line break, which a policy that was typed by hand may lack.
fn is_same(name: &str, new: &Value, found: &Value) -> bool {
    let is_same_text =
        new.as_str().zip(found.as_str()).is_some_and(|(new, found)| new.trim() == found.trim());
    is_same_text || compare::means(name.rsplit('.').next().unwrap_or(name), new, found)
}
