//! Selecting and scheduling steps, on random graphs.

use std::collections::{BTreeMap, BTreeSet};

use super::schedule::{Bounds, Schedule};
use super::select;
use super::step::{Step, Task};
use crate::model::change::{Action, Change, ChangeKind};
use crate::model::ids::NodeName;
use crate::model::plan::Plan;
use crate::testing::{deletion, edit, workspace_change};
use crate::vault::{VaultRemoval, VaultWrite};
use crate::workspace::{WorkspaceRemoval, WorkspaceStep};

/// The step that carries out `change`, after the steps at the indexes `after`.
pub fn step(change: Change, after: &[usize]) -> Step {
    let name = change.name.clone();
    let task = match (change.kind, change.action) {
        (ChangeKind::Workspace, Action::Delete) => {
            Task::RemoveWorkspace(Box::new(WorkspaceRemoval {
                name,
                change: Some(change),
                failure: None,
            }))
        }
        (ChangeKind::Workspace, _) => {
            let mut step = WorkspaceStep::default();
            (step.name, step.stored_as, step.change) = (name.clone(), name, Some(change));
            Task::Workspace(Box::new(step))
        }
        (_, Action::Delete) => Task::Remove(Box::new(VaultRemoval {
            key: name.to_string(),
            change,
            successor: None,
            is_listed: true,
            was_made_once: false,
            ignore_failures: false,
        })),
        _ => Task::Write(Box::new(VaultWrite {
            name,
            change: Some(change),
            ..VaultWrite::default()
        })),
    };
    Step::new(task, after.to_vec())
}

/// As in a real plan, writes come first, and each step comes after some of those before it.
pub fn random_steps(random: &mut fastrand::Rng) -> Vec<Step> {
    let count = random.usize(1..25);
    let writes = random.usize(..=count);
    let one = |index: usize| {
        let name = format!("n{index}");
        let change = match (index < writes, random.bool()) {
            (true, true) => edit(&name, 0),
            (true, false) => workspace_change(&name),
            (false, true) => deletion(&name),
            (false, false) => Change { action: Action::Delete, ..workspace_change(&name) },
        };
        step(change, &(0..index).filter(|_| random.u8(..7) == 0).collect::<Vec<_>>())
    };
    (0..count).map(one).collect()
}

#[test]
fn every_step_runs_once_in_order_within_the_bounds_and_no_slot_stays_idle() {
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..1000 {
        let steps = random_steps(&mut random);
        let bounds = Bounds { vault: random.usize(1..4), workspaces: random.usize(1..3) };
        let bound =
            |step: &Step| if step.is_workspace() { bounds.workspaces } else { bounds.vault };
        let alike = |running: &[usize], step: &Step| {
            running
                .iter()
                .map(|index| &steps[*index])
                .filter(|other| {
                    (other.is_workspace(), other.is_removal())
                        == (step.is_workspace(), step.is_removal())
                })
                .count()
        };
        let mut schedule = Schedule::new(&steps, bounds);
        let mut running = Vec::new();
        let mut ended = BTreeSet::new();
        loop {
            while let Some(index) = schedule.start_next() {
                let step = &steps[index];
                assert!(!ended.contains(&index) && !running.contains(&index));
                assert!(
                    step.after.iter().all(|before| ended.contains(before))
                        && alike(&running, step) < bound(step)
                );
                assert!(
                    !step.is_removal()
                        || running.iter().all(|other: &usize| steps[*other].is_removal())
                );
                running.push(index);
            }
            for (index, step) in steps.iter().enumerate().filter(|(_, step)| !step.is_removal()) {
                let is_ready = !ended.contains(&index)
                    && !running.contains(&index)
                    && step.after.iter().all(|before| ended.contains(before));
                assert!(!is_ready || alike(&running, step) == bound(step));
            }
            if running.is_empty() {
                break;
            }
            let index = running.swap_remove(random.usize(..running.len()));
            ended.insert(index);
            schedule.finish(index);
        }
        assert_eq!(ended.len(), steps.len());
    }
}

#[test]
fn a_target_brings_all_that_it_waits_for_and_nothing_else() {
    let edges = |steps: &[Step]| -> BTreeMap<NodeName, Vec<NodeName>> {
        steps
            .iter()
            .map(|step| {
                (
                    step.name().clone(),
                    step.after.iter().map(|before| steps[*before].name().clone()).collect(),
                )
            })
            .collect()
    };
    let mut random = fastrand::Rng::with_seed(4);
    for _ in 0..500 {
        let steps = random_steps(&mut random);
        let all = edges(&steps);
        let target = steps[random.usize(..steps.len())].name().clone();
        let kept = edges(&select::targets(steps, &[target.to_string()]).unwrap());
        assert!(kept.contains_key(&target));
        for (name, after) in &kept {
            assert_eq!(*after, all[name]);
            assert!(*name == target || kept.values().any(|after| after.contains(name)));
        }
    }
}

#[test]
fn a_units_wave_comes_after_the_waves_of_the_units_that_it_waits_for() {
    let steps = [
        step(workspace_change("net"), &[]),
        step(edit("secret", 0), &[0]),
        step(edit("policy", 0), &[]),
        step(workspace_change("app"), &[1]),
        step(workspace_change("other"), &[]),
    ];
    let plan = Plan {
        changes: steps.iter().filter_map(|step| step.change().cloned()).collect(),
        ..Plan::default()
    };
    let waves: Vec<Vec<String>> = super::waves::of(&steps, &plan)
        .into_iter()
        .map(|wave| wave.into_iter().map(String::from).collect())
        .collect();
    assert_eq!(waves, [vec!["net", "other"], vec!["vault"], vec!["app"]]);
}
