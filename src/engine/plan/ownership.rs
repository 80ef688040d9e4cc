//! Keeps a plan from overwriting or deleting the objects of the other projects in its store.

use std::collections::HashSet;

use super::context::RunContext;
use super::step::{Step, vault_steps};
use crate::base::error::{Problem, Result};
use crate::model::ids::NodeName;
use crate::state::others::{self, OtherProject};
use crate::vault::plan::owners::{Conflict, Harm, Published};
use crate::vault::stored::index::Entry;
use crate::vault::{Owners, VaultIndex};
use crate::vault_api::Cluster;
use crate::workspace::WorkspaceIndex;

/// The other projects in the store.
#[derive(Default)]
pub struct Others {
    projects: Vec<OtherProject>,
    /// The Vault index of each project, if it can be read.
    indexes: Vec<(String, VaultIndex)>,
    published: Vec<Published>,
}

impl Others {
    /// `own` is this project's index. Its own earlier state is no other project: neither the copy
    /// that an interrupted rename leaves, nor what stayed behind when it started anew under a new name.
    /// Its environments in other Vaults are left out too, since they can share nothing with it.
    pub async fn load(context: &RunContext<'_>, own: &VaultIndex) -> Result<Self> {
        let mut others = Self::default();
        for other in others::of(context.store).await? {
            if !context.lineage.is_empty() && other.lineage == context.lineage {
                continue;
            }
            if context.project.is_sibling(&other.name) && own.is_apart_from(&other.contents) {
                continue;
            }
            let index = VaultIndex::read(&other.contents).ok();
            let is_left_behind = context.project.neighbour_named(&other.name).is_none()
                && index.as_ref().is_some_and(|index| share_an_object(index, own))
                && context.project.has_lost(&other).await?;
            if !is_left_behind {
                others.add(other, index);
            }
        }
        Ok(others)
    }

    /// A project that keeps its state somewhere else.
    pub fn of_one(other: OtherProject) -> Result<Self> {
        let (index, mut others) = (VaultIndex::read(&other.contents)?, Self::default());
        others.add(other, Some(index));
        Ok(others)
    }

    fn add(&mut self, other: OtherProject, index: Option<VaultIndex>) {
        // Countersign 0.1 recorded only the cluster of the Vault resources.
        let places = other.contents.places().ok().flatten();
        let cluster = places
            .and_then(|places| Some(Cluster::from_text(&places.secret_store_cluster?)))
            .or_else(|| index.as_ref()?.bound_cluster());
        let published = |name: NodeName| {
            let path = WorkspaceIndex::read(&other.contents, &name).ok()??.published_at?;
            Some(Published { project: other.name.clone(), cluster: cluster.clone()?, path })
        };
        self.published.extend(other.contents.workspaces().into_iter().filter_map(published));
        self.indexes.extend(index.map(|index| (other.name.clone(), index)));
        self.projects.push(other);
    }

    pub fn all(&self) -> &[OtherProject] {
        &self.projects
    }

    pub fn is_empty(&self) -> bool {
        self.projects.is_empty()
    }

