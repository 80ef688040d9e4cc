//! `countersign status`: each unit's conditions, such as `Ready` and `Drifted`. Conditions are
//! derived from the state and never stored, so they cannot disagree with it.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::Serialize;

use crate::base::error::Result;
use crate::base::text::first_few;
use crate::engine::project::folder::Project;
use crate::engine::project::loaded::Loaded;
use crate::model::drift::DriftCheck;
use crate::model::ids::{PlanId, UnitId};
use crate::model::settings::RefreshMode;
use crate::state::format::record::{
    ApplyResult, Held, LastApply, LastPlan, Lock, Order, ProjectRecord, UnitStatus,
};

#[derive(Default, Serialize)]
pub struct Overview {
    pub project: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub environment: Option<String>,
    /// What the environment would wait for, if it were to apply this checkout.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting: Option<String>,
    /// Absent while there is no state.
    pub serial: Option<u64>,
    pub units: Vec<UnitOverview>,
    /// Every change that waits for approval, a change of the settings included.
    #[serde(skip)]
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
    /// What the last refresh found, without the drift that an apply has overwritten since.
    pub last_check: Option<DriftCheck>,
    /// Whether the unit's `refresh` has `mode: apply`.
    #[serde(skip)]
    pub repairs_drift: bool,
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
    let (loaded, _) = Loaded::read(&project.root, &project.config);
    let (_, _, state) = project.read_state().await?;
    let contents = state.as_ref().map(|state| state.contents.clone()).unwrap_or_default();
    let record = contents.project()?;
    let cycles = loaded.graph.cycles();
    let unit_of = |name: &str| loaded.manifests.node(name)?.unit();
    let names: BTreeSet<UnitId> =
        loaded.manifests.names().filter_map(unit_of).chain(contents.units()).collect();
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
            .find(|cycle| cycle.iter().any(|member| unit_of(member).as_ref() == Some(&name)))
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
        let refresh = loaded.refresh_of(&name, &project.config);
        units.push(UnitOverview {
            repairs_drift: refresh.is_some_and(|refresh| refresh.mode == RefreshMode::Apply),
            name: name.into(),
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
        environment: project.environment().map(str::to_owned),
        waiting: waiting(project, &record).await,
        project: project.config.name.clone(),
        serial: state.map(|state| state.head.serial),
        held: record.held,
        units,
    })
}

async fn waiting(project: &Project, record: &ProjectRecord) -> Option<String> {
    let after = Order::from(&project.config.environments).after;
    if after.is_empty() {
        return None;
    }
    let standing =
        async { project.standing(&after, &record.trusted_keys, &project.revision().await?).await };
    standing.await.map_or_else(|error| Some(error.inline()), |standing| standing.waiting)
}

impl Condition {
    fn new(
        r#type: &'static str,
        status: &'static str,
        reason: impl Into<String>,
        message: impl Into<String>,
    ) -> Self {
        Self { r#type, status, reason: reason.into(), message: message.into() }
    }
}

/// `cycle` is the dependency cycle that the unit is part of, in words.
fn conditions(status: &UnitStatus, held: Option<&Held>, cycle: Option<String>) -> Vec<Condition> {
    let when = |r#type, cause: Option<(String, String)>, otherwise: &str| match cause {
        Some((reason, message)) => Condition::new(r#type, "True", reason, message),
        None => Condition::new(r#type, "False", otherwise, ""),
    };
    let awaiting = held.map(|held| {
        // A later run may have planned the unit as provisional, which has no id.
        let id =
            status.last_plan.as_ref().and_then(|plan| plan.id.as_ref()).or(held.plan_ids.last());
        (
            format!("{:?}", held.reason),
            format!("plan {}: `{}`: {}", id.map_or("", PlanId::as_str), held.name, held.message),
        )
    });
    vec![
        ready(status, held, cycle.as_deref()),
        drifted(status.check.as_ref()),
        when("AwaitingApproval", awaiting, "NothingHeld"),
        when(
            "StateLocked",
            status.lock.as_ref().map(|lock| ("StateLocked".into(), lock.to_string())),
            "NotLocked",
        ),
        when("DependencyCycle", cycle.map(|cycle| ("DependencyCycle".into(), cycle)), "NoCycle"),
    ]
}

fn ready(status: &UnitStatus, held: Option<&Held>, cycle: Option<&str>) -> Condition {
    let not_ready = |reason: &str| Condition::new("Ready", "False", reason, "");
    match (status.result(), &status.waiting) {
        _ if cycle.is_some() => not_ready("DependencyCycle"),
        _ if status.lock.is_some() => not_ready("StateLocked"),
        (Some(result), _) if result != ApplyResult::Succeeded => not_ready(&format!("{result:?}")),
        _ if held.is_some() => not_ready("AwaitingApproval"),
        (_, Some(cause)) => {
            Condition { message: format!("waits for `{cause}`"), ..not_ready("DependencyNotReady") }
        }
        (None, None) => not_ready("NotApplied"),
        (Some(_), None) => Condition::new("Ready", "True", "Succeeded", ""),
    }
}

fn drifted(check: Option<&DriftCheck>) -> Condition {
    const NAMED: usize = 5;
    match check.filter(|check| check.time.is_some()) {
        None => Condition::new("Drifted", "Unknown", "NotChecked", ""),
        Some(check) if !check.drift.is_empty() => Condition::new(
            "Drifted",
            "True",
            "DriftFound",
            first_few(check.drift.iter().map(|drift| &drift.name), NAMED),
        ),
        Some(check) if !check.unchecked.is_empty() => Condition::new(
            "Drifted",
            "Unknown",
            "CouldNotCheck",
            first_few(check.unchecked.keys(), NAMED),
        ),
        Some(_) => Condition::new("Drifted", "False", "NoDrift", ""),
    }
}
