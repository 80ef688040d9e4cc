//! Keeps a plan from harming the other projects in its store: from overwriting or deleting their
//! objects, and from making again what is being handed over from one of them.

use super::context::RunContext;
use super::step::{Step, Task, vault_steps};
use crate::base::error::{Problem, Result};
use crate::model::change::Action;
use crate::model::ids::{NodeName, UnitId};
use crate::state::Part;
use crate::state::others::{self, OtherProject};
use crate::state::store::Store;
use crate::vault::plan::owners::Conflict;
use crate::vault::{Owners, VaultIndex};
use crate::vault_api::Cluster;

/// The other projects in the store.
#[derive(Default)]
pub struct Others {
    projects: Vec<OtherProject>,
    /// The Vault index of each project, if it can be read.
    indexes: Vec<(String, VaultIndex)>,
}

impl Others {
    /// A copy of the state that has `lineage` is no other project: a rename that was interrupted
    /// leaves one.
    pub async fn load(store: &dyn Store, lineage: &str) -> Result<Self> {
        let mut projects = others::of(store).await?;
        projects.retain(|other| lineage.is_empty() || other.lineage != lineage);
        let index = |other: &OtherProject| {
            Some((other.name.clone(), VaultIndex::read(&other.contents).ok()?))
        };
        Ok(Self { indexes: projects.iter().filter_map(index).collect(), projects })
    }

    pub fn is_empty(&self) -> bool {
        self.projects.is_empty()
    }

    pub fn owners(&self, cluster: Option<&Cluster>) -> Owners<'_> {
        Owners::of(cluster, &self.indexes)
    }

    fn index_of(&self, project: &str) -> Option<&VaultIndex> {
        self.indexes.iter().find(|(name, _)| name == project).map(|(_, index)| index)
    }

    /// Whether the state of `project` has a Workspace or a Vault resource `name`. `None` if the
    /// project is not in this store.
    pub fn has_node(&self, project: &str, name: &NodeName) -> Option<bool> {
        let other = self.projects.iter().find(|other| other.name == project)?;
        let has_resource =
            self.index_of(project).is_some_and(|index| index.resources.contains_key(name.as_str()));
        Some(has_resource || other.contents.get(&UnitId::workspace(name), Part::Index).is_some())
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
            let next_step = if index.resources.contains_key(name.as_str()) {
                format!(
                    "first remove that object's manifest from this project or from `{owner}`; an object that both manage stays in Vault"
                )
            } else {
                format!("choose another path; or, to move it here, {}", take_from(context, owner))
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
        self.owners(cluster).conflicts(&writes, &removals, index).into_iter().map(problem).collect()
    }

    /// A problem for each new Workspace, token or CA whose name another project has in its state and
    /// no longer declares. Its manifest has moved here, and creating it would make it twice.
    pub fn in_transit(
        &self,
        context: &RunContext<'_>,
        steps: &[Step],
        cluster: Option<&Cluster>,
    ) -> Vec<Problem> {
        let (project, mut problems) = (context.project, Vec::new());
        let is_new = |step: &&Step| match &step.task {
            Task::Workspace(_) => context.contents.get(&step.stored_unit(), Part::Index).is_none(),
            Task::Write(write) => {
                write.entry.object().is_none()
                    && write.change.as_ref().is_some_and(|change| change.action == Action::Create)
            }
            Task::Remove(_) | Task::RemoveWorkspace(_) => false,
        };
        for other in &self.projects {
            let is_theirs = |step: &&Step| {
                self.has_node(&other.name, step.name()) == Some(true)
                    && (step.is_workspace() || !self.is_elsewhere(&other.name, cluster))
            };
            let shared: Vec<&Step> = steps.iter().filter(is_new).filter(is_theirs).collect();
            let Some(neighbour) = shared.first().and_then(|_| project.neighbour_named(&other.name))
            else {
                continue;
            };
            let declared = neighbour.manifests(&project.boundary);
            for name in
                shared.iter().map(|step| step.name()).filter(|name| declared.node(name).is_none())
            {
                let problem = Problem::new(
                    format!(
                        "`{name}` would be made a second time: the project `{}` has it in its state, and no longer declares it",
                        other.name
                    ),
                    format!(
                        "to move it here, {}; if it is something new, give it another name",
                        take_from(context, &other.name)
                    ),
                );
                problems.push(Problem {
                    place: context.loaded.manifests.place_of(name).cloned(),
                    ..problem
                });
            }
        }
        problems
    }
}

/// How to hand resources over from the project `owner`.
fn take_from(context: &RunContext<'_>, owner: &str) -> String {
    let project = context.project;
    let folder = project.neighbour_named(owner).map_or("DIR", |other| other.folder.as_str());
    format!(
        "merge the move of its manifest, then run `{}`",
        take_command(&project.folder(), folder)
    )
}

/// The command that hands resources from one folder's project to another's, for the repository's
/// root.
pub fn take_command(taker: &str, giver: &str) -> String {
    let [taker, giver] = [taker, giver].map(|folder| if folder.is_empty() { "." } else { folder });
    format!("countersign -C {taker} state take --from {giver}")
}
