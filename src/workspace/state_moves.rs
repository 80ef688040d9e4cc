//! Follows a Workspace's state when its `backend` changes, so that no plan starts from an empty state and
//! makes every resource a second time.

use std::collections::HashMap;

use serde_json::Value;

use super::as_applied::as_applied;
use super::context::WorkspaceContext;
use super::run::inputs::Goal;
use super::stored::parts::{Inputs, SealedWorkspace, resources_in};
use crate::base::error::{Error, Result};
use crate::base::text::first_few;
use crate::model::ids::NodeName;

/// If the last apply kept its backend and `inputs` do not, fetches the state from there. The apply then
/// stores it. Returns whether it did.
pub async fn move_in(
    context: &WorkspaceContext<'_>,
    stored_as: &NodeName,
    inputs: &Inputs,
    sealed: &mut SealedWorkspace,
) -> Result<bool> {
    let is_leaving = sealed.kept.is_some() && inputs.spec.kept_backend().is_none();
    if is_leaving && inputs.spec.backend.is_none() {
        return Err(Error::new(
            format!("`{stored_as}` has its state in the module's backend, and no `backend` field"),
            "set `backend: keep` again, or `backend: override` to move the state in",
        ));
    }
    // A state that the backend has refused to take is newer than the backend's.
    if is_leaving && sealed.tofu_state.is_none() {
        let pulled = async {
            let (run, _) = as_applied(context, stored_as, sealed.clone(), Goal::Apply).await?;
            run.made_from.sealed.check_same_state(stored_as, sealed.kept.as_ref())?;
            run.pull_state(context).await
        };
        let state = pulled.await;
        sealed.tofu_state =
            state.map_err(|error| error.about("cannot fetch the state from its backend"))?;
    }
    if is_leaving {
        sealed.kept = None;
    }
    Ok(is_leaving)
}

/// Fails if Countersign has a state for the Workspace `name`, and the backend that is to be kept lacks
/// resources of it.
pub fn check_moved_out(name: &NodeName, sealed: &SealedWorkspace) -> Result<()> {
    let Some((kept, own)) = sealed.kept.as_ref().zip(sealed.tofu_state.as_ref()) else {
        return Ok(());
    };
    let own: Value = serde_json::from_str(own).unwrap_or_default();
    let there: HashMap<String, Value> = resources_in(kept).into_iter().collect();
    let lacking =
        resources_in(&own).into_iter().filter(|(address, id)| there.get(address) != Some(id));
    let mut missing = first_few(lacking.map(|(address, _)| address), 5);
    // The backend may still have the copy from before the state moved in.
    if missing.is_empty()
        && kept["lineage"] == own["lineage"]
        && kept["serial"].as_u64() < own["serial"].as_u64()
    {
        missing = "its latest changes".into();
    }
    if missing.is_empty() {
        return Ok(());
    }
    Err(Error::new(
        format!("Countersign has a state for `{name}`, and the module's backend lacks {missing}"),
        format!(
            "move it out: `countersign state show {name} --tofu | tofu -chdir=MODULE_FOLDER state push -`"
        ),
    ))
}
