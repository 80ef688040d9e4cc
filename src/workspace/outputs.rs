//! Guards the secret that a Workspace publishes its outputs as.

use super::stored::parts::WorkspaceIndex;
use super::{WorkspaceContext, Workspaces};
use crate::base::error::{Error, Result};
use crate::input::manifest::Workspace;
use crate::model::plan::VAULT_UNIT;

impl Workspaces<'_> {
    /// Publishing replaces a whole secret, so it must not be someone else's.
    pub(super) async fn check_ownership(
        &self,
        workspace: &Workspace,
        location: Option<&String>,
    ) -> Result<()> {
        let (Some(location), contents) = (location, self.context.contents) else { return Ok(()) };
        let owns = |unit: &str| {
            unit != VAULT_UNIT
                && WorkspaceIndex::read(contents, unit).is_ok_and(|index| {
                    index.is_some_and(|index| index.published_at.as_ref() == Some(location))
                })
        };
        if contents.units().into_iter().any(owns)
            || !self.context.sources.store.exists(&workspace.outputs_secret()).await?
        {
            return Ok(());
        }
        Err(Error::new(
            format!("the outputs would overwrite {location}, which Countersign did not write"),
            "set another `outputs.secretName`, or delete that secret",
        )
        .at(&workspace.place))
    }

    /// Unless something that is declared writes that secret now.
    pub(super) async fn withdraw_outputs(&self, index: &WorkspaceIndex) -> Result<()> {
        let WorkspaceContext { manifests, secret_writers, sources, .. } = self.context;
        let is_declared = |secret: &String| {
            manifests.publisher_of(secret).is_some()
                || secret_writers.values().any(|written| written == secret)
        };
        match index.outputs_secret.as_ref().filter(|secret| {
            !is_declared(secret) && sources.store.location(secret) == index.published_at
        }) {
            Some(secret) => sources.store.withdraw(secret).await,
            None => Ok(()),
        }
    }
}
