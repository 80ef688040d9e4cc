//! The job on a pull request: plans, updates the plan comment and the approval request, and sets
//! the commit status.

use std::collections::BTreeMap;

use super::comments::{ForgeSession, Thread};
use super::event::Proposal;
use super::job::{Invocation, JobResult, Work, destination, refuse_local_store};
use super::job_output;
use super::multi_job::shared_comment::{self, SharedComment};
use super::multi_job::shares::{self, PlanShare};
use crate::approval::JudgedPlan;
use crate::approval::pull_status::{self, Position};
use crate::approval::request::{ApprovalRequest, approvable, merged_earlier};
use crate::base::error::{Error, ErrorKind, Problem, Result, problems_of};
use crate::engine::plan::request::Selection;
use crate::engine::{self, Depth, LiveCheck, PlanRequest, Project};
use crate::forge::{CheckState, CommitStatus, Host, Topic};
use crate::model::change::Change;
use crate::model::ids::CommitId;
use crate::model::plan::Plan;
use crate::render::markdown::{self, Destination};

/// What this job has planned.
struct JobPlan<'a> {
    /// The plan for this job's targets, or for the whole project if it has none.
    own: Result<JudgedPlan>,
    targets: &'a [String],
    /// Only for a job with targets: a skeleton plan (made without running `tofu`) of the whole
    /// project. It shows which units the other jobs will report on.
    skeleton: Option<JudgedPlan>,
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
    let project = open(invocation, proposal).await;
    let template =
        project.as_ref().ok().and_then(|project| project.comment_template().ok().flatten());
    let mut planned = match &project {
        Ok(project) => project.vault.while_logged_in(plan(project, &invocation.request)).await,
        Err(error) => JobPlan { own: Err(error.clone()), targets: &[], skeleton: None },
    };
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

    let mut result = JobResult::of(planned.own.map(|judged| Work::Planned(judged.plan)));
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
pub async fn open(invocation: &Invocation<'_>, proposal: &Proposal) -> Result<Project> {
    let mut project = invocation.open().await?;
    if proposal.position == Position::PullRequest {
        project.merge_with(&proposal.target, &proposal.source).await?;
    }
    refuse_local_store(&project).map(|()| project)
}

async fn plan<'r>(project: &Project, request: &'r PlanRequest) -> JobPlan<'r> {
    let own = engine::dry_run(project, request, LiveCheck::IfPossible)
        .await
        .map(|planned| planned.judged);
    let targets = request.selection.targets();
    if targets.is_empty() {
        return JobPlan { own, targets, skeleton: None };
    }
    let whole =
        PlanRequest { selection: Selection::All, depth: Depth::Skeleton, ..request.clone() };
    match engine::dry_run(project, &whole, LiveCheck::Never).await {
        Ok(skeleton) => JobPlan { own, targets, skeleton: Some(skeleton.judged) },
        Err(error) => JobPlan { own: Err(error), targets, skeleton: None },
    }
}

