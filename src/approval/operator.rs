//! `apply --approve ID`: whoever has the state key releases exactly the changes that the id names.

use std::collections::{BTreeMap, HashSet};

use super::approvals::{Approvals, Basis};
use super::only::{self, Member};
use super::rules::JudgedPlan;
use crate::base::error::Result;
use crate::model::change::Change;
use crate::model::ids::{PlanId, UnitId};
use crate::model::plan::Plan;
use crate::state::format::record::Grant;

pub fn approve(
    id: &PlanId,
    only: &[String],
    actor: &str,
    JudgedPlan { plan, record, .. }: &JudgedPlan,
) -> Result<Approvals> {
    let approvers = || vec![actor.to_owned()];
    let named = changes_named(id, plan);
    let gated = named.iter().flatten().filter(|change| change.is_gated());
    let mut grants: Vec<Grant> =
        gated.filter_map(|change| Grant::for_change(change, approvers(), None)).collect();
    let held = record.held.iter().filter(|held| held.plan_ids.contains(id));
    grants.extend(held.map(|held| Grant::for_held(held, approvers())));
    for grant in &mut grants {
        grant.r#override = true;
    }

    // A provisional change may turn out to be the held one. The gate judges it when it is planned
    // again.
    let is_in_plan = |grant: &Grant| {
        plan.changes.iter().any(|change| {
            change.approvable_as().any(|own| *own == grant.fingerprint)
                || (change.is_provisional() && change.node() == grant.node())
        })
    };
    let basis = if named.is_some() || grants.iter().any(is_in_plan) {
        Basis::Override
    } else {
        Basis::Mismatch(format!("the plan is now {}, not {id}", plan.id))
    };
    if basis == Basis::Override && !only.is_empty() {
        let granted: HashSet<_> = record.grants.iter().map(|grant| &grant.fingerprint).collect();
        let waiting =
            plan.gated().filter(|change| !change.approvable_as().any(|own| granted.contains(own)));
        let waiting: HashSet<_> = waiting.map(|change| &change.name).collect();
        let of_grants = grants.iter().map(|grant| (&grant.name, grant.unit.clone()));
        let all =
            named.iter().flatten().map(|change| (&change.name, change.unit())).chain(of_grants);
        let members = all.map(|(name, unit)| {
            let before = plan.waits_for.get(name).into_iter().flatten();
            Member { name, unit, waits_for: before.filter(|name| waiting.contains(name)).collect() }
        });
        only::check(id, only, &Vec::from_iter(members))?;
        grants.retain(|grant| only::picks(only, grant.unit.as_ref(), &grant.name));
    }
    Ok(Approvals { basis, grants, ..Approvals::none(record) })
}

/// The changes of `plan` whose fingerprints hash to `id`.
///
/// A plan id stands for the whole plan, or for one unit (`--target`, `status`). The command that
/// printed the id may have seen fewer repairs than this run does: `plan` sees none in Vault, and
/// without the state key it misses the Workspace repairs that only a new credential reveals.
fn changes_named<'p>(id: &PlanId, plan: &'p Plan) -> Option<Vec<&'p Change>> {
    let views: [fn(&Change) -> bool; 3] =
        [|_| true, |change| !change.needs_vault_to_plan(), |change| change.cause.is_edit()];
    views.into_iter().find_map(|is_seen| {
        let seen: Vec<&Change> = plan.changes.iter().filter(|change| is_seen(change)).collect();
        let mut by_unit: BTreeMap<UnitId, Vec<&Change>> = BTreeMap::new();
        for change in seen.iter().filter(|change| change.fingerprint.is_some()) {
            if let Some(unit) = change.unit() {
                by_unit.entry(unit).or_default().push(change);
            }
        }
        std::iter::once(seen)
            .chain(by_unit.into_values())
            .find(|set| PlanId::of(set.iter().copied()) == *id)
    })
}
