//! Which steps end before the run starts, and how the report tells of them.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::endings::{Ending, before_start};
use super::execute::Executed;
use super::report::conclude;
use crate::approval::{Approvals, Gate, JudgedPlan, operator};
use crate::engine::plan::step::{Step, Task};
use crate::engine::plan::tests::{random_steps, step};
use crate::model::change::{Action, Change, Loss};
use crate::model::ids::{NodeName, PlanId, UnitId};
use crate::model::report::{Outcome, Verdict};
use crate::model::settings::GateMode;
use crate::state::Contents;
use crate::state::format::record::{Lock, ProjectRecord};
use crate::testing::{deletion, edit, judged, provisional, rules, workspace_change};
use crate::vault::VaultWrite;

fn plan_of(steps: &[Step]) -> JudgedPlan {
    judged(
        steps.iter().filter_map(|step| step.listed_change().cloned()).collect(),
        &rules(GateMode::Destructive),
        &ProjectRecord::default(),
    )
}

fn outcomes(steps: &[Step], locks: &BTreeMap<UnitId, Lock>) -> Vec<Option<Outcome>> {
    let judged = plan_of(steps);
    let approvals = Approvals::default();
    before_start(steps, &Gate::new(&judged, &approvals), locks)
        .iter()
        .map(|ending| ending.as_ref().map(Ending::outcome))
        .collect()
}

fn locked(unit: UnitId) -> BTreeMap<UnitId, Lock> {
    [(
        unit,
        Lock {
            id: "1".into(),
            holder: "other".into(),
            since: Timestamp::UNIX_EPOCH,
            run_url: None,
            run: None,
        },
    )]
    .into()
}

#[test]
fn what_waits_for_a_stopped_step_is_stopped_and_the_rest_goes_on() {
    let denied = Change {
        action: Action::Delete,
        loss: Loss::ImportedResources,
        ..workspace_change("adopted")
    };
    let table = [
        (step(workspace_change("manual"), &[]), Some(Outcome::Held)),
        (step(edit("reads-it", 0), &[0]), Some(Outcome::Held)),
        (step(edit("unrelated", 0), &[]), None),
        (step(workspace_change("busy"), &[]), Some(Outcome::Locked)),
        (step(workspace_change("child"), &[2, 3]), Some(Outcome::Locked)),
        (step(denied, &[]), Some(Outcome::Failed)),
        (
            step(Change { action: Action::Delete, ..edit("was-read", 0) }, &[5]),
            Some(Outcome::Skipped),
        ),
        (
            Step {
                inside: vec![8],
                ..step(Change { action: Action::Delete, ..edit("role", 0) }, &[])
            },
            Some(Outcome::Held),
        ),
        (step(deletion("mount"), &[7]), Some(Outcome::Held)),
    ];
    let (steps, expected): (Vec<_>, Vec<_>) = table.into_iter().unzip();
    assert_eq!(outcomes(&steps, &locked(UnitId::named("busy"))), expected);
}

#[test]
fn a_provisional_change_is_not_held_before_it_has_been_planned_for_real() {
    assert_eq!(
        outcomes(
            &[step(workspace_change("net"), &[]), step(provisional("manual"), &[0])],
            &BTreeMap::new()
        ),
        [None, None]
    );
}

#[test]
fn a_step_starts_exactly_if_neither_it_nor_anything_before_it_is_gated() {
    let mut random = fastrand::Rng::with_seed(6);
    for _ in 0..500 {
        let steps = random_steps(&mut random);
        let found = outcomes(&steps, &BTreeMap::new());
        for (step, outcome) in steps.iter().zip(&found) {
            // In these steps, the removals are the gated ones.
            let waits =
                step.is_removal() || step.after.iter().any(|before| found[*before].is_some());
            assert_eq!(*outcome, waits.then_some(Outcome::Held));
        }
    }
}

#[test]
fn a_run_that_starts_nothing_reports_each_change_once_and_never_as_applied() {
    let mut random = fastrand::Rng::with_seed(8);
    for _ in 0..300 {
        let mut steps = random_steps(&mut random);
        let unchanged = VaultWrite { name: NodeName::new("unchanged"), ..VaultWrite::default() };
        steps.push(Step::new(Task::Write(Box::new(unchanged)), Vec::new()));
        let judged = plan_of(&steps);
        let approvals =
            operator::approve(&PlanId::typed("deadbeef"), &[], "operator", &judged).unwrap();
        let gate = Gate::new(&judged, &approvals);
        let locks = if random.bool() { locked(UnitId::Vault) } else { BTreeMap::new() };
        let ended = steps
            .iter()
            .zip(before_start(&steps, &gate, &locks))
            .map(|(step, ending)| (step, ending.unwrap()))
            .collect();
        let report = conclude(
            &gate,
            &Executed { ended, used_grants: Vec::new(), applied: Vec::new() },
            &Contents::default(),
        )
        .report;

        let reported: Vec<_> =
            report.results.iter().map(|line| (&line.name, line.action)).collect();
        assert_eq!(
            reported,
            judged
                .plan
                .changes
                .iter()
                .map(|change| (&change.name, change.action))
                .collect::<Vec<_>>()
        );
        assert_ne!(report.verdict(), Verdict::Applied);
        assert_eq!(report.verdict() == Verdict::Locked, !locks.is_empty());
    }
}
