//! Decides whether a Workspace has to run, and what its run would change.

use std::cell::RefCell;

use super::as_applied::saved_package;
use super::context::WorkspaceContext;
use super::diff::masked_plan;
use super::fingerprint::fingerprinted;
use super::inputs::{Resolved, credentials, pull, resolve};
use super::module::inspect::Declarations;
use super::module::package::Package;
use super::run::inputs::{Goal, RunInputs};
use super::run::work_dir::{OnFailure, PlanFailure, TofuRun};
use super::step::WorkspaceStep;
use super::stored::parts::{Inputs, ProviderCredentials, SealedWorkspace, WorkspaceIndex};
use crate::base::error::Result;
use crate::input::manifest::Workspace;
use crate::model::change::{Action, Cause, Certainty, Change, ChangeKind, Doubt, Loss};
use crate::model::ids::{NodeName, UnitId};
use crate::model::sources::{Module, OciModule};
use crate::state::Part;
use crate::state::format::record::ApplyResult;

/// When `tofu plan` is run for a Workspace.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PlanMode {
    /// If the Workspace's inputs or credentials have changed, its last apply did not succeed, or it
    /// has a held change.
    IfChanged,
    /// Also when nothing has changed, to repair drift.
    Always,
    /// Never. Where `IfChanged` would run it, the change is listed as provisional.
    WithoutTofu,
}

/// Whether anything that the Workspace depends on has a change that is not applied yet.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Parents {
    Applied,
    Changing,
}

/// Plans one Workspace. An `Err` means a mistake in the inputs, and stops the whole run. If `tofu`
/// itself fails, the error goes in the step's `failure`, and stops only what depends on this
/// Workspace.
pub async fn plan(
    context: &WorkspaceContext<'_>,
    workspace: &Workspace,
    mode: PlanMode,
    parents: Parents,
) -> Result<WorkspaceStep> {
    let mut step = WorkspaceStep::new(workspace, context.contents)?;
    step.is_repairing = mode == PlanMode::Always;
    let sealed = SealedWorkspace::read(context.contents, &step.stored_as, context.keys)?;
    let mut change = bare_change(&step, &sealed);
    if let Module::Oci(OciModule { pull_secret: Some(secret), .. }) = &workspace.spec.module
        && context.sources.is_pending(secret)
    {
        change.target = workspace.spec.module.to_string();
        change.notes = vec![format!("planned once the secret `{secret}` is written")];
        return Ok(step.provisional(change));
    }

    let mut resolved = resolve(context, workspace, sealed.inputs.as_ref()).await?;
    change.target = resolved.inputs.module_name();
    change.diff = resolved.inputs.diff(sealed.inputs.as_ref());
    let inputs_changed =
        sealed.inputs.as_ref() != Some(&resolved.inputs) || resolved.is_provisional();
    if !inputs_changed
        && mode != PlanMode::Always
        && !must_run(context, &step, &resolved.inputs, &sealed).await?
    {
        return unchanged(context, workspace, step, change, &resolved.inputs, &sealed);
    }
    // Until `tofu` has planned, any output may change.
    step.changed_outputs = sealed.outputs.keys().cloned().collect();
    if mode == PlanMode::WithoutTofu {
        return Ok(step.provisional(change));
    }

    let package = package(context, &step, &mut resolved, &sealed)
        .await
        .map_err(|error| error.at(&workspace.module_place))?;
    let declarations = Declarations::of(&package);
    declarations.check(workspace)?;
    change
        .notes
        .extend(context.tools.tofu.identity().map(|binary| format!("runs with `{binary}`")));
    change.notes.extend(unused_providers(&resolved.inputs, &declarations));
    let credentials = credentials(context, &resolved.inputs).await?;
    if credentials.is_none() {
        resolved.unknown.push("a Provider's credential".into());
    }
    context.tools.tofu.path().await?;
    if !resolved.unknown.is_empty() {
        change.notes.push(format!("planned once these are known: {}", resolved.unknown.join(", ")));
        return Ok(step.provisional(change));
    }
    if resolved.is_provisional() {
        change.certainty = Certainty::Provisional;
    }
    change.notes.append(&mut resolved.default_notes);
    // Retrying a repair that failed partway still counts as a repair.
    let was_applied =
        sealed.complete || sealed.attempt.as_ref().is_some_and(|attempt| attempt.repair);
    if !inputs_changed && change.previous_name.is_none() && was_applied {
        change.cause = Cause::Drift;
    }

    let made_from = RunInputs {
        name: step.name.clone(),
        inputs: resolved.inputs,
        credentials: credentials.unwrap_or_default(),
        package,
        sealed,
        goal: Goal::Apply,
    };
    plan_with_tofu(context, WorkspaceStep { has_work: true, ..step }, change, made_from, parents)
        .await
}

