//! Groups the units that have changes into waves, for a CI matrix. Separate CI jobs can apply
//! the units of one wave at the same time, because none of them depends on a change in another.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::step::Step;
use crate::model::graph::{Edge, Graph};
use crate::model::ids::UnitId;
use crate::model::plan::Plan;

/// The waves, in the order in which they have to be applied.
pub fn of(steps: &[Step], plan: &Plan) -> Vec<Vec<UnitId>> {
    let changed: HashSet<&str> = plan
        .changes
        .iter()
        .filter(|change| change.unit().is_some())
        .map(|change| change.name.as_str())
        // A denied change needs a job too, so that the denial fails the run.
        .chain(
            plan.failures
                .iter()
                .filter(|failure| failure.is_denial)
                .map(|failure| failure.name.as_str()),
        )
        .collect();
    let has_work = steps.iter().map(|step| changed.contains(step.name().as_str())).collect();
    let work = Work { steps, order: dependency_order(steps), has_work };

    let vault_wave = work.vault_wave();
    let mut waves: BTreeMap<usize, BTreeSet<UnitId>> = BTreeMap::new();
    for (index, earliest) in work.earliest_waves(Some(vault_wave)).into_iter().enumerate() {
        if work.has_work[index] {
            let unit = steps[index].unit();
            let wave = if unit == UnitId::Vault { None } else { earliest };
            waves.entry(wave.unwrap_or(vault_wave)).or_default().insert(unit);
        }
    }
    waves.into_values().map(Vec::from_iter).collect()
}

struct Work<'a> {
    steps: &'a [Step],
    /// The steps' indexes, each after those that it depends on.
    order: Vec<usize>,
    /// For each step, whether the plan has a change for it.
    has_work: Vec<bool>,
}

impl Work<'_> {
    /// For each step, the first wave that comes after every change that the step depends on.
    /// While `vault_wave` is unknown, so is the wave of a step that depends on a change in Vault.
    fn earliest_waves(&self, vault_wave: Option<usize>) -> Vec<Option<usize>> {
        let mut earliest = vec![Some(0); self.steps.len()];
        // For each step, the first wave in which its dependants can run.
        let mut for_dependants = earliest.clone();
        for &index in &self.order {
            let step = &self.steps[index];
            let own = step
                .after
                .iter()
                .try_fold(0, |wave, before| Some(for_dependants[*before]?.max(wave)));
            earliest[index] = own;
            for_dependants[index] = match (self.has_work[index], step.is_workspace()) {
                (false, _) => own,
                (true, true) => own.map(|wave| wave + 1),
                (true, false) => vault_wave.zip(own).map(|(vault, own)| own.max(vault + 1)),
            };
        }
        earliest
    }

    /// All Vault resources are one unit, so they share one wave. That wave comes after every
    /// changed Workspace that a resource depends on, unless that Workspace depends on a change in
    /// Vault.
    fn vault_wave(&self) -> usize {
        let mut is_needed_by_vault = vec![false; self.steps.len()];
        for &index in self.order.iter().rev() {
            if is_needed_by_vault[index] || !self.steps[index].is_workspace() {
                for &before in &self.steps[index].after {
                    is_needed_by_vault[before] = true;
                }
            }
        }
        let earliest = self.earliest_waves(None);
        let before_vault = (0..self.steps.len()).filter(|&index| {
            is_needed_by_vault[index] && self.has_work[index] && self.steps[index].is_workspace()
        });
        before_vault.filter_map(|index| Some(earliest[index]? + 1)).max().unwrap_or(0)
    }
}

/// A removal may depend on a step that is listed after it, so the steps' own order is not enough.
pub fn dependency_order(steps: &[Step]) -> Vec<usize> {
    let numbers: Vec<String> = (0..steps.len()).map(|index| index.to_string()).collect();
    let edges = steps.iter().zip(&numbers).flat_map(|(step, own)| {
        step.after.iter().map(|before| (own.as_str(), numbers[*before].as_str(), Edge::Declared))
    });
    let graph = Graph::new(numbers.iter().map(String::as_str), edges);
    graph.order().iter().filter_map(|number| number.parse().ok()).collect()
}
