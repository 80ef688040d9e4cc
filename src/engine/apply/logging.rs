//! Turns a change that runs into its entry in the audit trail.

use crate::approval::{Gate, origins};
use crate::model::change::Change;
use crate::state::format::journal::LoggedChange;
use crate::state::format::record::Grant;

/// `planned` is the change as the plan had it, and `grant` what lets it run, if it is gated.
pub fn entry(
    gate: &Gate<'_>,
    change: &Change,
    planned: Option<&Change>,
    grant: Option<&Grant>,
) -> LoggedChange {
    let mut logged = LoggedChange::of(change);
    if change.cause.is_edit() {
        let fingerprint = planned.unwrap_or(change).fingerprint.as_ref();
        logged.pull_requests = origins::of(gate, &change.name, fingerprint);
    }
    if let Some(grant) = grant {
        let with_time = |user: &String| (user.clone(), grant.commanded_at.get(user).copied());
        logged.approvers = grant.approvers.iter().map(with_time).collect();
        logged.r#override = grant.r#override;
        logged
            .pull_requests
            .extend(grant.pull_request.filter(|number| !logged.pull_requests.contains(number)));
    }
    logged
}
