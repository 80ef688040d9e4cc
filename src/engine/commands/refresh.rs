//! Looks for drift in the units that are due, and records it in their status. That takes no lock:
//! a result is dropped if its unit was written meanwhile.

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;
use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;

use super::import;
use crate::approval::Evidence;
use crate::base::digest;
use crate::base::error::{Error, Result};
use crate::engine::apply::run::{ApplyOptions, Approver, plan_and_apply};
use crate::engine::plan::builder::RunContext;
use crate::engine::project::folder::Fetched;
use crate::engine::{Loaded, Preview, Project};
use crate::input::config::{RefreshMode, RefreshSetting};
use crate::model::drift::{Drift, DriftCheck};
use crate::model::plan::{self, VAULT_UNIT};
use crate::model::report::Report;
use crate::secrets::Sources;
use crate::state::format::record::{self, ApplyResult, LastPlan, Lock, UnitStatus};
use crate::state::{Audit, Contents, Part, State, Writer};

#[derive(Default)]
pub struct RefreshOptions {
    /// Due or not, and with or without a `refresh` setting.
    pub all: bool,
    /// As if every `mode` were `apply`.
    pub repair: bool,
    pub unmanaged: bool,
    /// Units. Empty means all.
    pub targets: Vec<String>,
}

#[derive(Default, Serialize)]
pub struct Refreshed {
    pub project: String,
    pub units: Vec<UnitCheck>,
    pub unmanaged: Option<import::Inventory>,
    pub repairs: Option<Report>,
    /// The nodes to repair, if any unit that was checked may have some.
    #[serde(skip)]
    to_repair: Option<BTreeSet<String>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct UnitCheck {
    pub name: String,
    pub result: CheckResult,
    pub next_run_at: Option<Timestamp>,
    pub lock: Option<Lock>,
    /// The result that stands, which is an earlier one unless this run checked the unit.
    #[serde(flatten)]
    pub check: DriftCheck,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum CheckResult {
    Checked,
    NotDue,
    Locked,
    Failed,
}

struct NoApprovals;

#[async_trait(?Send)]
impl Approver for NoApprovals {
    async fn evidence(&self, _: &Preview) -> Result<Evidence> {
        Ok(Evidence::default())
    }
}

/// Checks, then repairs. What the manifests have changed since the last apply is left alone.
pub async fn refresh(project: &Project, options: &RefreshOptions) -> Result<Refreshed> {
    let work = async {
        let (loaded, fetched) = project.load().await?;
        let mut refreshed = check(project, &loaded, fetched, options).await?;
        if let Some(repairs) = refreshed.to_repair.take() {
            let options = ApplyOptions {
                repairs,
                only_repairs: true,
                allow_behind: true,
                ..ApplyOptions::default()
            };
            refreshed.repairs =
                Some(plan_and_apply(project, &loaded, None, &options, &NoApprovals).await?);
        }
        Ok(refreshed)
    };
    project.vault.while_logged_in(work).await
}

/// Checks what is due, then does what a merge would, with the repairs.
pub async fn on_schedule(
    project: &Project,
    options: ApplyOptions<'_>,
    approver: &dyn Approver,
) -> Result<(Refreshed, Result<Report>)> {
    let work = async {
        let (loaded, fetched) = project.load().await?;
        let due =
            RefreshOptions { targets: options.plan.targets.clone(), ..RefreshOptions::default() };
        let mut refreshed = check(project, &loaded, fetched, &due).await?;
        let options =
            ApplyOptions { repairs: refreshed.to_repair.take().unwrap_or_default(), ..options };
        Ok((refreshed, plan_and_apply(project, &loaded, None, &options, approver).await))
    };
    project.vault.while_logged_in(work).await
}

async fn check(
    project: &Project,
    loaded: &Loaded,
    (store, snapshot): Fetched,
    options: &RefreshOptions,
) -> Result<Refreshed> {
    let keys = project.keys(&*store, false).await?;
    let state = State::of(snapshot, &*store, &project.config.name, &keys)?
        .ok_or_else(|| crate::state::missing(&*store, &project.config.name))?;
    let writer = Writer::new(&*store, keys.state_key()?, state).await?;
    let state = writer.state();
    let sources = Sources::new(project.secrets(), &loaded.manifests);
    let run =
        RunContext::new(project, loaded, &keys, &state.contents, &state.head.lineage, &sources);

    let (mut results, mut due) = (BTreeMap::new(), Vec::new());
    for unit in state.contents.units() {
        let is_applied = state.contents.get(unit, Part::Index).is_some()
            && (unit == VAULT_UNIT || loaded.manifests.workspaces.contains_key(unit));
        let (status, setting) = (state.contents.status(unit)?, run.refresh_of(unit));
        if !is_applied
            || (setting.is_none() && !options.all)
            || !(options.targets.is_empty() || options.targets.iter().any(|target| target == unit))
        {
            continue;
        }
        let is_due = options.all || setting.is_some_and(|setting| status.is_due(setting));
        results.insert(unit, if is_due { CheckResult::Locked } else { CheckResult::NotDue });
        due.extend((is_due && status.lock.is_none()).then_some(unit));
    }
    let check_one = |unit| {
        let run = &run;
        async move {
            (
                unit,
                if unit == VAULT_UNIT {
                    run.check_vault_drift(|_| true).await.map(DriftCheck::from)
                } else {
                    run.workspaces.check(unit).await
                },
            )
        }
    };
    let checks: Vec<(&str, Result<DriftCheck>)> =
        stream::iter(due).map(check_one).buffer_unordered(run.bounds().workspaces).collect().await;
    if project.cancel.is_requested() {
        return Err(Error::new(
            "the refresh was interrupted, and recorded nothing",
            "run it again",
        ));
    }

    let is_current = |contents: &Contents, unit: &str| {
        contents.agrees_on(&state.contents, unit)
            && contents.status(unit).is_ok_and(|status| status.lock.is_none())
    };
    let record = |contents: &mut Contents| {
        let held = contents.project()?.held;
        for (unit, check) in
            checks.iter().filter(|(unit, _)| is_current(contents, unit)).collect::<Vec<_>>()
        {
            let is_held = held.iter().any(|held| held.unit.as_deref() == Some(unit));
            contents.edit_status(unit, |status| {
                record_check(status, check, run.refresh_of(unit), is_held)
            })?;
        }
        Ok(())
    };
    let result = if checks.iter().any(|(_, check)| check.is_err()) {
        "failed"
    } else if checks.iter().flat_map(|(_, check)| check).any(|check| !check.drift.is_empty()) {
        "drifted"
    } else {
        "no drift"
    };
    writer
        .commit(
            &Audit { result: Some(result.into()), ..project.audit(None).named("refresh") },
            record,
        )
        .await?;

    let (contents, mut refreshed) = (
        &writer.state().contents,
        Refreshed { project: project.config.name.clone(), ..Refreshed::default() },
    );
    let held = contents.project()?.held;
    for (unit, check) in checks.iter().filter(|(unit, _)| is_current(contents, unit)) {
        results
            .insert(unit, if check.is_ok() { CheckResult::Checked } else { CheckResult::Failed });
        let repairs = options.repair
            || run.refresh_of(unit).is_some_and(|setting| setting.mode == RefreshMode::Apply);
        let drifted = check
            .iter()
            .flat_map(|check| &check.drift)
            .filter(|drift| repairs && drift.next_step.is_none())
            .map(|drift| &drift.name);
        // A held repair is planned again, and so ends if its drift has.
        let still_held = held
            .iter()
            .filter(|held| check.is_ok() && held.repair && held.unit.as_deref() == Some(unit))
            .map(|held| &held.name);
        for name in drifted.chain(still_held) {
            refreshed.to_repair.get_or_insert_default().insert(name.clone());
        }
    }
    for (unit, result) in results {
        let UnitStatus { next_run_at, lock, check, .. } = contents.status(unit)?;
        refreshed.units.push(UnitCheck {
            name: unit.to_owned(),
            result,
            next_run_at,
            lock,
            check: check.unwrap_or_default(),
        });
    }
    if options.unmanaged {
        refreshed.unmanaged = Some(import::unmanaged(&run).await?);
    }
    Ok(refreshed)
}

/// `lastPlan` stays while something is held, because its id releases that.
fn record_check(
    status: &mut UnitStatus,
    check: &Result<DriftCheck>,
    setting: Option<RefreshSetting>,
    is_held: bool,
) {
    match check {
        Ok(check) => {
            let check = DriftCheck { time: Some(record::now()), ..check.clone() }
                .after(status.check.as_ref());
            if !is_held {
                let hash = digest::of_json(&json!(check.drift));
                status.last_plan = Some(LastPlan {
                    id: plan::to_id(hash.clone()),
                    hash,
                    counts: check.drift.iter().map(Drift::counts).sum(),
                });
            }
            // A repair that keeps failing must keep backing off, although each check before it succeeds.
            if check.drift.is_empty()
                || !matches!(status.result(), Some(ApplyResult::Failed | ApplyResult::Interrupted))
            {
                status.consecutive_failures = 0;
            }
            status.check = Some(check);
        }
        Err(error) => {
            status.check.get_or_insert_default().failure = Some(error.to_string());
            status.consecutive_failures += 1;
        }
    }
    status.schedule(setting);
}
