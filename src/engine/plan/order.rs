//! The graph as steps: writes in dependency order, removals in the reverse of the order they were made in.

use std::collections::{BTreeMap, HashMap};

use super::step::{Step, Task, resource_key, workspace_key};
use crate::base::error::Result;
use crate::engine::Loaded;
use crate::model::graph::{Edge, Graph};
use crate::model::plan::VAULT_UNIT;
use crate::state::Contents;
use crate::vault::{self, VaultPlan};
use crate::workspace::{self, WorkspaceStep};

/// Writes come first, each after all that it waits for. Workspaces are not planned yet.
pub fn build(
    loaded: &Loaded,
    mut vault: VaultPlan,
    mut workspaces: BTreeMap<String, WorkspaceStep>,
    index: &vault::VaultIndex,
    contents: &Contents,
) -> Result<Vec<Step>> {
    let mut stored = BTreeMap::new();
    for unit in contents.units().into_iter().filter(|unit| *unit != VAULT_UNIT) {
        stored.extend(workspace::WorkspaceIndex::read(contents, unit)?.map(|index| (unit, index)));
    }
    let removed: Vec<&str> = stored
        .keys()
        .copied()
        .filter(|name| workspaces.values().all(|step| step.stored_as != *name))
        .collect();

    let order = loaded.graph.order();
    let position: HashMap<&str, usize> =
        order.iter().enumerate().map(|(index, name)| (*name, index)).collect();
    let mut steps = Vec::new();
    for name in &order {
        let task = vault
            .writes
            .remove(*name)
            .map(|step| Task::Write(Box::new(step)))
            .or_else(|| Some(Task::Workspace(Box::new(workspaces.remove(*name)?))));
        let after = loaded
            .graph
            .parents(name)
            .iter()
            .filter_map(|parent| position.get(parent).copied())
            .collect();
        steps.extend(task.map(|task| Step { task, after, inside: Vec::new() }));
    }
    for removal in vault.removals {
        let after = removal
            .successor
            .as_deref()
            .and_then(|name| position.get(name).copied())
            .into_iter()
            .collect();
        steps.push(Step { task: Task::Remove(Box::new(removal)), after, inside: Vec::new() });
    }
    let unplanned = |name: &str| {
        Task::RemoveWorkspace(Box::new(workspace::WorkspaceRemoval {
            name: name.to_owned(),
            ..Default::default()
        }))
    };
    steps.extend(removed.into_iter().map(|name| Step {
        task: unplanned(name),
        after: Vec::new(),
        inside: Vec::new(),
    }));
    if steps.len() > order.len() {
        order_removals(&mut steps, index, &stored);
    }
    Ok(steps)
}

/// A removal waits for the steps of all that depended on it when it was last applied.
fn order_removals(
    steps: &mut [Step],
    index: &vault::VaultIndex,
    workspaces: &BTreeMap<&str, workspace::WorkspaceIndex>,
) {
    let resources = index
        .resources
        .iter()
        .map(|(key, entry)| (resource_key(key), entry.name(key), &entry.dependencies));
    let nodes: Vec<(String, &str, &Vec<String>)> = resources
        .chain(workspaces.iter().map(|(name, index)| (workspace_key(name), *name, &index.parents)))
        .collect();
    let mut keys_by_name: HashMap<&str, Vec<&str>> = HashMap::new();
    nodes.iter().for_each(|(key, name, _)| keys_by_name.entry(name).or_default().push(key));
    let keys_of = |name: &String| keys_by_name.get(name.as_str()).cloned().unwrap_or_default();
    let declared: Vec<(&str, &str)> = nodes
        .iter()
        .flat_map(|(key, _, parents)| {
            parents.iter().flat_map(keys_of).map(|parent| (key.as_str(), parent))
        })
        .collect();
    let hierarchy = index.hierarchy();
    let inside: Vec<(String, String)> = index
        .resources
        .iter()
        .flat_map(|(key, entry)| {
            hierarchy
                .surroundings(entry.item(key))
                .into_iter()
                .map(|around| (resource_key(key), resource_key(around)))
        })
        .collect();

    let graph_with = |declared_as| {
        let implied =
            inside.iter().map(|(inner, outer)| (inner.as_str(), outer.as_str(), Edge::Implied));
        Graph::new(
            nodes.iter().map(|(key, ..)| key.as_str()),
            declared.iter().map(|(from, to)| (*from, *to, declared_as)).chain(implied),
        )
    };
    // A run that stopped halfway through reversing a dependency leaves a cycle in state.
    let graph = Some(graph_with(Edge::Declared))
        .filter(|graph| graph.cycles().is_empty())
        .unwrap_or_else(|| graph_with(Edge::Implied));
    let step_of: HashMap<String, usize> = steps
        .iter()
        .enumerate()
        .filter_map(|(index, step)| Some((step.stored_key()?, index)))
        .collect();
    let pair = |child: &str, parent: &str| Some((*step_of.get(child)?, *step_of.get(parent)?));
    for (child, parent) in
        graph.edges().into_iter().filter_map(|(child, parent, _)| pair(child, parent))
    {
        if steps[parent].is_removal() && !steps[parent].after.contains(&child) {
            steps[parent].after.push(child);
        }
    }
    for (inner, outer) in inside.iter().filter_map(|(inner, outer)| pair(inner, outer)) {
        if steps[inner].is_removal() && steps[outer].is_removal() {
            steps[inner].inside.push(outer);
        }
    }
}
