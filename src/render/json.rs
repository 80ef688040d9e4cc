//! The JSON that commands print. Its fields are a promise to users: add to them, but never rename
//! or remove one. `tests/it/released` has a snapshot of each shape.

use serde::Serialize;
use serde_json::{Value, json};

use crate::engine::commands::refresh::Refreshed;
use crate::engine::commands::status::Overview;
use crate::model::change::Cause;
use crate::model::json::{FORMAT_VERSION, change};
use crate::model::report::Report;
use crate::state::format::record::ProjectRecord;

/// Pretty-prints `value`, adding `format_version` if it is an object.
pub fn json(value: &impl Serialize) -> String {
    let mut value = serde_json::to_value(value).unwrap_or_default();
    if let Value::Object(fields) = &mut value {
        fields.insert("format_version".into(), FORMAT_VERSION.into());
    }
    plain_json(&value)
}

/// Pretty-prints `value` without adding `format_version`.
pub fn plain_json(value: &Value) -> String {
    // GitHub's runner treats `##[` as a command anywhere in a line. In JSON it can occur only
    // inside a string, where a Unicode escape keeps the value the same.
    format!("{value:#}\n").replace("##[", "#\\u0023[")
}

/// The JSON of a command that covers all environments: each one's usual object, by its name.
pub fn environments<'a>(all: impl IntoIterator<Item = (&'a str, Value)>) -> Value {
    let versioned = |(name, mut value): (&str, Value)| {
        value["format_version"] = FORMAT_VERSION.into();
        (name.to_owned(), value)
    };
    json!({"environments": all.into_iter().map(versioned).collect::<serde_json::Map<_, _>>()})
}

pub fn report(report: &Report) -> Value {
    let mut value = json!(report);
    value["held"] = report.held.iter().map(change).collect();
    value
}

pub fn refreshed(refreshed: &Refreshed) -> Value {
    let mut value = json!(refreshed);
    value["repairs"] = refreshed.repairs.as_ref().map(report).into();
    value["rotations"] = refreshed.rotations.as_ref().map(report).into();
    value["drifted"] = refreshed.has_drift().into();
    value
}

pub fn overview(overview: &Overview) -> Value {
    let mut value = json!(overview);
    value["held"] = overview.held.iter().map(|held| with_repair_flag(held, held.cause)).collect();
    value["expiring"] =
        json!(Vec::from_iter(overview.credentials.iter().filter(|own| own.expiring)));
    value
}

/// The project's record, for `state show`.
pub fn record(record: &ProjectRecord) -> Value {
    let mut value = json!(record);
    value["held"] = record.held.iter().map(|held| with_repair_flag(held, held.cause)).collect();
    value["grants"] =
        record.grants.iter().map(|grant| with_repair_flag(grant, grant.cause)).collect();
    value
}

/// Serializes a grant or a held change. The state stores a `cause`, but the public JSON has a
/// boolean `repair` instead.
fn with_repair_flag(item: &impl Serialize, cause: Cause) -> Value {
    let mut value = json!(item);
    if let Value::Object(fields) = &mut value {
        fields.remove("cause");
        fields.insert("repair".into(), (cause == Cause::Drift).into());
    }
    value
}
