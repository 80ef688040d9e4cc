//! Keeps two Workspaces with `backend: keep` from sharing one state. Environments that give a module the
//! same backend settings would, and each would then replace the other's resources.

use super::context::RunContext;
use super::step::{Step, Task};
use crate::base::error::{Error, Problem, Result, problems_of};
use crate::state::others;
use crate::workspace::WorkspaceIndex;

/// Fails if one of `steps` takes up a state that another Workspace has. The owners stay on record for
/// the steps that are planned again during the apply.
pub async fn refuse_shared(context: &RunContext<'_>, steps: &[Step]) -> Result<()> {
    let adopting = Vec::from_iter(steps.iter().filter_map(|step| match &step.task {
        Task::Workspace(own) if step.handover.is_none() => Some((&own.name, own.adopts.as_ref()?)),
        _ => None,
    }));
    if adopting.is_empty() {
        return Ok(());
    }
    // `ownership::Others` leaves out the environments in other Vaults, and those can share a backend.
    let others = others::of(context.store).await?;
    let projects = others.iter().map(|other| (&other.name, &other.contents));
    let (own, owners) = (&context.project.config.name, &context.for_workspaces().tools.kept_owners);
    for (project, contents) in projects.chain([(own, &context.contents)]) {
        for name in contents.workspaces() {
            if let Ok(Some(index)) = WorkspaceIndex::read(contents, &name) {
                owners.record(project, &name, &index.kept_marks);
            }
        }
    }
    let mut problems = Vec::new();
    for (name, marks) in adopting {
        let place = context.loaded.manifests.place_of(name).cloned();
        let refused = problems_of(owners.claim(own, name, marks));
        problems.extend(refused.into_iter().map(|own| Problem { place: place.clone(), ..own }));
    }
    Error::check(problems)
}