/// Renders the plan comment. If planning failed, the error replaces the plan, so that an outdated
/// plan never stays on the pull request.
fn body(
    planned: &Result<JudgedPlan>,
    previous: Option<&str>,
    destination: &Destination<'_>,
) -> Result<String> {
    match planned {
        Ok(judged) => markdown::plan(&judged.plan, previous, destination),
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
    let of_all_jobs = match (&planned.skeleton, proposal.position) {
        // A merge queue's commit includes other pull requests, so its plan is not posted on this
        // one.
        (None, Position::MergeQueue) => None,
        (Some(_), Position::MergeQueue) => {
            return Err(Error::new(
                "a job with a target cannot judge a merge queue's commit",
                "run `ci` without a target for this event",
            ));
        }
        (None, Position::PullRequest) => {
            post_plan(&mut thread, &planned.own, destination).await?;
            None
        }
        (Some(skeleton), Position::PullRequest) => {
            let own = shares::of_job(&skeleton.plan, &planned.own, planned.targets);
            // The last job to report updates the approval request and the status. The other jobs
            // leave both alone.
            let Some(plan) =
                post_share(&mut thread, &skeleton.plan, own, &proposal.head, destination).await?
            else {
                return Ok(Posted::Share);
            };
            Some(JudgedPlan {
                plan,
                rules: skeleton.rules.clone(),
                record: skeleton.record.clone(),
            })
        }
    };
    let status = match of_all_jobs.as_ref().or(planned.own.as_ref().ok()) {
        Some(judged) if judged.plan.failures.is_empty() => {
            if proposal.position == Position::PullRequest {
                update_request(&mut thread, judged, destination).await?;
            }
            approval_status(&thread, &pull.author, proposal.position, judged).await?
        }
        // Leave the approval request unchanged, so that a temporary failure does not invalidate the
        // approvals already given.
        _ => pull_status::Status {
            state: CheckState::Failure,
            description: "The plan failed".into(),
        },
    };
    let context = match destination.project {
        "default" => "countersign/approval".into(),
        project => format!("countersign/{project}/approval"),
    };
    let shown =
        CommitStatus { context: &context, state: status.state, description: &status.description };
    session.client.set_status(&proposal.head, &shown).await?;
    Ok(Posted::Status(status))
}

async fn post_plan(
    thread: &mut Thread<'_>,
    planned: &Result<JudgedPlan>,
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

/// Adds this job's shares to the plan comment. Returns the whole plan once every job has reported
/// or one has failed, and `None` until then.
async fn post_share(
    thread: &mut Thread<'_>,
    skeleton: &Plan,
    own: BTreeMap<String, PlanShare>,
    commit: &CommitId,
    destination: &Destination<'_>,
) -> Result<Option<Plan>> {
    let marker = markdown::marker("plan", destination.project);
    let comment = SharedComment { marker: &marker, commit, limit: destination.limit };
    let render = |shares: &_, limit| {
        markdown::plan(
            &shares::whole_plan(skeleton, shares),
            None,
            &Destination { limit, ..*destination },
        )
    };
    let plan = shares::whole_plan(skeleton, &comment.add(thread, own, render).await?);
    let is_complete = plan.not_planned.len() == skeleton.not_planned.len();
    Ok((is_complete || !plan.failures.is_empty()).then_some(plan))
}

/// Posts or edits the approval request if it is outdated.
async fn update_request(
    thread: &mut Thread<'_>,
    judged: &JudgedPlan,
    destination: &Destination<'_>,
) -> Result<()> {
    let asked = match thread.request(destination.project).await? {
        // Only a new comment shows that no person has changed it.
        Some(posted) if posted.editor.is_some() => {
            thread.delete_request(&posted).await?;
            ApprovalRequest::default()
        }
        // A plan that is behind has changes that the merge will not have.
        Some(_) if judged.plan.is_behind => return Ok(()),
        posted => posted.map(|posted| posted.request).unwrap_or_default(),
    };
    if !asked.is_outdated(judged) {
        return Ok(());
    }
    let earlier = merged_earlier(&judged.record);
    let is_carried_over =
        |change: &Change| change.fingerprint.as_ref().is_some_and(|own| earlier.contains(own));
    let requirement = judged.rules.base_requirement();
    thread
        .put(&markdown::request::write(
            &approvable(&judged.plan),
            is_carried_over,
            requirement,
            destination,
        )?)
        .await?;
    // Two jobs that run at the same time may both have posted a request.
    thread.reload().await?;
    thread.find_and_deduplicate(&markdown::marker("approval", destination.project)).await.map(drop)
}

async fn approval_status(
    thread: &Thread<'_>,
    author: &str,
    position: Position,
    judged: &JudgedPlan,
) -> Result<pull_status::Status> {
    let Some(posted) = thread.request(&judged.plan.project).await? else {
        return Ok(pull_status::nothing_to_approve(&judged.plan));
    };
    Ok(match pull_status::awaiting_review(judged, &posted.request, position) {
        Ok(changes) => pull_status::of_reviews(
            &judged.rules,
            &changes,
            &thread.reviews(author, &posted).await?,
            position,
        ),
        Err(status) => status,
    })
}
