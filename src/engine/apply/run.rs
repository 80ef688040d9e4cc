//! An apply from its start to its report: guards, the plan, the checks before any write, the gate.

use std::collections::BTreeSet;

use async_trait::async_trait;

use super::execute::{Execution, Extent};
use crate::approval::{Evidence, Gate};
use crate::base::digest;
use crate::base::error::{Error, ErrorKind, Result};
use crate::engine::plan::builder::{self, Planned, RunContext};
use crate::engine::plan::step::Task;
use crate::engine::project::folder::Fetched;
use crate::engine::{Loaded, PlanOptions, Preview, Project};
use crate::forge::Forge;
use crate::input::config::StoreKind;
use crate::model::report::Report;
use crate::secrets::Sources;
use crate::state::{self, Contents, State, Writer};
use crate::vault::{Applier, WorkingState};

/// How often to plan again because another run changed the state meanwhile.
const ATTEMPTS: u32 = 5;

#[derive(Default)]
pub struct ApplyOptions<'a> {
    pub plan: PlanOptions,
    pub allow_behind: bool,
    pub reason: Option<String>,
    /// In CI: the run is on the default branch, and a lock's run can be asked about.
    pub in_ci: bool,
    pub forge: Option<&'a dyn Forge>,
    /// Write the state even if nothing changed, so that a store that expires keeps it.
    pub renew: bool,
    /// Nodes that have drifted, and are to be put back.
    pub repairs: BTreeSet<String>,
    /// Leave out what the manifests have changed.
    pub only_repairs: bool,
}

/// Sees the plan before anything is written, and says what has been approved.
#[async_trait(?Send)]
pub trait Approver {
    async fn evidence(&self, preview: &Preview) -> Result<Evidence>;
}

pub async fn apply(
    project: &Project,
    options: &ApplyOptions<'_>,
    approver: &dyn Approver,
) -> Result<Report> {
    let (loaded, fetched) = project.load().await?;
    project
        .vault
        .while_logged_in(plan_and_apply(project, &loaded, Some(fetched), options, approver))
        .await
}

pub async fn plan_and_apply(
    project: &Project,
    loaded: &Loaded,
    fetched: Option<Fetched>,
    options: &ApplyOptions<'_>,
    approver: &dyn Approver,
) -> Result<Report> {
    let name = &project.config.name;
    let (store, mut snapshot) = match fetched {
        Some((store, snapshot)) => (store, Some(snapshot).filter(|found| !found.files.is_empty())),
        None => (project.store().await?, None),
    };
    let keys = project.keys(&*store, true).await?;
    let key = keys.state_key()?;
    let audit = project.audit(options.reason.as_deref());
    if project.config.state.store == StoreKind::Local {
        Writer::create(&*store, name, key, &audit).await?;
    }
    let mut attempt = 1;
    loop {
        let snapshot = match snapshot.take() {
            Some(snapshot) => snapshot,
            None => store.load().await?,
        };
        let state = State::of(snapshot, &*store, name, &keys)?
            .ok_or_else(|| state::missing(&*store, name))?;
        check_commit(project, options, &state.contents).await?;
        let writer = Writer::new(&*store, key, state).await?;
        if let Some(forge) = options.forge {
            free_dead_locks(&writer, forge, &audit).await?;
        }
        let state = writer.state();
        let sources = Sources::new(project.secrets(), &loaded.manifests);
        let run =
            RunContext::new(project, loaded, &keys, &state.contents, &state.head.lineage, &sources);
        let repairs = run.repairs(&options.repairs, options.only_repairs).await?;
        let planned = run.plan(&options.plan, &repairs).await?;
        let applier = prepare_vault(&run, &planned).await?;
        let evidence = approver.evidence(&planned.preview).await?;
        if let Some(mismatch) =
            evidence.mismatch.as_ref().filter(|_| planned.preview.plan.gated().next().is_none())
        {
            return Err(Error::new(
                format!("PlanChangedSinceApproval: {mismatch}, so nothing was applied"),
                "nothing in this plan needs approval; run `countersign apply` without --approve",
            ));
        }
        let gate = Gate::new(&planned.preview.rules, &planned.preview.record, evidence);

        let extent = match options.plan.targets.is_empty() {
            _ if options.only_repairs => Extent::Repairs,
            true => Extent::Whole,
            false => Extent::Targets,
        };
        let execution = Execution::new(&run, &planned, &gate, applier.as_ref(), extent);
        let waits = |name| {
            format!(
                "`{name}` is not repaired: it has, or waits for, a change that is not applied yet"
            )
        };
        let report = execution.carry_out(&writer, &audit).await.map(|mut report| {
            report.notices.extend(repairs.waiting.iter().map(waits));
            report
        });
        match report {
            Err(error) if error.kind == ErrorKind::Outdated && attempt < ATTEMPTS => attempt += 1,
            Ok(report) if options.renew && writer.state().head.serial == state.head.serial => {
                return writer.renew(&audit).await.map(|()| report);
            }
            ended => return ended,
        }
    }
}

