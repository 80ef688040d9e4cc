//! Finds the nodes whose manifests have moved here from another project, and words the notices of
//! both projects. Until `state take` has moved the state too, the old project does not delete these
//! nodes, and the new one does not create them.

use std::collections::{BTreeMap, HashSet};

use super::context::RunContext;
use super::ownership::{Others, advice_if_gone, take_command};
use super::step::{Handover, Step, Task};
use crate::base::error::{Problem, Result};
use crate::base::text::first_few;
use crate::input::manifest::Manifests;
use crate::model::change::Action;
use crate::model::ids::NodeName;
use crate::vault::handover;
use crate::vault_api::Cluster;

/// Sets `handover` on each step that would create what another project has in its state and no
/// longer declares. If that project's folder is gone, a Workspace, token or CA is a problem instead.
pub async fn mark_arrivals(
    context: &RunContext<'_>,
    steps: &mut [Step],
    others: &Others,
    cluster: Option<&Cluster>,
) -> Result<Vec<Problem>> {
    let (project, manifests) = (context.project, &context.loaded.manifests);
    let mut new: Vec<&mut Step> = steps.iter_mut().filter(|step| is_new(context, step)).collect();
    let mut problems = Vec::new();
    if new.is_empty() {
        return Ok(problems);
    }
    for other in others.all() {
        let neighbour = project.neighbour_named(&other.name);
        if neighbour.is_some_and(|other| !other.is_counterpart_of(&project.config)) {
            continue;
        }
        let is_elsewhere = match cluster {
            Some(_) => others.is_elsewhere(&other.name, cluster),
            None => neighbour.is_some_and(|other| other.names_another_vault_than(&project.config)),
        };
        let index = others.index_of(&other.name).filter(|_| !is_elsewhere);
        // The names of the other project's nodes that `manifests` declare, by their names there.
        let declared_in = |manifests: &Manifests| {
            let mut names =
                index.map(|index| handover::declared_in(index, manifests)).unwrap_or_default();
            let stored = other.contents.workspaces().into_iter();
            names.extend(stored.filter(|name| other.contents.has_workspace(name)).filter_map(
                |name| {
                    let declared = manifests.workspace_continuing(&name)?.clone();
                    Some((name, declared))
                },
            ));
            names
        };
        let mut wanted = declared_in(manifests);
        if wanted.is_empty() {
            continue;
        }
        if let Some(neighbour) = neighbour {
            let kept = declared_in(&neighbour.manifests(&project.boundary));
            wanted.retain(|name, _| !kept.contains_key(name));
        }
        let wanted: HashSet<&NodeName> = wanted.values().collect();
        let mut arriving = new.iter_mut().filter(|step| wanted.contains(step.name())).peekable();
        if let Some(neighbour) = neighbour {
            let command = take_command(
                (&project.folder(), project.environment()),
                (&neighbour.folder, neighbour.environment()),
            );
            let handover = Handover { project: other.name.clone(), command };
            arriving.for_each(|step| step.handover = Some(handover.clone()));
        } else if arriving.peek().is_some()
            && other.folder() != Some(project.folder())
            && project.has_lost(other).await?
        {
            // An object is reported as a conflict, like any other that has an owner.
            problems.extend(arriving.filter(|step| !writes_object(step)).map(|step| {
                let message = format!(
                    "`{}` would be made a second time: the project `{}` has it in its state",
                    step.name(),
                    other.name
                );
                Problem {
                    place: manifests.place_of(step.name()).cloned(),
                    ..Problem::new(message, advice_if_gone(context, &other.name))
                }
            }));
        }
    }
    Ok(problems)
}

fn is_new(context: &RunContext<'_>, step: &Step) -> bool {
    match &step.task {
        Task::Workspace(workspace) => !context.contents.has_workspace(&workspace.stored_as),
        Task::Write(write) => {
            write.change.as_ref().is_some_and(|change| change.action == Action::Create)
        }
        Task::Remove(_) | Task::RemoveWorkspace(_) => false,
    }
}

fn writes_object(step: &Step) -> bool {
    matches!(&step.task, Task::Write(write) if write.entry.object().is_some())
}

/// One notice for each project that nodes move to or from.
pub fn notices(steps: &[Step]) -> Vec<String> {
    let mut groups: BTreeMap<(&Handover, bool), Vec<String>> = BTreeMap::new();
    for step in steps {
        if let Some(handover) = &step.handover {
            let names = groups.entry((handover, step.is_removal())).or_default();
            names.push(format!("`{}`", step.name()));
        }
    }
    let notice = |((Handover { project, command }, is_leaving), names): (
        (&Handover, _),
        Vec<_>,
    )| {
        let (direction, promise, taker) = if is_leaving {
            ("to", "is deleted", format!("`{project}`"))
        } else {
            ("from", "is made twice", "this project".to_owned())
        };
        format!(
            "Moving {direction} the project `{project}`: {}. Nothing {promise}. Once the move is \
             merged, finish it with `{command}`. If this is no move, take the manifests out of \
             {taker} until their removal is applied.",
            first_few(names, 10)
        )
    };
    groups.into_iter().map(notice).collect()
}
