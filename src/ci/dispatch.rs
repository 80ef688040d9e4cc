//! Reads the CI event, and starts the work that it asks for.

use super::event::Event;
use super::job::{Invocation, JobResult, Work};
use super::{job_output, on_default_branch, on_pull_request};
use crate::base::error::{Error, Result};
use crate::engine::PlanOptions;
use crate::forge::Host;

pub async fn run(invocation: &Invocation<'_>) -> JobResult {
    let outside = || {
        Error::new(
            "no CI system was found",
            "`countersign ci` runs in GitHub Actions, GitLab CI and Gitea Actions; elsewhere use `plan` and `apply`",
        )
    };
    let host = match Host::detect(invocation.env).ok_or_else(outside) {
        Ok(host) => host,
        Err(error) => return JobResult::of(Err(error)),
    };
    let mut finished = match Event::read(&host, invocation.env).await {
        Ok(Event::Proposal(proposal)) => on_pull_request::run(invocation, &host, &proposal).await,
        Ok(Event::DefaultBranch(trigger)) => {
            on_default_branch::run(invocation, &host, &trigger).await
        }
        Ok(Event::Other(why)) => JobResult::of(Ok(Work::Skipped(why))),
        Err(error) => JobResult::of(Err(error)),
    };
    finished.warnings.extend(
        job_output::write_outputs(&host, invocation.env, &finished.work)
            .err()
            .into_iter()
            .flat_map(|error| error.problems),
    );
    finished
}

/// The units that have changes, in waves. On a pull request that is for the merge with its target,
/// and all are in one wave if `flat`: a plan waits for nothing.
pub async fn waves(invocation: &Invocation<'_>, flat: bool) -> Result<Vec<Vec<String>>> {
    let host = Host::detect(invocation.env);
    let event = match &host {
        Some(host) => Event::read(host, invocation.env).await.ok(),
        None => None,
    };
    let project = match &event {
        Some(Event::Proposal(proposal)) => on_pull_request::open(invocation, proposal).await?,
        _ => invocation.open().await?,
    };
    let preview =
        crate::engine::plan(&project, &PlanOptions { outline: true, ..invocation.options.clone() })
            .await?;
    if let Some(unknown) =
        preview.plan.not_planned.first().filter(
            |_| !matches!(&event, Some(Event::Proposal(proposal)) if proposal.is_restricted),
        )
    {
        return Err(Error::new(
            format!("cannot tell whether `{}` has changed: {}", unknown.name, unknown.message),
            "`countersign keygen --plan` prints the plan key, and `countersign status` shows locks",
        ));
    }
    job_output::write_matrix(invocation.env, &preview.waves)?;
    Ok(if flat && matches!(event, Some(Event::Proposal(_))) {
        vec![preview.waves.concat()]
    } else {
        preview.waves
    })
}
