//! Guards the secret that a Workspace publishes its outputs as.

use super::context::WorkspaceContext;
use super::stored::parts::WorkspaceIndex;
use crate::base::error::{Error, Result};
use crate::input::manifest::Workspace;
use crate::model::ids::NodeName;

/// Publishing replaces a whole secret, so it must not be someone else's.
pub async fn check_ownership(
    context: &WorkspaceContext<'_>,
    workspace: &Workspace,
    location: Option<&String>,
) -> Result<()> {
    let (Some(location), contents) = (location, context.contents) else { return Ok(()) };
    let owns = |name: &NodeName| {
        let index = WorkspaceIndex::read(contents, name).ok().flatten();
        index.is_some_and(|index| index.published_at.as_ref() == Some(location))
    };
    if contents.workspaces().iter().any(owns)
        || !context.sources.store.exists(&workspace.outputs_secret()).await?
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
pub async fn withdraw_outputs(
    context: &WorkspaceContext<'_>,
    index: &WorkspaceIndex,
) -> Result<()> {
    let WorkspaceContext { manifests, secret_writers, sources, .. } = context;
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
