//! A plan or an apply that is spread over jobs, each with targets of its own.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::shared_comment::Share;
use crate::base::error::Result;
use crate::engine::Preview;
use crate::model::change::{Change, ChangeKind};
use crate::model::plan::{self, Plan, Remark, VAULT_UNIT};
use crate::model::report::{Report, ResultLine};

/// What one job found out about one unit.
#[derive(Clone, Serialize, Deserialize)]
pub enum PlanShare {
    /// For Vault: its changes are the outline's, which every job can make for itself. But only a
    /// real plan tells which outputs change, and so which follow-ups there are.
    AsOutlined {
        follow_ups: BTreeSet<String>,
    },
    Unchanged,
    Changed(Box<Change>),
    Failed(String),
}

impl Share for PlanShare {
    fn shrink(&mut self) {
        if let Self::Changed(change) = self
            && change.resources.iter().any(|resource| !resource.diff.is_empty())
        {
            change.diff.clear();
            change.resources.iter_mut().for_each(|resource| resource.diff.clear());
            change
                .notes
                .push("its fields did not fit here; the summary of its job has them".into());
        }
    }
}

/// The units that may have changes.
fn expected(outline: &Plan) -> BTreeSet<&str> {
    outline.changes.iter().filter_map(Change::unit).collect()
}

/// `own` is this job's plan, for `targets`.
pub fn shares(
    outline: &Plan,
    own: &Result<Preview>,
    targets: &[String],
) -> BTreeMap<String, PlanShare> {
    let share = |unit: &str| match own {
        Err(error) => targets
            .iter()
            .any(|target| target == unit)
            .then(|| PlanShare::Failed(error.to_string())),
        Ok(own) if unit == VAULT_UNIT => {
            let mut changes =
                outline.changes.iter().filter(|change| change.kind == ChangeKind::Vault);
            let follow_ups = own
                .plan
                .changes
                .iter()
                .filter(|change| change.follow_up)
                .map(|change| change.name.clone())
                .collect();
            changes
                .all(|change| own.covered.contains(&change.name))
                .then_some(PlanShare::AsOutlined { follow_ups })
        }
        Ok(own) => own.covered.contains(unit).then(|| {
            let failure = own
                .plan
                .failures
                .iter()
                .find(|failure| failure.name == unit)
                .map(|failure| PlanShare::Failed(failure.message.clone()));
            let change = own
                .plan
                .changes
                .iter()
                .find(|change| change.unit() == Some(unit))
                .map(|change| PlanShare::Changed(Box::new(change.clone())));
            failure.or(change).unwrap_or(PlanShare::Unchanged)
        }),
    };
    expected(outline).into_iter().filter_map(|unit| Some((unit.to_owned(), share(unit)?))).collect()
}

/// The whole plan, and whether every unit has been heard from.
pub fn whole_plan(outline: &Plan, shares: &BTreeMap<String, PlanShare>) -> (Plan, bool) {
    let mut plan = outline.clone();
    plan.changes.retain(|change| {
        change.unit().is_none_or(|unit| match shares.get(unit) {
            Some(PlanShare::AsOutlined { follow_ups }) => {
                let is_real = !change.follow_up || follow_ups.contains(&change.name);
                plan.unchanged += usize::from(!is_real);
                is_real
            }
            _ => false,
        })
    });
    for unit in expected(outline) {
        match shares.get(unit) {
            Some(PlanShare::AsOutlined { .. }) => {}
            Some(PlanShare::Unchanged) => plan.unchanged += 1,
            Some(PlanShare::Changed(change)) => plan.changes.push((**change).clone()),
            Some(PlanShare::Failed(message)) => plan.failures.push(Remark::new(unit, message)),
            None => {
                plan.not_planned.push(Remark::new(unit, "no job with this target has reported yet"))
            }
        }
    }
    plan.id = plan::id_of(&plan.changes);
    let is_complete = plan.not_planned.len() == outline.not_planned.len();
    (plan, is_complete)
}

/// What one job applied.
#[derive(Clone, Serialize, Deserialize)]
pub struct ApplyShare {
    pub results: Vec<ResultLine>,
    pub approvers: Vec<String>,
    pub notices: Vec<String>,
}

impl Share for ApplyShare {
    fn shrink(&mut self) {
        self.results
            .iter_mut()
            .for_each(|line| line.detail = line.detail.take().map(|_| "see its job's log".into()));
    }
}

pub fn whole_report(shares: &BTreeMap<String, ApplyShare>) -> Report {
    let approvers: BTreeSet<&String> = shares.values().flat_map(|share| &share.approvers).collect();
    let notices: BTreeSet<&String> = shares.values().flat_map(|share| &share.notices).collect();
    Report {
        results: shares.values().flat_map(|share| share.results.clone()).collect(),
        approvers: approvers.into_iter().cloned().collect(),
        notices: notices.into_iter().cloned().collect(),
        ..Report::default()
    }
}
