//! Turns drift into a repair step, and checks after the write whether the drift is gone.

use serde_json::{Map, Value, json};

use super::check::Found;
use crate::model::change::{Action, Cause, Change, ChangeKind, Loss};
use crate::model::diff::Field;
use crate::model::ids::Fingerprint;
use crate::vault::compare::{self, Changed};
use crate::vault::paths::kinds::{Omitted, Write};
use crate::vault::paths::values::{empty_value, twin};
use crate::vault::plan::rotation;
use crate::vault::plan::step::{Repair, Sending, VaultWrite};
use crate::vault::stored::index::{Entry, VaultIndex};

/// A change in one of these fields shows that the object was deleted and created again. No request
/// sets them.
const IDENTITY: [&str; 6] = ["id", "accessor", "uuid", "name", "client_id", "client_secret"];

/// Turns `step` into the repair of the drift in `found`. A step that already has a change is left
/// alone, whether or not that change is held. `digest` computes the fingerprint.
pub fn plan_repair(
    step: &mut VaultWrite,
    found: &Found,
    index: &VaultIndex,
    digest: impl Fn(&Value) -> String,
) {
    let (entry, drift) = (&step.entry, &found.drift);
    let is_as_applied = index
        .resources
        .get(step.name.as_str())
        .is_some_and(|applied| applied.address == entry.address);
    if step.change.is_some()
        || step.failure.is_some()
        || drift.next_step.is_some()
        || !is_as_applied
    {
        return;
    }
    let values: Vec<Value> = found
        .changed
        .iter()
        .map(|field| json!([field.path, field.expected, field.found]))
        .collect();
    let meaning = json!({
        "repair": step.name,
        "address": entry.address,
        "revision": entry.revision,
        "data": entry.data,
        "deleted": drift.deleted,
        "found": values,
    });
    let overwrites = !drift.deleted && rotation::is_overwritten_by_any_write(entry, index);
    let (action, note) = match drift.deleted {
        true if entry.kind().write == Write::Mount => {
            (Action::Create, Some("it was deleted in Vault, and comes back without its contents"))
        }
        true => (Action::Create, Some("it was deleted in Vault")),
        false if entry.kind().is_replaced_by_edits() => (Action::Replace, None),
        false => (Action::Update, overwrites.then_some(rotation::OVERWRITES)),
    };
    step.change = Some(Change {
        name: step.name.clone(),
        kind: ChangeKind::Vault,
        action,
        what: drift.what.clone(),
        target: entry.address.to_string(),
        fingerprint: Some(Fingerprint::from_digest(digest(&meaning))),
        cause: Cause::Drift,
        loss: Loss::data_if(action == Action::Replace || overwrites),
        // A repair sends the templates' current values, as a follow-up does.
        doubt: step.follow_up.as_ref().and_then(|follow_up| follow_up.doubt.clone()),
        diff: drift
            .fields
            .iter()
            .map(|field| Field::new(&field.name, field.found.clone(), field.declared.clone()))
            .collect(),
        notes: note.into_iter().map(str::to_owned).collect(),
        ..Change::default()
    });
    step.cleared = restored(entry, found);
    step.sending = Sending::Always;
    step.repair = Some(Repair { deleted: drift.deleted, changed: found.changed.clone() });
}

/// Returns the drifted fields that a repair must send besides the manifest's, with their applied
/// values. They are needed where the server keeps the fields that a request leaves out.
fn restored(entry: &Entry, found: &Found) -> Map<String, Value> {
    let kind = entry.kind();
    let applied = compare::as_request(kind, &found.applied);
    let restore = |field: &Changed| {
        let (top, leaf) = (&field.path[0], field.path.last()?);
        let (name, value) = if kind.write == Write::Mount {
            (field.name(), field.expected.as_ref())
        } else {
            let is_declared = entry.data.contains_key(top) || entry.data.contains_key(&twin(top));
            if kind.omitted != Omitted::Stays || is_declared || IDENTITY.contains(&top.as_str()) {
                return None;
            }
            (top.clone(), applied.get(top))
        };
        let unset = || {
            if leaf == "listing_visibility" {
                Some(json!("hidden"))
            } else {
                Some(empty_value(leaf, field.found.as_ref()?))
            }
        };
        Some((
            name,
            value.filter(|value| !value.is_null()).cloned().or_else(unset).unwrap_or(json!("")),
        ))
    };
    found.changed.iter().filter_map(restore).collect()
}

/// Returns the names of the `drifted` fields that still have their drifted value in `now`, a new
/// read-back. Resets those fields in `now` to their applied values, so that later checks still
/// report them as drift.
pub fn keep_leftovers(entry: &Entry, drifted: &[Changed], now: &mut Value) -> Vec<String> {
    let live = Value::Object(if drifted.is_empty() {
        Map::new()
    } else {
        compare::as_request(entry.kind(), now)
    });
    let is_left = |field: &&Changed| {
        field.path.iter().try_fold(&live, |value, name| value.get(name)) == field.found.as_ref()
            && !IDENTITY.contains(&field.name().as_str())
            && !field.is_templated_in(entry)
            // `listing_visibility` cannot be unset again, and "hidden" means the same as unset.
            && field.found != Some(json!("hidden"))
    };
    let left: Vec<&Changed> = drifted.iter().filter(is_left).collect();
    for field in &left {
        compare::set(now, &field.path, field.expected.clone());
    }
    left.into_iter().map(Changed::name).collect()
}
