//! Checks the token's capabilities before an apply sends its first write.

use std::cell::RefCell;
use std::collections::HashSet;

use crate::base::error::{Error, Problem, Result};
use crate::input::manifest::Manifests;
use crate::model::ids::NodeName;
use crate::vault::plan::step::{VaultRemoval, VaultWrite};
use crate::vault::server::rights::{self, TokenRights};
use crate::vault::working_state::WorkingState;
use crate::vault_api::Client;

/// Fails if the token lacks a capability that the steps need, so that the run does not stop
/// halfway. The check is skipped if the token may not look up its own capabilities, or if the
/// run may give it new ones.
pub async fn check_rights(
    client: &Client,
    manifests: &Manifests,
    working: &RefCell<WorkingState>,
    writes: &[&VaultWrite],
    removals: &[&VaultRemoval],
) -> Result<()> {
    let mut needs = rights::needs(writes, removals, &working.borrow().index);
    let optional: HashSet<&NodeName> = writes
        .iter()
        .filter(|step| step.entry.ignore_failures)
        .map(|step| &step.name)
        .chain(removals.iter().filter(|step| step.ignore_failures).map(|step| &step.change.name))
        .collect();
    needs.retain(|need| !optional.contains(&need.name));
    let is_idle = removals.is_empty() && !writes.iter().any(|step| step.sends());
    let token = if is_idle { None } else { TokenRights::of(client).await.ok() };
    if let Some(login) =
        token.as_ref().map(|token| token.login.clone()).or(rights::login_of(client))
        && !login.policies.contains("root")
    {
        working.borrow_mut().index.login = Some(login);
    }
    let lacking = async {
        token.filter(|token| !token.may_gain_from(writes))?.lacking(client, &needs).await.ok()
    };
    let problem = |need: &rights::Need| Problem {
        place: manifests.place_of(&need.name).cloned(),
        ..Problem::new(
            format!("permission denied: the token lacks {need}, so nothing was applied"),
            "add that to the token's policy",
        )
    };
    let lacking = if needs.is_empty() { None } else { lacking.await };
    Error::check(lacking.iter().flatten().map(problem).collect())
}