/// The fields of the change that are known before any input is resolved.
fn bare_change(step: &WorkspaceStep, sealed: &SealedWorkspace) -> Change {
    let exists = sealed.tofu_state.is_some() || sealed.complete;
    Change {
        name: step.name.clone(),
        kind: ChangeKind::Workspace,
        action: if exists { Action::Update } else { Action::Create },
        what: "Workspace".into(),
        notes: sealed.warning().into_iter().collect(),
        doubt: sealed.was_killed().then_some(Doubt::Killed { once_settled: None }),
        previous_name: (step.stored_as != step.name).then(|| step.stored_as.clone()),
        ..Change::default()
    }
}

/// The step for a Workspace that needs no `tofu plan`. The step may still rename the Workspace or
/// update its index.
fn unchanged(
    context: &WorkspaceContext<'_>,
    workspace: &Workspace,
    mut step: WorkspaceStep,
    change: Change,
    inputs: &Inputs,
    sealed: &SealedWorkspace,
) -> Result<WorkspaceStep> {
    context.sources.set_outputs(&step.name, &sealed.outputs);
    if change.previous_name.is_some() {
        step.change = Some(fingerprinted(
            context,
            Change { action: Action::Rename, ..change },
            inputs,
            None,
        )?);
    }
    step.has_work = step.change.is_some() || is_index_stale(context, workspace, &step.stored_as)?;
    Ok(step)
}

