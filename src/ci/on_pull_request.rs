//! The job on a pull request: plans, updates the plan comment and the approval request, and sets
//! the commit status.

use std::collections::BTreeMap;

use super::approval_request;
use super::comments::{ForgeSession, Thread};
use super::event::Proposal;
use super::job::{Invocation, JobResult, Work, destination, refuse_local_store};
use super::job_output;
use super::multi_job::shared_comment::{self, SharedComment};
use super::multi_job::shares;
use crate::approval::pull_status::{self, Position};
use crate::approval::{JudgedPlan, excuses};
use crate::base::error::{Error, ErrorKind, Problem, Result, problems_of};
use crate::engine::plan::request::{Rehearse, Selection};
use crate::engine::project::source::all_or_error;
use crate::engine::{self, Depth, LiveCheck, PlanRequest, Project, Source};
use crate::forge::{CheckState, CommitStatus, Host, Topic};
use crate::model::change::ChangeKind;
use crate::model::ids::CommitId;
use crate::model::plan::Plan;
use crate::render::markdown::{self, Destination};

/// What this job has planned. Each list has a plan for each environment, or the project's one plan.
struct JobPlan<'a> {
    /// The plans for this job's environments and targets.
    own: Result<Vec<JudgedPlan>>,
    targets: &'a [String],
    /// The names of the states that `own` is for.
    projects: Vec<String>,
    /// Only for a job with targets, or for one environment of several: skeleton plans (made without
    /// running `tofu`) of everything. They show which units the other jobs will report on.
    skeletons: Option<Vec<JudgedPlan>>,
}

impl JobPlan<'_> {
    fn failed(error: Error) -> Self {
        Self { own: Err(error), targets: &[], projects: Vec::new(), skeletons: None }
    }
}

fn plans_of(judged: &[JudgedPlan]) -> Vec<&Plan> {
    judged.iter().map(|judged| &judged.plan).collect()
}

/// What a job has written to the pull request.
enum Posted {
    /// The comments and this status.
    Status(pull_status::Status),
    /// Its part of the plan comment. The job that reports last writes the rest.
    Share,
    /// Nothing, for this reason.
    Nothing(&'static str),
}

pub async fn run(invocation: &Invocation<'_>, host: &Host, proposal: &Proposal) -> JobResult {
    let name = invocation.project_name();
    let run_url = host.run_url();
    let source = open(invocation, proposal).await;
    let template =
        source.as_ref().ok().and_then(|source| source.all().first()?.comment_template().ok()?);
    let planned = async { plan(source.as_ref().map_err(Error::clone)?, &invocation.request).await };
    let mut planned = planned.await.unwrap_or_else(JobPlan::failed);
    let destination = Destination {
        template: template.as_deref(),
        ..destination(host, &name, Some(&proposal.head), run_url.as_deref())
    };
    // A comment template that fails to render fails the plan. The second call renders that error,
    // which does not use the project's template.
    let summary = body(&planned.own, None, &destination).or_else(|error| {
        planned.own = Err(error);
        body(&planned.own, None, &destination)
    });
    let summarised =
        summary.and_then(|summary| job_output::write_summary(host, invocation.env, &summary));
    let posted = post_comments_and_status(host, proposal, &planned, &destination).await;

    let mut result = JobResult::of(
        planned.own.map(|all| Work::Planned(all.into_iter().map(|judged| judged.plan).collect())),
    );
    result.warnings = problems_of(summarised);
    match posted {
        Err(error) if error.kind == ErrorKind::Forbidden && proposal.is_restricted => {
            result.warnings.push(Problem::new(
                "this pull request's token cannot comment, as is usual for a fork",
                "read the plan in the job's summary",
            ));
        }
        Err(error) => result.errors = error.problems,
        Ok(Posted::Status(status)) => result.approval = Some(status),
        Ok(Posted::Share) => {}
        Ok(Posted::Nothing(why)) => result.warnings.push(Problem::new(
            format!("nothing was posted, because {why}"),
            "read the plan in the job's summary",
        )),
    }
    result
}

/// Opens the project as merged with the current tip of the pull request's target branch. Otherwise
/// everything that was merged since the checkout was made would show as deletions. A merge queue's
/// commit is what will be on that branch, and is taken as it is.
pub async fn open(invocation: &Invocation<'_>, proposal: &Proposal) -> Result<Source> {
    let mut source = invocation.open().await?;
    if proposal.position == Position::PullRequest {
        source.merge_with(&proposal.target, &proposal.source).await?;
    }
    source.all().iter().try_for_each(refuse_local_store).map(|()| source)
}

async fn plan<'r>(source: &Source, request: &'r PlanRequest) -> Result<JobPlan<'r>> {
    let (picked, all) = (source.picked()?, source.all());
    let targets = request.selection.targets();
    let is_alone = targets.is_empty() && picked.len() == all.len();
    let rehearsing = PlanRequest { rehearse: Rehearse::IfSwitchedOn, ..request.clone() };
    let mut own =
        plan_each(&picked, if is_alone { &rehearsing } else { request }, LiveCheck::IfPossible)
            .await;
    let projects = picked.iter().map(|project| project.config.name.clone()).collect();
    if is_alone {
        return Ok(JobPlan { own, targets, projects, skeletons: None });
    }
    // Any of the jobs may write the last comment and status, so each rehearses everything.
    let whole = PlanRequest { selection: Selection::All, depth: Depth::Skeleton, ..rehearsing };
    let skeletons = plan_each(&all, &whole, LiveCheck::Never).await?;
    for plan in own.iter_mut().flatten().map(|judged| &mut judged.plan) {
        let skeleton = skeletons.iter().find(|skeleton| skeleton.plan.project == plan.project);
        let has_vault = plan.changes.iter().any(|change| change.kind == ChangeKind::Vault);
        plan.rehearsal = skeleton.filter(|_| has_vault).and_then(|own| own.plan.rehearsal.clone());
    }
    // Each job writes the approval request for all environments. One that could not see another's
    // Workspaces would drop them from it.
    let has_key = |project: &Project| project.keys().is_ok_and(|keys| keys.plan.is_some());
    if picked.iter().any(has_key) {
        for (project, _) in
            all.iter().zip(&skeletons).filter(|(_, skeleton)| !skeleton.plan.not_planned.is_empty())
        {
            let next_step = "give each job of a pull request the plan key of every environment";
            project.keys()?.plan_key().map_err(|error| error.with_next_step(next_step))?;
        }
    }
    Ok(JobPlan { own, targets, projects, skeletons: Some(skeletons) })
}