    pub fn owners(&self, cluster: Option<&Cluster>) -> Owners<'_> {
        Owners::of(cluster, &self.indexes, &self.published)
    }

    pub fn index_of(&self, project: &str) -> Option<&VaultIndex> {
        self.indexes.iter().find(|(name, _)| name == project).map(|(_, index)| index)
    }

    pub fn has_project(&self, project: &str) -> bool {
        self.projects.iter().any(|other| other.name == project)
    }

    /// Whether the state of `project` has a Workspace or a Vault resource `name`.
    pub fn has_node(&self, project: &str, name: &NodeName) -> bool {
        let mut states = self.projects.iter().filter(|other| other.name == project);
        self.index_of(project).is_some_and(|index| index.resources.contains_key(name.as_str()))
            || states.any(|other| other.contents.has_workspace(name))
    }

    /// Whether `project` is known to use another Vault than `cluster`.
    pub fn is_elsewhere(&self, project: &str, cluster: Option<&Cluster>) -> bool {
        let theirs = self.index_of(project).and_then(VaultIndex::bound_cluster);
        theirs.zip(cluster).is_some_and(|(theirs, own)| theirs != *own)
    }

    /// A warning for each project whose objects cannot be told.
    pub fn unreadable(&self) -> impl Iterator<Item = Problem> {
        self.projects.iter().filter(|other| self.index_of(&other.name).is_none()).map(|other| {
            Problem::new(
                format!("the state of the project `{}` cannot be read, so this plan may overwrite its objects", other.name),
                "run `countersign state verify` in that project",
            )
        })
    }

    /// The steps that would harm another project's object in `cluster`, each with its problem.
    /// `index` is this project's own.
    pub fn conflicts(
        &self,
        context: &RunContext<'_>,
        steps: &[Step],
        index: &VaultIndex,
        cluster: Option<&Cluster>,
    ) -> Vec<(NodeName, Problem)> {
        let (writes, removals) = vault_steps(steps);
        let problem = |Conflict { name, owner, harm }: Conflict<'_>| {
            let condition =
                if cluster.is_some() { "" } else { ", if both projects use the same Vault" };
            let way_out = match harm {
                _ if context.project.is_sibling(owner) => format!(
                    "`{owner}` is another environment in the same Vault: give each its own `vault.address` or `vault.namespace`, or put `<var:environment>` into the path"
                ),
                Harm::Overwrites(_) if !index.resources.contains_key(name.as_str()) => format!(
                    "choose another path; or, to move the object here, remove its manifest from `{owner}`"
                ),
                Harm::Overwrites(_) => format!(
                    "remove its manifest from this project or from `{owner}`; an object that both manage stays in Vault"
                ),
                Harm::Moves(_) | Harm::Deletes(_) => format!("first remove that from `{owner}`"),
            };
            let next_step = match context.project.neighbour_named(owner) {
                Some(_) => way_out,
                None => format!("{way_out}; {}", advice_if_gone(context, owner)),
            };
            let problem = Problem::new(
                format!("`{name}` {harm}, which the project `{owner}` manages{condition}"),
                next_step,
            );
            (
                name.clone(),
                Problem { place: context.loaded.manifests.place_of(&name).cloned(), ..problem },
            )
        };
        let mut conflicts = self.owners(cluster).conflicts(&writes, &removals, index);
        // Environments have the same paths by design. If they share a Vault too, the apply finds out.
        let project = context.project;
        let is_apart = |owner: &str| {
            project.is_sibling(owner)
                || project
                    .neighbour_named(owner)
                    .is_some_and(|other| !other.is_counterpart_of(&project.config))
        };
        conflicts.retain(|conflict| cluster.is_some() || !is_apart(conflict.owner));
        conflicts.into_iter().map(problem).collect()
    }
}

fn share_an_object(one: &VaultIndex, other: &VaultIndex) -> bool {
    let objects = |index: &VaultIndex| -> HashSet<String> {
        index.resources.values().filter_map(Entry::object).collect()
    };
    one.bound_cluster() == other.bound_cluster() && !objects(one).is_disjoint(&objects(other))
}

/// The next step for something that belongs to `owner`, a project with no folder in the repository.
pub fn advice_if_gone(context: &RunContext<'_>, owner: &str) -> String {
    format!(
        "if `{owner}` is gone from the default branch, take over what this project declares with \
         `{}`, or retire it by deleting its folder `{owner}` from {}",
        take_command((&context.project.folder(), context.project.environment()), (owner, None)),
        context.store.describe()
    )
}

/// One side of a hand-over: a project's folder, and its environment.
pub type Side<'a> = (&'a str, Option<&'a str>);

/// The command is for the repository's root.
pub fn take_command((taker, to): Side<'_>, (giver, from): Side<'_>) -> String {
    let [taker, giver] = [taker, giver].map(|folder| if folder.is_empty() { "." } else { folder });
    let to_flag = to.map(|name| format!(" --env {name}")).unwrap_or_default();
    let from_flag =
        from.filter(|_| from != to).map(|name| format!(" --from-env {name}")).unwrap_or_default();
    format!("countersign -C {taker} state take --from {giver}{to_flag}{from_flag}")
}
