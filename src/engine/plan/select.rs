//! Keeps a part of the steps, for `--target` and for a run that only repairs.

use std::collections::{HashMap, HashSet};

use super::step::Step;
use crate::base::error::{Error, Result, suggest};
use crate::model::plan::VAULT_UNIT;

/// Keeps the steps that `targets` name and those that they wait for.
pub fn narrow(steps: Vec<Step>, targets: &[String]) -> Result<Vec<Step>> {
    let (names, wanted): (HashSet<&str>, HashSet<&str>) =
        (steps.iter().map(Step::name).collect(), targets.iter().map(String::as_str).collect());
    if let Some(unknown) =
        targets.iter().find(|target| *target != VAULT_UNIT && !names.contains(target.as_str()))
    {
        let next_step = suggest(
            unknown,
            steps.iter().map(Step::name).chain([VAULT_UNIT]),
            "name a resource, a Workspace or `vault`, with one --target each",
        );
        return Err(Error::new(
            format!("the target `{unknown}` is neither declared nor in state"),
            next_step,
        ));
    }
    let mut keep = vec![false; steps.len()];
    let mut todo: Vec<usize> = (0..steps.len())
        .filter(|index| {
            wanted.contains(steps[*index].name()) || wanted.contains(steps[*index].unit())
        })
        .collect();
    while let Some(index) = todo.pop() {
        if !std::mem::replace(&mut keep[index], true) {
            todo.extend(&steps[index].after);
        }
    }
    Ok(retain(steps, keep))
}

pub fn retain(steps: Vec<Step>, keep: Vec<bool>) -> Vec<Step> {
    let kept: HashMap<usize, usize> = (0..steps.len())
        .filter(|index| keep[*index])
        .enumerate()
        .map(|(new, old)| (old, new))
        .collect();
    let renumber =
        |indexes: &[usize]| indexes.iter().filter_map(|index| kept.get(index).copied()).collect();
    let steps = steps.into_iter().zip(keep).filter(|(_, keep)| *keep);
    steps
        .map(|(step, _)| Step {
            after: renumber(&step.after),
            inside: renumber(&step.inside),
            task: step.task,
        })
        .collect()
}
