//! A plan as the JSON that `plan --format json` prints and that checks read. Its fields are a promise to
//! users: add to them, but never rename or remove one.

use serde_json::{Value, json};

use super::change::{Certainty, Change};
use super::ids::UnitId;
use super::plan::Plan;
use super::rules::{CheckEnd, CheckRun, Need};

/// The version of the JSON that commands print, which is separate from that of the state format.
/// Adding a field does not increase it.
pub const FORMAT_VERSION: u64 = 1;

pub fn plan(plan: &Plan) -> Value {
    let mut value = json!(plan);
    if let Some(name) = plan.environment_name() {
        value["environment"] = name.into();
    }
    value["changes"] = plan.changes.iter().map(change).collect();
    if let Some(rehearsal) = &plan.rehearsal {
        value["findings"] =
            json!(Vec::from_iter(rehearsal.findings.iter().chain(plan.findings.iter().flatten())));
        value["rehearsal"]["passed"] = (!rehearsal.has_failed()).into();
    }
    value["checks"] = plan.check_runs().into_iter().map(check).collect();
    value
}

pub fn change(change: &Change) -> Value {
    json!({
           "name": change.name,
           "kind": change.kind,
           "action": change.action,
           "what": change.what,
           "target": change.target,
           "previous_name": change.previous_name,
           "fingerprint": change.fingerprint,
           "destructive": change.is_destructive(),
           "alarms": change.alarms,
           "gated": change.is_gated(),
           "carried_over": change.is_carried_over(),
           "follow_up": change.is_follow_up(),
           "provisional": change.is_provisional(),
           "outline": change.certainty == Certainty::Outline,
           "versions": change.versions,
           "repair": change.is_repair(),
    "paused": change.pause,
    "overwrites": change.overwrites,
           "diff": change.diff,
           "resources": change.resources,
           "access": change.access,
           "notes": change.notes,
           "needs": Vec::from_iter(change.needs.groups.iter().map(need)),
       })
}

fn need(Need { require, source, why }: &Need) -> Value {
    json!({"from": require.from.name, "members": require.from.members, "count": require.count, "source": source, "why": why})
}

fn check((unit, run): (UnitId, &CheckRun)) -> Value {
    let result = match run.end {
        CheckEnd::Passed => "passed",
        CheckEnd::Failed => "failed",
        CheckEnd::Broken(_) => "broken",
    };
    json!({"name": run.check.name, "unit": unit, "result": result, "output": run.output})
}
