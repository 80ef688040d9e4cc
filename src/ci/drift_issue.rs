//! Maintains the one drift issue of a project or an environment, which lists drift and the held changes that belong to
//! no pull request. Only a scheduled run opens the issue, but any run may edit or close it.

use super::comments::ForgeSession;
use crate::base::error::Result;
use crate::engine::Project;
use crate::engine::commands::refresh::Refreshed;
use crate::engine::commands::status;
use crate::model::report::Report;
use crate::render::markdown::{self, Destination};

/// Opens, edits or closes the drift issue to match the state. `report` is `None` if the apply
/// failed before it had a report. `refreshed` is the drift check of a scheduled run.
pub async fn keep_current(
    session: &ForgeSession,
    project: &Project,
    report: Option<&Report>,
    refreshed: Option<&Refreshed>,
    destination: &Destination<'_>,
) -> Result<()> {
    let may_open = refreshed.is_some();
    if !may_open && !report.is_some_and(|report| report.touches_drift_issue) {
        return Ok(());
    }
    let destination = &Destination { environment: project.environment(), ..*destination };
    let overview = status::overview(project).await?;
    let is_needed = overview.held.iter().any(|held| held.pull_request.is_none())
        || overview
            .units
            .iter()
            .filter_map(|unit| unit.last_check.as_ref())
            .any(|check| check.needs_attention());
    let issue = match session.drift_issue(&project.config.name).await {
        // Ignore the error unless an issue has to be opened, so that a project without drift need
        // not give its token access to issues.
        Err(_) if !(is_needed && may_open) => None,
        issue => issue?,
    };
    let body = markdown::drift_issue(
        &overview,
        report.map_or(&[], |report| &report.unposted),
        destination,
    )?;
    match issue {
        Some(issue) if !is_needed || issue.body.trim_end() != body.trim_end() => {
            session.client.edit_issue(issue.number, &body, !is_needed).await
        }
        None if is_needed && may_open => {
            let place = match (destination.project, destination.environment) {
                (project, None) | ("default", Some(project)) => project.to_owned(),
                (project, Some(environment)) => format!("{project}, {environment}"),
            };
            session
                .client
                .open_issue(&format!("Countersign: drift and held changes in {place}"), &body)
                .await
        }
        _ => Ok(()),
    }
}
