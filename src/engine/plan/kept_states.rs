//! Keeps two Workspaces with `backend: keep` from sharing one state. Environments that give a module the
//! same backend settings would, and each would then replace the other's resources.

use super::context::RunContext;
use super::step::{Step, Task};
use crate::base::error::{Error, Problem, Result};
use crate::state::{Contents, others};
use crate::workspace::WorkspaceIndex;

/// Fails if one of `steps` takes up a state that another Workspace in the store has applied.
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
    let projects =
        Vec::from_iter(projects.chain([(&context.project.config.name, &context.contents)]));
    let mut problems = Vec::new();
    for (name, state) in adopting {
        let owner_in = |contents: &Contents| {
            contents.workspaces().into_iter().find(|other| {
                let index = WorkspaceIndex::read(contents, other).ok().flatten();
                index.is_some_and(|index| index.kept_state.as_ref() == Some(state))
            })
        };
        if let Some((project, owner)) =
            projects.iter().find_map(|(project, contents)| Some((project, owner_in(contents)?)))
        {
            let problem = Problem::new(
                format!(
                    "the state in the backend of `{name}` is that of the Workspace `{owner}` in `{project}`"
                ),
                "give each its own `workspaceName` or `backend.config`, as with `<var:environment>`; for a rename, set `renamedFrom`",
            );
            problems.push(Problem {
                place: context.loaded.manifests.place_of(name).cloned(),
                ..problem
            });
        }
    }
    Error::check(problems)
}
