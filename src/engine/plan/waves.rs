//! Orders the units that have changes into waves. Those of one wave can be applied by separate
//! jobs at once, since none of them brings in work of another's.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::step::Step;
use crate::model::graph::{Edge, Graph};
use crate::model::ids::UnitId;
use crate::model::plan::Plan;

pub fn of(steps: &[Step], plan: &Plan) -> Vec<Vec<UnitId>> {
    let numbers: Vec<String> = (0..steps.len()).map(|index| index.to_string()).collect();
    let edges = steps.iter().zip(&numbers).flat_map(|(step, own)| {
        step.after.iter().map(|before| (own.as_str(), numbers[*before].as_str(), Edge::Declared))
    });
    let order: Vec<usize> = Graph::new(numbers.iter().map(String::as_str), edges)
        .order()
        .iter()
        .filter_map(|number| number.parse().ok())
        .collect();
    let changed: HashSet<&str> = plan
        .changes
        .iter()
        .filter(|change| change.unit().is_some())
        .map(|change| change.name.as_str())
        .collect();
    let has_work = |index: usize| changed.contains(steps[index].name().as_str());

    // The wave after all that a step waits for. `None` behind a change in Vault, until that has its wave.
    let earliest = |vault: Option<usize>| {
        let mut next = vec![Some(0); steps.len()];
        let mut own = next.clone();
        for index in &order {
            own[*index] = steps[*index]
                .after
                .iter()
                .try_fold(0, |wave, before| Some(next[*before]?.max(wave)));
            next[*index] = match (has_work(*index), steps[*index].is_workspace()) {
                (false, _) => own[*index],
                (true, true) => own[*index].map(|wave| wave + 1),
                (true, false) => vault.zip(own[*index]).map(|(vault, own)| own.max(vault + 1)),
            };
        }
        own
    };
    // Vault is one unit, so it comes after every Workspace that it needs and that does not need it.
    let without_vault = earliest(None);
    let mut needed = vec![false; steps.len()];
    for index in order.iter().rev() {
        if needed[*index] || !steps[*index].is_workspace() {
            steps[*index].after.iter().for_each(|before| needed[*before] = true);
        }
    }
    let before_vault = order
        .iter()
        .filter(|index| needed[**index] && has_work(**index) && steps[**index].is_workspace());
    let vault =
        before_vault.filter_map(|index| Some(without_vault[*index]? + 1)).max().unwrap_or(0);

    let mut waves: BTreeMap<usize, BTreeSet<UnitId>> = BTreeMap::new();
    for (index, wave) in
        earliest(Some(vault)).into_iter().enumerate().filter(|(index, _)| has_work(*index))
    {
        let unit = steps[index].unit();
        let wave = if unit == UnitId::Vault { vault } else { wave.unwrap_or(vault) };
        waves.entry(wave).or_default().insert(unit);
    }
    waves.into_values().map(Vec::from_iter).collect()
}
