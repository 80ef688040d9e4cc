//! Turns drift into a step of the plan, and checks afterwards that it is gone.

use serde_json::{Map, Value, json};

use super::check::Found;
use crate::model::change::{Action, Cause, Change, ChangeKind, Loss};
use crate::model::diff::Field;
use crate::model::ids::Fingerprint;
use crate::vault::compare::{self, Changed};
use crate::vault::paths::kinds::{Omitted, Write};
use crate::vault::paths::values::{empty_value, twin};
use crate::vault::plan::step::{Repair, Sending, VaultWrite};
use crate::vault::stored::index::{Entry, VaultIndex};

/// These tell that an object was made anew. No request sets them.
const IDENTITY: [&str; 6] = ["id", "accessor", "uuid", "name", "client_id", "client_secret"];

/// Makes `step` the repair of the drift that was `found`. A resource that has a change of its own
/// is left to that change, held or not. `digest` makes the fingerprint.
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
        || step.unsettled.is_some()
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
    let meaning = json!({"repair": step.name, "address": entry.address, "revision": entry.revision, "data": entry.data, "deleted": drift.deleted, "found": values});
    let (action, note) = match drift.deleted {
        true if entry.kind().write == Write::Mount => {
            (Action::Create, Some("it was deleted in Vault, and comes back without its contents"))
        }
        true => (Action::Create, Some("it was deleted in Vault")),
        false if entry.kind().is_replaced_by_edits() => (Action::Replace, None),
        false => (Action::Update, None),
    };
    step.change = Some(Change {
        name: step.name.clone(),
        kind: ChangeKind::Vault,
        action,
        what: drift.what.clone(),
        target: entry.address.to_string(),
        fingerprint: Some(Fingerprint::from_digest(digest(&meaning))),
        cause: Cause::Drift,
        loss: Loss::data_if(action == Action::Replace),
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

/// Where the server keeps what a request leaves out, the fields that the manifest does not name
/// have to be sent as they were.
fn restored(entry: &Entry, found: &Found) -> Map<String, Value> {
    let kind = entry.kind();
    let applied = compare::as_request(kind, &found.applied);
    let restore = |field: &Changed| {
        let (top, leaf) = (&field.path[0], field.path.last()?);
        let (name, value) = if kind.write == Write::Mount {
            (field.name(), field.expected.as_ref())
        } else {
            let is_declared = entry.data.contains_key(top) || entry.data.contains_key(&twin(top));
            (kind.omitted == Omitted::Stays && !is_declared && !IDENTITY.contains(&top.as_str()))
                .then(|| (top.clone(), applied.get(top)))?
        };
        let unset = || {
            if leaf == "listing_visibility" {
                Some(json!("hidden"))
            } else {
                empty_value(leaf, field.found.as_ref()?)
            }
        };
        Some((
            name,
            value.filter(|value| !value.is_null()).cloned().or_else(unset).unwrap_or(json!("")),
        ))
    };
    found.changed.iter().filter_map(restore).collect()
}

/// Those of `drifted` that `now`, a new read-back, still has. They are put back in it as they
/// were applied, so that they stay drift.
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
            // Unset, it hides the mount too, and it cannot be unset again.
            && field.found != Some(json!("hidden"))
    };
    let left: Vec<&Changed> = drifted.iter().filter(is_left).collect();
    left.iter().for_each(|field| compare::set(now, &field.path, field.expected.clone()));
    left.into_iter().map(Changed::name).collect()
}