async fn plan_each(
    projects: &[Project],
    request: &PlanRequest,
    live: LiveCheck,
) -> Result<Vec<JudgedPlan>> {
    let mut all = all_or_error(projects, engine::dry_run_all(projects, request, live).await)?;
    excuses::excuse_earlier_denials(&mut all);
    for judged in &mut all {
        excuses::excuse_earlier_failures(&mut judged.plan);
    }
    Ok(all)
}

/// Renders the plan comment. If planning failed, the error replaces the plan, so that an outdated
/// plan never stays on the pull request.
fn body(
    planned: &Result<Vec<JudgedPlan>>,
    previous: Option<&str>,
    destination: &Destination<'_>,
) -> Result<String> {
    match planned {
        Ok(judged) => markdown::plan(&plans_of(judged), previous, destination),
        Err(error) => markdown::failure(
            error,
            &markdown::marker("plan", destination.project),
            "plan",
            destination,
        ),
    }
}

/// Posts the plan, then the approval request, then the status.
async fn post_comments_and_status(
    host: &Host,
    proposal: &Proposal,
    planned: &JobPlan<'_>,
    destination: &Destination<'_>,
) -> Result<Posted> {
    let session = ForgeSession::new(host)?;
    // A rerun keeps its commit. It must not put an old plan in place of the current one, or edit the
    // approval request, which would void the reviews.
    let pull = session.client.pull_request(proposal.number).await?;
    if proposal.position == Position::PullRequest {
        if pull.merged_at.is_some() {
            return Ok(Posted::Nothing("the pull request is merged"));
        }
        if pull.head.is_some_and(|head| head != proposal.source) {
            return Ok(Posted::Nothing("the pull request has newer commits than this job's"));
        }
    }
    let destination = &Destination { limit: session.client.comment_limit(), ..*destination };
    let mut thread = session.thread(Topic::Pull(proposal.number)).await?;
    let of_all_jobs = match (&planned.skeletons, proposal.position) {
        // A merge queue's commit includes other pull requests, so its plan is not posted on this
        // one.
        (None, Position::MergeQueue) => None,
        (Some(_), Position::MergeQueue) => {
            return Err(Error::new(
                "a job with a target, or for one environment, cannot judge a merge queue's commit",
                "run `ci` without a target and without --env for this event",
            ));
        }
        (None, Position::PullRequest) => {
            let own = planned.own.as_deref().unwrap_or_default();
            // The status reads the reviews again, and reports it if that fails.
            let progress =
                approval_request::progress(&thread, destination.project, &pull.author, own)
                    .await
                    .ok();
            post_plan(
                &mut thread,
                &planned.own,
                &Destination { progress: progress.as_ref(), ..*destination },
            )
            .await?;
            None
        }
        (Some(skeletons), Position::PullRequest) => {
            // The last job to report updates the approval request and the status. The other jobs
            // leave both alone.
            let Some(whole) =
                post_share(&mut thread, skeletons, planned, &proposal.head, destination).await?
            else {
                return Ok(Posted::Share);
            };
            Some(whole)
        }
    };
    let judged = of_all_jobs.as_deref().or(planned.own.as_deref().ok());
    let status =
        request_approval(&mut thread, judged, &pull.author, proposal.position, destination).await?;
    let context = pull_status::context(destination.project);
    let shown =
        CommitStatus { context: &context, state: status.state, description: &status.description };
    session.client.set_status(&proposal.head, &shown).await?;
    Ok(Posted::Status(status))
}