/// An old commit would undo everything that was applied after it.
async fn check_commit(
    project: &Project,
    options: &ApplyOptions<'_>,
    contents: &Contents,
) -> Result<()> {
    if options.in_ci {
        let applied = contents.project()?.applied_commit;
        if let Some((applied, ancestry)) = applied.zip(project.ancestry().await)
            && ancestry.head_precedes(&applied).await?
        {
            let message = format!(
                "this commit is older than the last applied one, {}, so nothing was applied",
                digest::short(&applied)
            );
            return Err(Error::new(
                message,
                "run the workflow on the branch's latest commit; to go back, revert in a pull request",
            ));
        }
    } else if !options.allow_behind
        && let Some(behind) = builder::behind(project, contents).await?
    {
        return Err(Error::new(
            format!("{behind}, so applying it would undo what came since"),
            "merge or rebase first; to apply this commit as it is, pass --allow-behind",
        ));
    }
    Ok(())
}

/// A lock is broken only on the forge's word that its run is over, never by its age.
async fn free_dead_locks(
    writer: &Writer<'_>,
    forge: &dyn Forge,
    audit: &state::Audit,
) -> Result<()> {
    for lock in writer.state().contents.locks() {
        if let Some(run) = &lock.run
            && forge.has_ended(run).await.unwrap_or(false)
        {
            let audit = state::Audit {
                reason: Some(format!("the run that held lock {} has ended", lock.id)),
                ..audit.named("unlock")
            };
            writer.commit(&audit, |contents| contents.break_lock(&lock.id).map(drop)).await?;
        }
    }
    Ok(())
}

/// Everything about Vault that can be found wrong before the first write. `None` if no step concerns it.
async fn prepare_vault<'a>(
    run: &'a RunContext<'a>,
    planned: &Planned,
) -> Result<Option<Applier<'a>>> {
    let manifests = &run.loaded.manifests;
    let steps = || planned.steps.iter().filter(|step| !step.is_workspace());
    if steps().next().is_none() {
        return Ok(None);
    }
    let (client, cluster) = (run.project.vault.client().await?, run.project.vault.cluster().await?);
    let mut working = WorkingState::open(run.contents, run.keys)?;
    working.bind(cluster)?;
    let is_namespaced = |task: &Task| match task {
        Task::Write(step) => manifests
            .resources
            .get(&step.name)
            .is_some_and(|resource| !resource.address.namespace.is_empty()),
        Task::Remove(step) => working.is_namespaced(&step.key),
        _ => false,
    };
    let namespaced =
        steps().find(|step| is_namespaced(&step.task)).map(|step| format!("`{}`", step.name()));
    if let Some(cause) =
        namespaced.or((!cluster.namespace.is_empty()).then(|| "VAULT_NAMESPACE".into()))
    {
        client.require_namespaces().await.map_err(|error| error.about(cause))?;
    }

    let mut problems = Vec::new();
    for resource in steps()
        .filter_map(|step| manifests.resources.get(step.name()))
        .filter(|resource| !resource.ignore_failures)
    {
        for (secret, place) in resource
            .templates
            .iter()
            .filter_map(|(template, place)| Some((template.secret(manifests)?, place)))
        {
            problems.extend(
                run.sources
                    .secret(&secret)
                    .await
                    .err()
                    .into_iter()
                    .flat_map(|error| error.at(place).problems),
            );
        }
    }
    Error::check(problems)?;
    Ok(Some(Applier::new(manifests, run.sources, client, run.lineage, working)))
}
