//! The graph as steps: writes in dependency order, removals in the reverse of the order they were made in.

use std::collections::{BTreeMap, HashMap, HashSet};

use crate::base::error::{Error, Result, suggest};
use crate::engine::Loaded;
use crate::model::graph::{Edge, Graph};
use crate::model::plan::{Change, VAULT_UNIT};
use crate::state::Contents;
use crate::vault::{self, VaultPlan};
use crate::workspace::{self, WorkspaceStep};

pub enum Task {
    Write(Box<vault::WriteStep>),
    Remove(Box<vault::RemoveStep>),
    Workspace(Box<WorkspaceStep>),
    RemoveWorkspace(Box<workspace::RemoveStep>),
}

pub struct Step {
    pub task: Task,
    /// Indexes of the steps that have to succeed first.
    pub after: Vec<usize>,
    /// For a removal: the removals of what it lies in. If one of those is held, so is this.
    pub inside: Vec<usize>,
}

impl Step {
    pub fn name(&self) -> &str {
        match &self.task {
            Task::Write(step) => &step.name,
            Task::Remove(step) => &step.change.name,
            Task::Workspace(step) => &step.name,
            Task::RemoveWorkspace(step) => &step.name,
        }
    }

    pub fn unit(&self) -> &str {
        if self.is_workspace() { self.name() } else { VAULT_UNIT }
    }

    pub fn is_workspace(&self) -> bool {
        matches!(self.task, Task::Workspace(_) | Task::RemoveWorkspace(_))
    }

    pub fn is_removal(&self) -> bool {
        matches!(self.task, Task::Remove(_) | Task::RemoveWorkspace(_))
    }

    /// The change that is certain; a follow-up is not.
    pub fn change(&self) -> Option<&Change> {
        match &self.task {
            Task::Write(step) => step.change.as_ref(),
            Task::Remove(step) => Some(&step.change),
            Task::Workspace(step) => step.change.as_ref(),
            Task::RemoveWorkspace(step) => Some(&step.change)
                .filter(|change| change.fingerprint.is_some() && step.failure.is_none()),
        }
    }

    /// The fingerprint that a grant for this step would have.
    pub fn fingerprint(&self) -> Option<&String> {
        let follow_up =
            if let Task::Write(step) = &self.task { step.follow_up.as_ref() } else { None };
        self.change().or(follow_up)?.fingerprint.as_ref()
    }

    /// Whether the plan lists its change. A replacement's deletion is part of that replacement.
    pub fn is_listed(&self) -> bool {
        !matches!(&self.task, Task::Remove(step) if !step.is_listed)
    }

    /// Why it cannot run, where the plan knows that already.
    pub fn failure(&self) -> Option<&Error> {
        match &self.task {
            Task::Write(step) => step.unsettled.as_ref(),
            Task::Remove(_) => None,
            Task::Workspace(step) => step.failure.as_ref(),
            Task::RemoveWorkspace(step) => step.failure.as_ref(),
        }
    }

    /// The key of the stored node that this step continues or removes.
    fn stored_key(&self) -> Option<String> {
        match &self.task {
            Task::Write(step) => step.continues.as_deref().map(resource_key),
            Task::Remove(step) => Some(resource_key(&step.key)),
            Task::Workspace(step) => Some(workspace_key(&step.stored_as)),
            Task::RemoveWorkspace(step) => Some(workspace_key(&step.name)),
        }
    }
}

pub fn of_vault<'s>(
    steps: impl IntoIterator<Item = &'s Step>,
) -> (Vec<&'s vault::WriteStep>, Vec<&'s vault::RemoveStep>) {
    let (mut writes, mut removals) = (Vec::new(), Vec::new());
    for step in steps {
        match &step.task {
            Task::Write(write) => writes.push(&**write),
            Task::Remove(removal) => removals.push(&**removal),
            Task::Workspace(_) | Task::RemoveWorkspace(_) => {}
        }
    }
    (writes, removals)
}

fn resource_key(key: &str) -> String {
    format!("resource {key}")
}

fn workspace_key(name: &str) -> String {
    format!("workspace {name}")
}

/// Writes come first, each after all that it waits for. Workspaces are not planned yet.
pub fn build(
    loaded: &Loaded,
    mut vault: VaultPlan,
    mut workspaces: BTreeMap<String, WorkspaceStep>,
    index: &vault::Index,
    contents: &Contents,
) -> Result<Vec<Step>> {
    let mut stored = BTreeMap::new();
    for unit in contents.units().into_iter().filter(|unit| *unit != VAULT_UNIT) {
        stored.extend(workspace::Index::read(contents, unit)?.map(|index| (unit, index)));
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
        Task::RemoveWorkspace(Box::new(workspace::RemoveStep {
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
    index: &vault::Index,
    workspaces: &BTreeMap<&str, workspace::Index>,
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
    let layout = index.layout();
    let inside: Vec<(String, String)> = index
        .resources
        .iter()
        .flat_map(|(key, entry)| {
            layout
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
