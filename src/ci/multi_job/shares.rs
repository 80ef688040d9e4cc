//! Turns one job's plan or report into shares, and combines the shares of all jobs into one plan or
//! report.
//!
//! Every job that plans also makes a skeleton plan: a plan of the whole project that runs no
//! `tofu`. The skeleton says which units need a share.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::shared_comment::Share;
use crate::base::error::Error;
use crate::model::change::{Change, ChangeKind};
use crate::model::ids::{NodeName, UnitId};
use crate::model::plan::{Plan, Remark};
use crate::model::report::{Report, ResultLine};

/// What one job found out about one unit.
#[derive(Clone, Serialize, Deserialize)]
pub enum PlanShare {
    /// The share of the Vault unit, whose changes every job already has in its skeleton plan. Only
    /// a full plan shows which outputs change, so `follow_ups` lists the skeleton's follow-ups that
    /// the full plan confirmed.
    AsInSkeleton {
        follow_ups: BTreeSet<NodeName>,
    },
    Unchanged,
    Changed(Box<Change>),
    Failed(String),
    /// A rule or a check denies the unit's change.
    Denied(String),
}

impl Share for PlanShare {
    fn shrink(&mut self) {
        if let Self::Changed(change) = self
            && change.resources.iter().any(|resource| !resource.diff.is_empty())
        {
            change.diff.clear();
            for resource in &mut change.resources {
                resource.diff.clear();
            }
            change
                .notes
                .push("its fields did not fit here; the summary of its job has them".into());
        }
    }
}

/// The units that may have changes, and that some job has to report on. In an environment whose
/// Workspaces are unchanged, the skeleton is the whole plan, and no job needs to.
fn expected(skeleton: &Plan) -> BTreeSet<UnitId> {
    let units: BTreeSet<UnitId> = skeleton.changes.iter().filter_map(Change::unit).collect();
    let is_whole =
        skeleton.environment.is_some() && units.iter().all(|unit| *unit == UnitId::Vault);
    if is_whole { BTreeSet::new() } else { units }
}

/// The name of the share for `unit`.
fn key(skeleton: &Plan, unit: &UnitId) -> String {
    skeleton.environment_name().map_or(unit.to_string(), |name| format!("{name}/{unit}"))
}

/// This job's shares: one for each unit that it planned completely. `own` is the job's plan for
/// `targets`, or for the whole environment if there are none.
pub fn of_job(
    skeleton: &Plan,
    own: Result<&Plan, &Error>,
    targets: &[String],
) -> BTreeMap<String, PlanShare> {
    let share = |unit: &UnitId| match (own, unit) {
        (Err(error), _) => (targets.is_empty()
            || targets.iter().any(|target| target == unit.as_str()))
        .then(|| PlanShare::Failed(error.to_string())),
        (Ok(own), UnitId::Vault) => share_of_vault(skeleton, own),
        (Ok(own), UnitId::Workspace(name)) => share_of_workspace(name, own),
    };
    expected(skeleton).iter().filter_map(|unit| Some((key(skeleton, unit), share(unit)?))).collect()
}

fn share_of_vault(skeleton: &Plan, own: &Plan) -> Option<PlanShare> {
    let mut changes = skeleton.changes.iter().filter(|change| change.kind == ChangeKind::Vault);
    if !changes.all(|change| own.coverage.includes(&change.name)) {
        return None;
    }
    let follow_ups = own.changes.iter().filter(|change| change.is_follow_up());
    Some(PlanShare::AsInSkeleton {
        follow_ups: follow_ups.map(|change| change.name.clone()).collect(),
    })
}

fn share_of_workspace(name: &NodeName, own: &Plan) -> Option<PlanShare> {
    if !own.coverage.includes(name)
        || own.not_planned.iter().any(|remark| remark.name == name.as_str())
    {
        return None;
    }
    if let Some(failure) = own.failures.iter().find(|failure| failure.name == name.as_str()) {
        let share = if failure.is_denial { PlanShare::Denied } else { PlanShare::Failed };
        return Some(share(failure.message.clone()));
    }
    let change = own
        .changes
        .iter()
        .find(|change| change.kind == ChangeKind::Workspace && change.name == *name);
    Some(change.map_or(PlanShare::Unchanged, |change| PlanShare::Changed(Box::new(change.clone()))))
}

/// Combines the shares so far into one plan. A unit that no job has reported on is listed as not
/// planned.
pub fn whole_plan(skeleton: &Plan, shares: &BTreeMap<String, PlanShare>) -> Plan {
    if expected(skeleton).is_empty() {
        return skeleton.clone();
    }
    let mut plan = Plan { changes: Vec::new(), ..skeleton.clone() };
    for change in &skeleton.changes {
        match change.unit().map(|unit| shares.get(&key(skeleton, &unit))) {
            Some(Some(PlanShare::AsInSkeleton { follow_ups }))
                if change.is_follow_up() && !follow_ups.contains(&change.name) =>
            {
                plan.unchanged += 1;
            }
            None | Some(Some(PlanShare::AsInSkeleton { .. })) => plan.changes.push(change.clone()),
            Some(_) => {}
        }
    }
    for unit in expected(skeleton) {
        match shares.get(&key(skeleton, &unit)) {
            Some(PlanShare::AsInSkeleton { .. }) => {}
            Some(PlanShare::Unchanged) => plan.unchanged += 1,
            Some(PlanShare::Changed(change)) => plan.changes.push((**change).clone()),
            Some(PlanShare::Failed(message)) => {
                plan.failures.push(Remark::new(unit.as_str(), message));
            }
            Some(PlanShare::Denied(message)) => {
                plan.failures
                    .push(Remark { is_denial: true, ..Remark::new(unit.as_str(), message) });
            }
            None => plan
                .not_planned
                .push(Remark::new(unit.as_str(), "no job with this target has reported yet")),
        }
    }
    plan.warnings.splice(0..0, plan.rule_warnings());
    plan.compute_id();
    plan
}

/// What one job applied.
#[derive(Clone, Serialize, Deserialize)]
pub struct ApplyShare {
    pub results: Vec<ResultLine>,
    #[serde(default)]
    pub server: Option<String>,
    pub approvers: Vec<String>,
    pub notices: Vec<String>,
}

impl ApplyShare {
    pub fn of(report: &Report) -> Self {
        Self {
            results: report.results.clone(),
            server: report.server.clone(),
            approvers: report.approvers.clone(),
            notices: report.notices.clone(),
        }
    }
}

impl Share for ApplyShare {
    fn shrink(&mut self) {
        shrink_lines(&mut self.results);
    }
}

pub fn shrink_lines(results: &mut [ResultLine]) {
    for line in results {
        line.resources.clear();
        line.overwrote = None;
        if line.detail.is_some() {
            line.detail = Some("see its job's log".into());
        }
    }
}

pub fn whole_report(shares: &BTreeMap<String, ApplyShare>) -> Report {
    let approvers: BTreeSet<&String> = shares.values().flat_map(|share| &share.approvers).collect();
    let notices: BTreeSet<&String> = shares.values().flat_map(|share| &share.notices).collect();
    Report {
        results: shares.values().flat_map(|share| share.results.clone()).collect(),
        server: shares.values().find_map(|share| share.server.clone()),
        approvers: approvers.into_iter().cloned().collect(),
        notices: notices.into_iter().cloned().collect(),
        ..Report::default()
    }
}
