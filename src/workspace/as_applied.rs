//! Runs a Workspace as it was last applied, whatever its manifest says now.

use super::Workspaces;
use super::module::package::{File, Package};
use super::run::inputs::{LOCK_FILE, RunInputs};
use super::run::work_dir::TofuRun;
use super::stored::parts::{Inputs, ProviderCredentials, SealedWorkspace};
use crate::base::error::{Error, Result};
use crate::model::drift::{Drift, DriftCheck};
use crate::state::Part;

impl Workspaces<'_> {
    /// A credential that the store still has is taken from there: it is newer.
    pub(super) async fn as_applied(
        &self,
        name: &str,
        sealed: SealedWorkspace,
    ) -> Result<RunInputs> {
        let no_inputs = || {
            Error::new(
                format!("`{name}` was never applied, so there is no module to run it with"),
                format!("drop it with `countersign state forget {name}`"),
            )
        };
        let inputs = sealed.inputs.clone().ok_or_else(no_inputs)?;
        let mut credentials: ProviderCredentials = self
            .context
            .contents
            .open_json(name, Part::Credentials, self.context.keys)?
            .unwrap_or_default();
        for (secret, value) in &mut credentials {
            if let Ok(Some(current)) = self.context.sources.secret(secret).await {
                *value = current;
            }
        }
        let mut package = self.saved_package(name, &inputs)?;
        // A newer provider might plan changes that are no drift.
        let lock_path = format!("{}/{LOCK_FILE}", package.root).trim_start_matches('/').to_owned();
        package.files.extend(
            sealed
                .lock_file
                .clone()
                .map(|text| (lock_path, File { bytes: text.into_bytes(), executable: false })),
        );
        Ok(RunInputs {
            name: name.to_owned(),
            inputs,
            credentials,
            package,
            sealed,
            destroy: false,
        })
    }

    /// Whatever OpenTofu would change with the inputs of the last apply is drift.
    pub async fn check(&self, name: &str) -> Result<DriftCheck> {
        let sealed = SealedWorkspace::read(self.context.contents, name, self.context.keys)?;
        let mut check = DriftCheck::default();
        if !sealed.complete {
            check.unchecked.insert(name.to_owned(), "it has no apply that reached its end".into());
            return Ok(check);
        }
        self.context.progress.log(name, "checking");
        let run = Box::pin(TofuRun::plan(self, self.as_applied(name, sealed).await?, false))
            .await
            .map_err(|failure| failure.error)?;
        let resources = run.plan.show(&run.redactor);
        check.drift.extend((!resources.is_empty()).then(|| Drift {
            name: name.to_owned(),
            what: "Workspace".into(),
            resources,
            ..Drift::default()
        }));
        Ok(check)
    }
}

impl Workspaces<'_> {
    pub(super) fn saved_package(&self, name: &str, inputs: &Inputs) -> Result<Package> {
        let archive =
            self.context.contents.open(name, Part::Module, self.context.keys)?.unwrap_or_default();
        let mut package = Package::from_tar_gz(&archive)?;
        package.root.clone_from(&inputs.module.root);
        Ok(package)
    }
}
