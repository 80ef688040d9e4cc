//! Keeps the part of the steps that a request selects.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::step::Step;
use crate::base::error::{Error, Result, suggest};
use crate::model::ids::{NodeName, UnitId};

/// The steps that `targets` name, and all that they depend on.
pub fn targets(steps: Vec<Step>, targets: &[String]) -> Result<Vec<Step>> {
    let keep = needed_for(&steps, targets)?;
    Ok(retain(steps, &keep))
}

/// The steps that write exactly these nodes.
pub fn writes_of(steps: Vec<Step>, names: &BTreeSet<NodeName>) -> Vec<Step> {
    let is_kept = |step: &Step| !step.is_removal() && names.contains(step.name());
    let keep: Vec<bool> = steps.iter().map(is_kept).collect();
    retain(steps, &keep)
}

/// For each step, whether it is one of `targets` or a dependency of one.
fn needed_for(steps: &[Step], targets: &[String]) -> Result<Vec<bool>> {
    let names = steps.iter().map(|step| step.name().as_str());
    let known: HashSet<&str> = names.chain([UnitId::VAULT_NAME]).collect();
    if let Some(unknown) = targets.iter().find(|target| !known.contains(target.as_str())) {
        return Err(Error::new(
            format!("the target `{unknown}` is neither declared nor in state"),
            suggest(
                unknown,
                known,
                "name a resource, a Workspace or `vault`, with one --target each",
            ),
        ));
    }
    let wanted: HashSet<&str> = targets.iter().map(String::as_str).collect();
    let is_wanted = |step: &Step| {
        wanted.contains(step.name().as_str()) || wanted.contains(step.unit().as_str())
    };
    let mut todo: Vec<usize> = (0..steps.len()).filter(|index| is_wanted(&steps[*index])).collect();
    let mut keep = vec![false; steps.len()];
    while let Some(index) = todo.pop() {
        if !keep[index] {
            keep[index] = true;
            todo.extend(&steps[index].after);
        }
    }
    Ok(keep)
}

/// Keeps the steps that `keep` marks, and renumbers their references to each other.
fn retain(steps: Vec<Step>, keep: &[bool]) -> Vec<Step> {
    let kept: HashMap<usize, usize> = (0..steps.len())
        .filter(|index| keep[*index])
        .enumerate()
        .map(|(new, old)| (old, new))
        .collect();
    let renumber =
        |indexes: &[usize]| indexes.iter().filter_map(|index| kept.get(index).copied()).collect();
    let steps = steps.into_iter().zip(keep).filter(|(_, keep)| **keep);
    steps
        .map(|(step, _)| Step {
            after: renumber(&step.after),
            inside: renumber(&step.inside),
            ..step
        })
        .collect()
}
