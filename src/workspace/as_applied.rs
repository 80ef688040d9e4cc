//! Runs a Workspace as it was last applied, whatever its manifest says now.

use super::context::WorkspaceContext;
use super::module::package::{File, Package};
use super::run::inputs::{Goal, RunInputs};
use super::run::work_dir::{OnFailure, TofuRun};
use super::stored::parts::{Inputs, ProviderCredentials, SealedWorkspace};
use super::tofu::init_cache::LOCK_FILE;
use crate::base::error::{Error, Result};
use crate::model::drift::{Drift, DriftCheck};
use crate::model::ids::{NodeName, UnitId};
use crate::state::Part;

/// The inputs, module and credentials of the last apply. If the secret store still has a
/// credential, its current value replaces the saved one.
pub async fn as_applied(
    context: &WorkspaceContext<'_>,
    name: &NodeName,
    sealed: SealedWorkspace,
) -> Result<RunInputs> {
    let no_inputs = || {
        Error::new(
            format!("`{name}` was never applied, so there is no module to run it with"),
            format!("drop it with `countersign state forget {name}`"),
        )
    };
    let inputs = sealed.inputs.clone().ok_or_else(no_inputs)?;
    let mut credentials: ProviderCredentials = context
        .contents
        .open_json(&UnitId::workspace(name), Part::Credentials, context.keys)?
        .unwrap_or_default();
    for (secret, value) in &mut credentials {
        if let Ok(Some(current)) = context.sources.secret(secret).await {
            *value = current;
        }
    }
    let mut package = saved_package(context, name, &inputs)?;
    // Use the saved lock file, because a newer provider might plan changes that are not drift.
    let lock_path = format!("{}/{LOCK_FILE}", package.root).trim_start_matches('/').to_owned();
    if let Some(text) = sealed.lock_file.clone() {
        package.files.insert(lock_path, File { bytes: text.into_bytes(), executable: false });
    }
    Ok(RunInputs { name: name.to_owned(), inputs, credentials, package, sealed, goal: Goal::Apply })
}

/// Runs `tofu plan` with the inputs of the last apply. Every change that it finds is drift.
pub async fn check_drift(context: &WorkspaceContext<'_>, name: &NodeName) -> Result<DriftCheck> {
    let sealed = SealedWorkspace::read(context.contents, name, context.keys)?;
    let mut check = DriftCheck::default();
    if !sealed.complete {
        check.unchecked.insert(name.to_string(), "it has no apply that reached its end".into());
        return Ok(check);
    }
    context.progress.log(name, "checking");
    let run = Box::pin(TofuRun::plan(
        context,
        as_applied(context, name, sealed).await?,
        OnFailure::Report,
    ))
    .await
    .map_err(|failure| failure.error)?;
    let resources = run.plan.show(&run.redactor);
    if !resources.is_empty() {
        check.drift.push(Drift {
            name: name.clone(),
            what: "Workspace".into(),
            resources,
            ..Drift::default()
        });
    }
    Ok(check)
}

/// The module's files as the last apply saved them in the state.
pub fn saved_package(
    context: &WorkspaceContext<'_>,
    name: &NodeName,
    inputs: &Inputs,
) -> Result<Package> {
    let archive = context
        .contents
        .open(&UnitId::workspace(name), Part::Module, context.keys)?
        .unwrap_or_default();
    let mut package = Package::from_tar_gz(&archive)?;
    package.root.clone_from(&inputs.module.root);
    Ok(package)
}
