//! What an apply checks before it changes anything.

use std::collections::HashMap;

use super::endings::Ending;
use crate::base::digest;
use crate::base::error::{Error, ErrorKind, Result};
use crate::engine::plan::context::RunContext;
use crate::engine::plan::ownership::Others;
use crate::engine::plan::step::{Step, Task};
use crate::engine::project::folder::Project;
use crate::forge::Forge;
use crate::model::ids::CommitId;
use crate::state::{Audit, Writer};
use crate::vault::{Applier, VaultIndex, WorkingState};

/// Whether to apply a checkout that lacks the last applied commit, which would undo later changes.
#[derive(Clone, Copy, Default)]
pub enum OldCommit {
    #[default]
    Refuse,
    /// For the default branch in CI: refuses only a rerun of an earlier commit. The run goes on
    /// after a force push, or after someone applied another commit from a laptop.
    RefuseAncestor,
    Allow,
}

pub async fn check_commit(
    project: &Project,
    rule: OldCommit,
    applied: Option<&CommitId>,
) -> Result<()> {
    match rule {
        OldCommit::Allow => {}
        OldCommit::Refuse => {
            if let Some(behind) = project.behind(applied).await? {
                return Err(Error::new(
                    format!("{behind}, so applying it would undo what came since"),
                    "merge or rebase first; to apply this commit as it is, pass --allow-behind",
                ));
            }
        }
        OldCommit::RefuseAncestor => {
            if let Some(applied) = applied
                && project.precedes(applied).await?
            {
                return Err(Error::new(
                    format!(
                        "this commit is older than the last applied one, {}, so nothing was \
                         applied",
                        digest::short(applied)
                    ),
                    "run the workflow on the branch's latest commit; to go back, revert in a pull \
                     request",
                )
                .of_kind(ErrorKind::Outdated));
            }
        }
    }
    Ok(())
}

/// Removes each lock whose CI run the forge reports as ended. A lock never expires by age.
pub async fn free_dead_locks(writer: &Writer<'_>, forge: &dyn Forge, audit: &Audit) -> Result<()> {
    for lock in writer.state().contents.locks() {
        if let Some(run) = &lock.run
            && forge.has_ended(run).await.unwrap_or(false)
        {
            let audit = Audit {
                reason: Some(format!("the run that had lock {} has ended", lock.id)),
                ..audit.named("unlock")
            };
            writer.commit(&audit, |contents| contents.break_lock(&lock.id)).await?;
        }
    }
    Ok(())
}

/// Fails each step that would harm another project, now that this run's intents are in the store. Of
/// two projects that create one object at the same time, the one that saved later sees the other's
/// intent here.
pub async fn fail_conflicts(
    context: &RunContext<'_>,
    steps: &[Step],
    endings: &mut [Option<Ending>],
) {
    let conflicts = async {
        let index = VaultIndex::read(&context.contents)?;
        let others = Others::load(context, &index).await?;
        if others.is_empty() {
            return Ok(Vec::new());
        }
        let cluster = context.project.vault.cluster_if_connected();
        Ok::<_, Error>(others.conflicts(context, steps, &index, cluster))
    };
    let conflicts = conflicts.await.map(HashMap::<_, _>::from_iter);
    for (step, ending) in steps.iter().zip(endings).filter(|(step, _)| !step.is_workspace()) {
        let error = match &conflicts {
            Ok(conflicts) => conflicts.get(step.name()).cloned().map(Error::from),
            Err(error) => Some(error.clone()),
        };
        if ending.is_none() {
            *ending = error.map(Ending::Failed);
        }
    }
}

/// Connects to Vault, and checks the cluster, its namespaces and the secrets that the steps read.
/// `None` if no step concerns Vault.
pub async fn connect_to_vault<'a>(
    context: &'a RunContext<'a>,
    steps: &[Step],
) -> Result<Option<Applier<'a>>> {
    let steps: Vec<&Step> = steps.iter().filter(|step| !step.is_workspace()).collect();
    if steps.is_empty() {
        return Ok(None);
    }
    let (manifests, vault) = (&context.loaded.manifests, &context.project.vault);
    let client = vault.client().await?;
    let cluster = vault.cluster().await?;
    let mut working = WorkingState::open(&context.contents, context.keys)?;
    working.bind(cluster)?;

    let is_namespaced = |step: &&&Step| match &step.task {
        Task::Remove(removal) => working.is_namespaced(&removal.key),
        _ => manifests
            .resources
            .get(step.name())
            .is_some_and(|resource| !resource.address.namespace.is_empty()),
    };
    let needs_namespaces = match steps.iter().find(is_namespaced) {
        Some(step) => Some(format!("`{}`", step.name())),
        None if cluster.namespace.is_empty() => None,
        None => Some("VAULT_NAMESPACE".into()),
    };
    if let Some(cause) = needs_namespaces {
        client.require_namespaces().await.map_err(|error| error.about(cause))?;
    }

    let mut problems = Vec::new();
    let resources = steps.iter().filter_map(|step| manifests.resources.get(step.name()));
    for (template, place) in resources
        .filter(|resource| !resource.ignore_failures)
        .flat_map(|resource| &resource.templates)
    {
        if let Some(secret) = manifests.secret_of(template)
            && let Err(error) = context.sources.secret(&secret).await
        {
            problems.extend(error.at(place).problems);
        }
    }
    Error::check(problems)?;
    Ok(Some(Applier::new(manifests, &context.sources, client, &context.lineage, working)))
}
