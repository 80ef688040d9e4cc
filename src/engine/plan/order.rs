//! Puts the steps in order: writes follow the manifests' graph, and removals follow, in reverse,
//! the graph that the state remembers.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::step::{Step, Task};
use crate::base::error::Result;
use crate::model::change::Action;
use crate::model::graph::{Edge, Graph};
use crate::model::ids::NodeName;
use crate::state::Contents;
use crate::vault::{VaultIndex, VaultPlan};
use crate::workspace::{WorkspaceIndex, WorkspaceRemoval, WorkspaceStep};

/// Lists the writes in dependency order, then the removals.
pub fn steps(
    graph: &Graph,
    mut vault: VaultPlan,
    mut workspaces: BTreeMap<NodeName, WorkspaceStep>,
    index: &VaultIndex,
    contents: &Contents,
) -> Result<Vec<Step>> {
    let mut stored = BTreeMap::new();
    for name in contents.workspaces() {
        if let Some(index) = WorkspaceIndex::read(contents, &name)? {
            stored.insert(name, index);
        }
    }
    let continued: HashSet<NodeName> =
        workspaces.values().map(|step| step.stored_as.clone()).collect();

    let order = graph.order();
    let position: HashMap<&str, usize> =
        order.iter().enumerate().map(|(index, name)| (*name, index)).collect();
    let mut steps = Vec::new();
    for name in &order {
        let task = match (vault.writes.remove(*name), workspaces.remove(*name)) {
            (Some(write), _) => Task::Write(Box::new(write)),
            (None, Some(workspace)) => Task::Workspace(Box::new(workspace)),
            (None, None) => continue,
        };
        let parents = graph.parents(name).into_iter().filter_map(|parent| position.get(parent));
        steps.push(Step::new(task, parents.copied().collect()));
    }
    for removal in vault.removals {
        let successor = removal.successor.as_deref().and_then(|name| position.get(name)).copied();
        steps.push(Step::new(Task::Remove(Box::new(removal)), Vec::from_iter(successor)));
    }
    for name in stored.keys().filter(|name| !continued.contains(*name)) {
        let removal = WorkspaceRemoval { name: name.clone(), change: None, failure: None };
        steps.push(Step::new(Task::RemoveWorkspace(Box::new(removal)), Vec::new()));
    }
    if steps.len() > order.len() {
        order_removals(&mut steps, index, &stored);
    }
    Ok(steps)
}

// A resource and a Workspace in the state may share a name, so their keys in the graph have a
// prefix.
fn resource_key(key: &str) -> String {
    format!("resource {key}")
}

fn workspace_key(name: &str) -> String {
    format!("workspace {name}")
}

/// The key of the stored node that `step` continues or removes.
fn stored_key(step: &Step) -> Option<String> {
    match &step.task {
        Task::Write(step) => step.continues.as_deref().map(resource_key),
        Task::Remove(step) => Some(resource_key(&step.key)),
        Task::Workspace(step) => Some(workspace_key(&step.stored_as)),
        Task::RemoveWorkspace(step) => Some(workspace_key(&step.name)),
    }
}

/// Makes each removal wait for the nodes that depended on the removed node at the last apply.
fn order_removals(
    steps: &mut [Step],
    index: &VaultIndex,
    workspaces: &BTreeMap<NodeName, WorkspaceIndex>,
) {
    let hierarchy = index.hierarchy();
    let mut inside: Vec<(String, String)> = Vec::new();
    for (key, entry) in &index.resources {
        let around = hierarchy.surroundings(entry.item(key));
        inside.extend(around.into_iter().map(|outer| (resource_key(key), resource_key(outer))));
    }
    let step_of: HashMap<String, usize> = steps
        .iter()
        .enumerate()
        .filter_map(|(index, step)| Some((stored_key(step)?, index)))
        .collect();
    let pair = |child: &str, parent: &str| Some((*step_of.get(child)?, *step_of.get(parent)?));
    let is_deleted = |key: &str| {
        let change = step_of.get(key).and_then(|at| steps[*at].change());
        change.is_some_and(|change| change.action == Action::Delete)
    };
    // Vault revokes a mount's leases when the mount is deleted, and needs its connections for that.
    let connections = index.resources.iter().filter(|(_, entry)| entry.kind().revokes_leases);
    let last: HashMap<String, String> = connections
        .filter_map(|(key, entry)| {
            let mount = *hierarchy.containers_of(&entry.address).first()?;
            index.resources.get(mount)?.is_mount().then(|| (resource_key(key), resource_key(mount)))
        })
        .filter(|(connection, mount)| is_deleted(connection) && is_deleted(mount))
        .collect();
    let graph = stored_graph(index, workspaces, &inside, &last);
    for (connection, mount) in last.iter().filter_map(|(own, mount)| pair(own, mount)) {
        steps[mount].inside.push(connection);
    }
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

/// The graph as it was applied. `inside` pairs each resource with each mount or folder around it.
/// `last` maps each connection that is removed after its mount to that mount.
fn stored_graph(
    index: &VaultIndex,
    workspaces: &BTreeMap<NodeName, WorkspaceIndex>,
    inside: &[(String, String)],
    last: &HashMap<String, String>,
) -> Graph {
    let resources = index
        .resources
        .iter()
        .map(|(key, entry)| (resource_key(key), entry.name(key), &entry.dependencies));
    let workspaces =
        workspaces.iter().map(|(name, index)| (workspace_key(name), name.as_str(), &index.parents));
    let nodes: Vec<(String, &str, &Vec<String>)> = resources.chain(workspaces).collect();
    let mut keys_by_name: HashMap<&str, Vec<&str>> = HashMap::new();
    for (key, name, _) in &nodes {
        keys_by_name.entry(name).or_default().push(key);
    }
    let mut declared: Vec<(&str, &str)> = Vec::new();
    for (key, _, parents) in &nodes {
        let parents = parents.iter().filter_map(|name| keys_by_name.get(name.as_str())).flatten();
        declared.extend(parents.map(|parent| (key.as_str(), *parent)));
    }
    let graph_with = |declared_as| {
        let implied =
            inside.iter().map(|(inner, outer)| (inner.as_str(), outer.as_str(), Edge::Implied));
        let declared = declared.iter().map(|(from, to)| {
            (*from, *to, if last.contains_key(*from) { Edge::Implied } else { declared_as })
        });
        let reversed =
            last.iter().map(|(own, mount)| (mount.as_str(), own.as_str(), Edge::Declared));
        Graph::new(
            nodes.iter().map(|(key, ..)| key.as_str()),
            declared.chain(implied).chain(reversed),
        )
    };
    // A run that stopped halfway through reversing a dependency leaves a cycle in the state.
    // `Graph` drops implied edges until no cycle is left.
    let graph = graph_with(Edge::Declared);
    if graph.cycles().is_empty() { graph } else { graph_with(Edge::Implied) }
}
