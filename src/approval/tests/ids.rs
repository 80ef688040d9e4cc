//! A plan id releases exactly the changes that it was printed with.

use std::collections::BTreeSet;

use crate::approval::gate::{Decision, Gate};
use crate::approval::operator;
use crate::approval::rules::JudgedPlan;
use crate::model::change::{Cause, Certainty, Change, ChangeKind};
use crate::model::ids::PlanId;
use crate::model::settings::GateMode;
use crate::state::format::record::ProjectRecord;
use crate::testing::{deletion, edit, judged, provisional, repair, rules, workspace_change};

/// The names of the changes that run on `apply --approve id`. `None` if the id is refused.
fn released(id: &PlanId, judged: &JudgedPlan) -> Option<BTreeSet<String>> {
    let approvals = operator::approve(id, &[], "operator", judged).unwrap();
    let gate = Gate::new(judged, &approvals);
    let granted = judged
        .plan
        .changes
        .iter()
        .filter(|change| matches!(gate.decide(change), Decision::Run(Some(_))));
    approvals.mismatch().is_none().then(|| granted.map(|change| change.name.to_string()).collect())
}

#[test]
fn whichever_part_of_a_plan_was_printed_its_id_releases_that_part_alone() {
    let mut random = fastrand::Rng::with_seed(5);
    let rules = rules(GateMode::Manual);
    let record = ProjectRecord::default();
    let candidates = [
        edit("a", 0),
        deletion("b"),
        repair("c"),
        repair("d"),
        workspace_change("manual"),
        provisional("later"),
    ];
    for _ in 0..500 {
        let mut changes: Vec<Change> =
            candidates.iter().filter(|_| random.bool()).cloned().collect();
        if let Some(workspace) = changes.iter_mut().find(|change| change.name.as_str() == "manual")
            && random.bool()
        {
            workspace.cause = Cause::Drift;
        }
        let at_apply = judged(changes.clone(), &rules, &record);
        let printers: [fn(&Change) -> bool; 4] = [
            |change| !change.needs_vault_to_plan(),
            |change| change.kind == ChangeKind::Vault && !change.is_repair(),
            |change| change.kind == ChangeKind::Vault,
            |change| change.name.as_str() == "manual",
        ];
        for (number, is_printed) in printers.into_iter().enumerate() {
            let printed: Vec<&Change> = changes
                .iter()
                .filter(|change| is_printed(change) && change.fingerprint.is_some())
                .collect();
            // A unit without changes has no id.
            if printed.is_empty() && number > 0 {
                continue;
            }
            let names = printed.iter().map(|change| change.name.to_string()).collect();
            assert_eq!(
                released(&PlanId::of(printed), &at_apply),
                Some(names),
                "printer {number}, {changes:?}"
            );
        }
        assert_eq!(released(&PlanId::of([&edit("a", 1)]), &at_apply), None);
    }
}

#[test]
fn plan_and_apply_give_an_edit_the_same_id_with_or_without_a_repair_in_vault() {
    let id = |changes| judged(changes, &rules(GateMode::Manual), &ProjectRecord::default()).plan.id;
    assert_eq!(id(vec![edit("b", 0), repair("a")]), id(vec![edit("b", 0)]));
    assert_ne!(id(vec![repair("a")]), id(Vec::new()));
}

#[test]
fn a_wrong_id_fails_unless_the_run_can_hold_something_instead() {
    let table = [
        (vec![], false),
        (vec![edit("a", 0)], false),
        (vec![workspace_change("auto"), provisional("manual")], false),
        (vec![Change { certainty: Certainty::FollowUp, ..deletion("a") }], false),
        (vec![deletion("a"), provisional("manual")], true),
    ];
    for (changes, goes_on) in table {
        let judged = judged(changes, &rules(GateMode::Destructive), &ProjectRecord::default());
        let approvals =
            operator::approve(&PlanId::typed("deadbeef"), &[], "operator", &judged).unwrap();
        assert_eq!(
            Gate::new(&judged, &approvals).check_approved_id().is_ok(),
            goes_on,
            "{:?}",
            judged.plan.changes
        );
    }
}