/// Updates the approval request, and returns the status. `judged` is `None` if planning failed.
async fn request_approval(
    thread: &mut Thread<'_>,
    judged: Option<&[JudgedPlan]>,
    author: &str,
    position: Position,
    destination: &Destination<'_>,
) -> Result<pull_status::Status> {
    // A denial stops only what depends on it, so the other changes can still be approved.
    let has_only_denials = |all: &&[JudgedPlan]| {
        all.iter().flat_map(|own| &own.plan.failures).all(|own| own.is_denial)
    };
    let Some(judged) = judged.filter(has_only_denials) else {
        // Leave the approval request unchanged, so that a temporary failure does not invalidate the
        // approvals already given.
        return Ok(pull_status::Status {
            state: CheckState::Failure,
            description: "The plan failed".into(),
        });
    };
    if position == Position::PullRequest {
        approval_request::update(thread, judged, destination).await?;
    }
    match pull_status::of_denials(plans_of(judged)) {
        Some(denied) => Ok(denied),
        None if judged.iter().any(|own| own.plan.has_failed()) => Ok(pull_status::Status {
            state: CheckState::Failure,
            description: "The rehearsal has not passed".into(),
        }),
        None => {
            approval_request::status(thread, destination.project, author, position, judged).await
        }
    }
}

async fn post_plan(
    thread: &mut Thread<'_>,
    planned: &Result<Vec<JudgedPlan>>,
    destination: &Destination<'_>,
) -> Result<()> {
    let previous = thread
        .find_and_deduplicate(&markdown::marker("plan", destination.project))
        .await?
        .map(|comment| comment.body.clone());
    // Keep the line with the other jobs' shares, so that one job's temporary failure does not erase
    // what they have reported.
    let kept = match previous.as_deref().and_then(shared_comment::line_of) {
        Some(shares) if planned.is_err() => format!("\n{shares}\n"),
        _ => String::new(),
    };
    let destination =
        Destination { limit: destination.limit.saturating_sub(kept.len()), ..*destination };
    thread.put(&(body(planned, previous.as_deref(), &destination)? + &kept)).await.map(drop)
}

/// Adds this job's shares to the plan comment. Returns the whole plans once every job has reported
/// or one has failed, and `None` until then.
async fn post_share(
    thread: &mut Thread<'_>,
    skeletons: &[JudgedPlan],
    job: &JobPlan<'_>,
    commit: &CommitId,
    destination: &Destination<'_>,
) -> Result<Option<Vec<JudgedPlan>>> {
    let mut own = BTreeMap::new();
    for (index, project) in job.projects.iter().enumerate() {
        let plan = job.own.as_ref().map(|all| &all[index].plan);
        let skeleton = skeletons.iter().filter(|skeleton| skeleton.plan.project == *project);
        own.extend(skeleton.flat_map(|skeleton| shares::of_job(&skeleton.plan, plan, job.targets)));
    }
    let whole = |shares: &_| {
        Vec::from_iter(skeletons.iter().map(|skeleton| shares::whole_plan(&skeleton.plan, shares)))
    };
    let marker = markdown::marker("plan", destination.project);
    let comment = SharedComment { marker: &marker, commit, limit: destination.limit };
    let render = |shares: &_, limit| {
        markdown::plan(
            &Vec::from_iter(&whole(shares)),
            None,
            &Destination { limit, ..*destination },
        )
    };
    let plans = whole(&comment.add(thread, own, render).await?);
    let is_complete = plans
        .iter()
        .zip(skeletons)
        .all(|(plan, skeleton)| plan.not_planned.len() == skeleton.plan.not_planned.len());
    let mut failures = plans.iter().flat_map(|plan| &plan.failures);
    if !is_complete && failures.all(|failure| failure.is_denial) {
        return Ok(None);
    }
    let judged = |(plan, JudgedPlan { rules, record, .. }): (Plan, &JudgedPlan)| JudgedPlan {
        plan,
        rules: rules.clone(),
        record: record.clone(),
    };
    Ok(Some(plans.into_iter().zip(skeletons).map(judged).collect()))
}