/// A note for each Provider that has no effect on the module.
fn unused_providers(inputs: &Inputs, declarations: &Declarations) -> Vec<String> {
    let unused = inputs.providers.iter().filter(|(_, provider)| {
        !declarations.may_use(&provider.r#type)
            && provider.env_from.is_empty()
            && provider.oidc.is_none()
    });
    unused
        .map(|(name, provider)| {
            format!(
                "the Provider `{name}` has no effect: the module does not use `{}`",
                provider.r#type
            )
        })
        .collect()
}

async fn plan_with_tofu(
    context: &WorkspaceContext<'_>,
    mut step: WorkspaceStep,
    mut change: Change,
    made_from: RunInputs,
    parents: Parents,
) -> Result<WorkspaceStep> {
    context.progress.log(&step.name, "planning");
    let on_failure = if parents == Parents::Changing || change.is_provisional() {
        OnFailure::Diagnose
    } else {
        OnFailure::Report
    };
    let mut run = match Box::pin(TofuRun::plan(context, made_from, on_failure)).await {
        Ok(run) => run,
        Err(PlanFailure { error, may_be_early: true }) => {
            change.notes.push(format!(
                "it cannot be planned before what it depends on is applied: {error}"
            ));
            return Ok(step.provisional(change));
        }
        Err(failure) => return Ok(WorkspaceStep { failure: Some(failure.error), ..step }),
    };
    change.resources = run.plan.show(&run.redactor);
    change.loss = Loss::data_if(change.counts().destroy > 0);
    if let Some(plan) = run.masked_plan.take() {
        change.facts = masked_plan::facts(&change, &plan);
    }
    // The outputs of a provisional plan may be computed from a `default`, so they stay unknown.
    if change.is_provisional() {
        return Ok(step.provisional(change));
    }

    let RunInputs { inputs, sealed, .. } = &run.made_from;
    let expected = if run.has_changes {
        run.plan.outputs(&run.redactor)
    } else {
        run.outputs(sealed).into_iter().map(|(name, output)| (name, Some(output))).collect()
    };
    step.changed_outputs = expected
        .iter()
        .filter(|(name, output)| output.as_ref() != sealed.outputs.get(*name))
        .map(|(name, _)| name.clone())
        .collect();
    context.sources.expect_outputs(&step.name, expected);

    let has_resources = !change.resources.is_empty();
    let is_renamed = change.previous_name.is_some();
    // A plan that touches no resource makes none twice, but applying it forgets what may be missing.
    change.doubt.take_if(|_| !has_resources && sealed.unconfirmed.is_empty());
    if !has_resources && is_renamed {
        change.action = Action::Rename;
    } else if !has_resources {
        change.notes.push("no resource changes".into());
    }
    // If `tofu` ran with unchanged inputs, as after a new credential or an earlier failure, list a
    // change only if it found one.
    if has_resources
        || is_renamed
        || change.follows_a_kill()
        || !sealed.inputs.as_ref().is_some_and(|applied| applied.is_same_but_for_folder(inputs))
    {
        step.change = Some(fingerprinted(context, change, inputs, Some(&run))?);
    }
    Ok(WorkspaceStep { run: RefCell::new(Some(Box::new(run))), ran_tofu: true, ..step })
}

/// Whether the index has to be saved even though `tofu` does not run: the Workspace's parents or
/// the location of its outputs secret have changed.
fn is_index_stale(
    context: &WorkspaceContext<'_>,
    workspace: &Workspace,
    stored_as: &NodeName,
) -> Result<bool> {
    let index = WorkspaceIndex::read(context.contents, stored_as)?.unwrap_or_default();
    let location = context.sources.store.location(&workspace.outputs_secret());
    Ok(index.parents != context.graph.parents(&workspace.name) || index.published_at != location)
}

/// Whether `tofu` has to run even though the inputs are unchanged.
async fn must_run(
    context: &WorkspaceContext<'_>,
    step: &WorkspaceStep,
    inputs: &Inputs,
    sealed: &SealedWorkspace,
) -> Result<bool> {
    let contents = context.contents;
    let unit = UnitId::workspace(&step.stored_as);
    let is_held = contents.project()?.held.iter().any(|held| held.unit.as_ref() == Some(&unit));
    if !sealed.complete
        || is_held
        || contents.status(&unit)?.result() != Some(ApplyResult::Succeeded)
    {
        return Ok(true);
    }
    // A pull request plans with credentials of its own, so only a run with the state key can tell
    // that a credential was rotated.
    if context.keys.state.is_none() {
        return Ok(false);
    }
    let saved: ProviderCredentials =
        contents.open_json(&unit, Part::Credentials, context.keys)?.unwrap_or_default();
    Ok(credentials(context, inputs).await? != Some(saved))
}

/// The module's files. A registry module is read from the state if the state has the same digest,
/// so that a rerun does not need the registry.
async fn package(
    context: &WorkspaceContext<'_>,
    step: &WorkspaceStep,
    resolved: &mut Resolved,
    sealed: &SealedWorkspace,
) -> Result<Package> {
    let is_saved = sealed
        .inputs
        .as_ref()
        .is_some_and(|saved| saved.module.content == resolved.inputs.module.content);
    match (resolved.package.take(), &resolved.inputs.spec.module) {
        (Some(package), _) => Ok(package),
        (None, Module::Oci(oci)) if !is_saved => pull(context, oci).await,
        (None, _) => saved_package(context, &step.stored_as, &resolved.inputs),
    }
}
