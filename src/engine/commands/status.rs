//! Each unit's conditions. They are derived from state, so they cannot disagree with it.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::Serialize;

use crate::base::error::Result;
use crate::engine::{Loaded, Project};
use crate::model::drift::DriftCheck;
use crate::model::plan::VAULT_UNIT;
use crate::state::format::record::{ApplyResult, Held, LastApply, LastPlan, Lock, UnitStatus};

#[derive(Default, Serialize)]
pub struct Overview {
    pub project: String,
    /// Absent while there is no state.
    pub serial: Option<u64>,
    pub units: Vec<UnitOverview>,
    /// Every change that waits for approval, a change of the settings included.
    pub held: Vec<Held>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct UnitOverview {
    pub name: String,
    pub conditions: Vec<Condition>,
    pub last_plan: Option<LastPlan>,
    pub last_apply: Option<LastApply>,
    pub next_run_at: Option<Timestamp>,
    pub consecutive_failures: u64,
    pub lock: Option<Lock>,
    /// What failed in the last run, by name.
    pub failures: BTreeMap<String, String>,
    /// The last refresh, less what has been applied since.
    pub last_check: Option<DriftCheck>,
}

#[derive(Serialize)]
pub struct Condition {
    pub r#type: &'static str,
    /// `True`, `False` or `Unknown`.
    pub status: &'static str,
    pub reason: String,
    pub message: String,
}

pub async fn overview(project: &Project) -> Result<Overview> {
    // Status is wanted most when something is broken, so broken manifests do not stop it.
    let (loaded, _) = Loaded::load_leniently(project);
    let (_, _, state) = project.read_state().await?;
    let contents = state.as_ref().map(|state| state.contents.clone()).unwrap_or_default();
    let record = contents.project()?;
    let cycles = loaded.graph.cycles();
    let unit_of = |name: &str| {
        if loaded.manifests.workspaces.contains_key(name) {
            name.to_owned()
        } else {
            VAULT_UNIT.to_owned()
        }
    };
    let names: BTreeSet<String> = loaded
        .manifests
        .names()
        .map(unit_of)
        .chain(contents.units().into_iter().map(str::to_owned))
        .collect();
    let mut units = Vec::new();
    for name in names {
        let status = contents.status(&name)?;
        let held = record
            .held
            .iter()
            .filter(|held| held.unit.as_ref() == Some(&name))
            .max_by_key(|held| held.reason);
        let cycle = cycles
            .iter()
            .find(|cycle| cycle.iter().any(|member| unit_of(member) == name))
            .map(|cycle| format!("{} -> {}", cycle.join(" -> "), cycle[0]));
        let conditions = conditions(&status, held, cycle);
        let UnitStatus {
            last_plan,
            last_apply,
            next_run_at,
            consecutive_failures,
            lock,
            failures,
            check,
            ..
        } = status;
        units.push(UnitOverview {
            name,
            conditions,
            last_plan,
            last_apply,
            next_run_at,
            consecutive_failures,
            lock,
            failures,
            last_check: check,
        });
    }
    Ok(Overview {
        project: project.config.name.clone(),
        serial: state.map(|state| state.head.serial),
        held: record.held,
        units,
    })
}

fn conditions(status: &UnitStatus, held: Option<&Held>, cycle: Option<String>) -> Vec<Condition> {
    let condition = |r#type, status, reason: &str, message: String| Condition {
        r#type,
        status,
        reason: reason.to_owned(),
        message,
    };
    let when = |r#type, cause: Option<(String, String)>, otherwise: &str| match cause {
        Some((reason, message)) => condition(r#type, "True", &reason, message),
        None => condition(r#type, "False", otherwise, String::new()),
    };
    let plan_id = status.last_plan.as_ref().map(|plan| plan.id.as_str()).unwrap_or_default();
    let awaiting = held.map(|held| {
        (format!("{:?}", held.reason), format!("plan {plan_id}: `{}`: {}", held.name, held.message))
    });
    let not_ready = |reason: &str, message| condition("Ready", "False", reason, message);
    let ready = match (status.result(), &status.waiting) {
        _ if cycle.is_some() => not_ready("DependencyCycle", String::new()),
        _ if status.lock.is_some() => not_ready("StateLocked", String::new()),
        (
            Some(
                result @ (ApplyResult::Failed
                | ApplyResult::Interrupted
                | ApplyResult::Rejected
                | ApplyResult::StateLocked),
            ),
            _,
        ) => not_ready(&format!("{result:?}"), String::new()),
        _ if held.is_some() => not_ready("AwaitingApproval", String::new()),
        (_, Some(cause)) => not_ready("DependencyNotReady", format!("waits for `{cause}`")),
        (None, _) => not_ready("NotApplied", String::new()),
        (Some(ApplyResult::Succeeded), None) => {
            condition("Ready", "True", "Succeeded", String::new())
        }
    };
    let names = |names: Vec<&String>| {
        let shown: Vec<&str> = names.iter().take(5).map(|name| name.as_str()).collect();
        format!(
            "{}{}",
            shown.join(", "),
            if names.len() > shown.len() {
                format!(" and {} more", names.len() - shown.len())
            } else {
                String::new()
            }
        )
    };
    let drifted = match status.check.as_ref().filter(|check| check.time.is_some()) {
        None => condition("Drifted", "Unknown", "NotChecked", String::new()),
        Some(check) if !check.drift.is_empty() => condition(
            "Drifted",
            "True",
            "DriftFound",
            names(check.drift.iter().map(|drift| &drift.name).collect()),
        ),
        Some(check) if !check.unchecked.is_empty() => condition(
            "Drifted",
            "Unknown",
            "CouldNotCheck",
            names(check.unchecked.keys().collect()),
        ),
        Some(_) => condition("Drifted", "False", "NoDrift", String::new()),
    };
    vec![
        ready,
        drifted,
        when("AwaitingApproval", awaiting, "NothingHeld"),
        when(
            "StateLocked",
            status.lock.as_ref().map(|lock| ("StateLocked".into(), lock.to_string())),
            "NotLocked",
        ),
        when("DependencyCycle", cycle.map(|cycle| ("DependencyCycle".into(), cycle)), "NoCycle"),
    ]
}
