//! The entry points of this module: [`run`] does the work that the CI event asks for, and [`waves`]
//! lists the units for a CI that starts one job for each.

use super::event::Event;
use super::job::{Invocation, JobResult, Work};
use super::{job_output, on_default_branch, on_pull_request};
use crate::base::error::{Error, Result, problems_of};
use crate::engine::plan::request::Checks;
use crate::engine::{self, Depth, LiveCheck, PlanRequest};
use crate::forge::{Host, RUN_URL};
use crate::model::ids::UnitId;

pub async fn run(invocation: &Invocation<'_>) -> JobResult {
    let Some(host) = Host::detect(invocation.env) else {
        return JobResult::of(Err(Error::new(
            "no CI system was found",
            "`countersign ci` runs in GitHub Actions, GitLab CI and Gitea Actions; elsewhere use \
             `plan` and `apply`",
        )));
    };
    let run_url = match host.forge() {
        Ok(forge) => forge.run_url().await,
        Err(_) => None,
    };
    let env = &run_url.map_or(invocation.env.clone(), |url| invocation.env.with(RUN_URL, &url));
    let (invocation, host) =
        (&Invocation { env, ..invocation.clone() }, Host::detect(env).unwrap_or(host));
    let mut result = match Event::read(&host, invocation.env).await {
        Ok(Event::Proposal(proposal)) => on_pull_request::run(invocation, &host, &proposal).await,
        Ok(Event::DefaultBranch(trigger)) => {
            on_default_branch::run(invocation, &host, &trigger).await
        }
        Ok(Event::Other(why)) => JobResult::of(Ok(Work::Skipped(why))),
        Err(error) => JobResult::of(Err(error)),
    };
    result.warnings.extend(problems_of(job_output::write_outputs(
        &host,
        invocation.env,
        &result.work,
    )));
    result
}

/// The units that have changes, for a CI that starts one job for each.
pub struct Waves {
    /// A wave is a group of units that can be applied once all earlier waves have been applied.
    pub in_order: Vec<Vec<UnitId>>,
    /// On a pull request the jobs only plan, so no job has to wait for another.
    pub is_for_pull_request: bool,
}

/// Groups the units that have changes into waves, and writes them to the step output `matrix`. On a
/// pull request, it plans the merge with the target branch.
pub async fn waves(invocation: &Invocation<'_>) -> Result<Waves> {
    let event = match Host::detect(invocation.env) {
        Some(host) => Event::read(&host, invocation.env).await.ok(),
        None => None,
    };
    let proposal = match &event {
        Some(Event::Proposal(proposal)) => Some(proposal),
        _ => None,
    };
    let source = match proposal {
        Some(proposal) => on_pull_request::open(invocation, proposal).await?,
        None => invocation.open().await?,
    };
    let project = source.one()?;
    let request =
        PlanRequest { depth: Depth::Skeleton, checks: Checks::None, ..invocation.request.clone() };
    let planned = engine::dry_run(&project, &request, LiveCheck::Never).await?;
    // A unit that could not be planned is an error, except on a pull request from a fork or
    // Dependabot: its jobs have no plan key, and could not plan a Workspace anyway.
    if let Some(unknown) = planned.judged.plan.not_planned.first()
        && !proposal.is_some_and(|proposal| proposal.is_restricted)
    {
        return Err(Error::new(
            format!("cannot tell whether `{}` has changed: {}", unknown.name, unknown.message),
            "`countersign keygen --plan` prints the plan key, and `countersign status` shows locks",
        ));
    }
    let in_order = engine::plan::waves::of(&planned.steps, &planned.judged.plan);
    job_output::write_matrix(invocation.env, &in_order)?;
    Ok(Waves { in_order, is_for_pull_request: proposal.is_some() })
}
