//! Which grants and held changes a run leaves behind.

use std::collections::BTreeSet;

use crate::approval::approvals::Approvals;
use crate::approval::gate::Gate;
use crate::approval::record::{RunResults, StepResult, after_run, open_repairs};
use crate::model::change::{Cause, Change};
use crate::model::ids::{Fingerprint, NodeId, NodeName};
use crate::model::plan::Coverage;
use crate::model::settings::GateMode;
use crate::state::format::record::{Grant, ProjectRecord};
use crate::testing::{deletion, judged, repair, rules, workspace_change};

fn with_grant(change: &Change) -> ProjectRecord {
    ProjectRecord {
        grants: Vec::from_iter(Grant::for_change(change, vec!["reviewer".into()], Some(1))),
        ..ProjectRecord::default()
    }
}

#[test]
fn a_grant_stays_only_while_its_change_may_still_run() {
    let change = deletion("a");
    let own = || StepResult::Unfinished(change.fingerprint.clone().unwrap());
    let other = || StepResult::Unfinished(Fingerprint::new("another"));
    let targets = || Coverage::Targets(BTreeSet::new());
    let table = [
        (Coverage::Whole, Some(StepResult::Settled), false),
        (Coverage::Whole, Some(own()), true),
        (Coverage::Whole, Some(other()), false),
        (Coverage::Whole, Some(StepResult::Postponed), true),
        (Coverage::Whole, Some(StepResult::Unseen), true),
        (Coverage::Whole, None, false),
        (targets(), Some(StepResult::Settled), false),
        (targets(), None, true),
        (Coverage::Repairs, None, true),
    ];
    for (number, (coverage, result, stays)) in table.into_iter().enumerate() {
        let mut record = with_grant(&change);
        let mut judged = judged(Vec::new(), &rules(GateMode::Destructive), &record);
        judged.plan.coverage = coverage;
        let approvals = Approvals::none(&record);
        let steps = Vec::from_iter(result.map(|result| (change.node(), result)));
        after_run(
            &mut record,
            &Gate::new(&judged, &approvals),
            &RunResults { steps: &steps, held: &[], workspaces: &BTreeSet::new() },
        );
        assert_eq!(record.grants.len(), usize::from(stays), "row {number}");
    }
}

#[test]
fn a_review_that_an_overlapping_run_has_used_gives_no_second_grant() {
    let change = deletion("a");
    let judged =
        judged(vec![change.clone()], &rules(GateMode::Destructive), &ProjectRecord::default());
    let approvals = Approvals { grants: with_grant(&change).grants, ..Approvals::default() };
    let steps = [(change.node(), StepResult::Postponed)];
    for (read_meanwhile, grants) in [(vec![], 1), (vec![1], 0)] {
        let mut newer =
            ProjectRecord { read_pull_requests: read_meanwhile, ..ProjectRecord::default() };
        after_run(
            &mut newer,
            &Gate::new(&judged, &approvals),
            &RunResults { steps: &steps, held: &[], workspaces: &BTreeSet::new() },
        );
        assert_eq!(newer.grants.len(), grants);
    }
}

#[test]
fn an_open_repair_keeps_the_kind_of_its_node() {
    let name = NodeName::new("a");
    assert_eq!(open_repairs(&with_grant(&repair("a"))), [NodeId::Resource(name.clone())].into());
    assert_eq!(
        open_repairs(&with_grant(&Change { cause: Cause::Drift, ..workspace_change("a") })),
        [NodeId::Workspace(name)].into()
    );
    assert_eq!(open_repairs(&with_grant(&deletion("a"))), [].into());
}
