//! On a pull request: plan, keep the one comment and the approval request current, set the status.

use super::comments::{ForgeSession, Thread};
use super::event::{Checkout, Proposal};
use super::job::{destination, refuse_local_store};
use super::multi_job::shared_comment::{self, SharedComment};
use super::multi_job::shares;
use super::{Invocation, JobResult, Work, job_output};
use crate::approval::request::{self, ApprovalRequest};
use crate::base::error::{Error, ErrorKind, Problem, Result};
use crate::engine::{self, Live, PlanOptions, Preview, Project};
use crate::forge::{CheckState, CommitStatus, Host, Topic};
use crate::model::change::Change;
use crate::render::markdown::{self, Destination};

pub async fn run(invocation: &Invocation<'_>, host: &Host, proposal: &Proposal) -> JobResult {
    let (name, run_url) = (invocation.project_name(), host.run_url());
    let project = open(invocation, proposal).await;
    let template =
        project.as_ref().ok().and_then(|project| project.comment_template().ok().flatten());
    let (outline, mut planned) = match &project {
        Ok(project) => project.vault.while_logged_in(plan(project, &invocation.options)).await,
        Err(error) => (None, Err(error.clone())),
    };
    let destination = Destination {
        template: template.as_deref(),
        ..destination(host, &name, Some(&proposal.head), run_url.as_deref())
    };
    // A template that does not render fails the plan, and the built-in layout says so.
    let summary = body(&planned, None, &destination).or_else(|error| {
        planned = Err(error);
        body(&planned, None, &destination)
    });
    let summarised =
        summary.and_then(|summary| job_output::write_summary(host, invocation.env, &summary));
    let told = post_plan(
        host,
        proposal,
        &planned,
        outline.map(|outline| (outline, &invocation.options.targets[..])),
        &destination,
    )
    .await;

    let mut finished = JobResult::of(planned.map(|preview| Work::Planned(preview.plan)));
    finished.warnings.extend(summarised.err().into_iter().flat_map(|error| error.problems));
    match told {
        Err(error) if error.kind == ErrorKind::Forbidden && proposal.is_restricted => {
            finished.warnings.push(Problem::new(
                "this pull request's token cannot comment, as is usual for a fork",
                "read the plan in the job's summary",
            ));
        }
        Err(error) => finished.errors = error.problems,
        Ok(()) => {}
    }
    finished
}

/// One of several jobs makes an outline of the whole too, to know what the others will report.
async fn plan(project: &Project, options: &PlanOptions) -> (Option<Preview>, Result<Preview>) {
    let own =
        engine::plan(project, &PlanOptions { live: Live::IfPossible, ..options.clone() }).await;
    if options.targets.is_empty() {
        return (None, own);
    }
    match engine::plan(
        project,
        &PlanOptions { targets: Vec::new(), outline: true, ..options.clone() },
    )
    .await
    {
        Ok(outline) => (Some(outline), own),
        Err(error) => (None, Err(error)),
    }
}

/// A branch that is behind would show everyone else's additions as deletions, so it is merged first.
pub async fn open(invocation: &Invocation<'_>, proposal: &Proposal) -> Result<Project> {
    let mut project = invocation.open().await?;
    let is_head = match proposal.checkout {
        Checkout::Merged => false,
        Checkout::Head => true,
        Checkout::Either => project.commit() == Some(&proposal.head),
    };
    if is_head {
        project.merge_with(&proposal.target).await?;
    }
    refuse_local_store(&project).map(|()| project)
}

fn body(
    planned: &Result<Preview>,
    previous: Option<&str>,
    destination: &Destination<'_>,
) -> Result<String> {
    match planned {
        Ok(preview) => markdown::plan(&preview.plan, previous, destination),
        // In the plan's place, so that a stale plan never stands.
        Err(error) => markdown::failure(
            error,
            &markdown::marker("plan", destination.project),
            "plan",
            destination,
        ),
    }
}

/// `spread` is the whole project's outline and this job's targets, if it has some.
async fn post_plan(
    host: &Host,
    proposal: &Proposal,
    planned: &Result<Preview>,
    spread: Option<(Preview, &[String])>,
    destination: &Destination<'_>,
) -> Result<()> {
    let session = ForgeSession::new(host.forge()?);
    let (destination, marker) = (
        &Destination { limit: session.client.comment_limit(), ..*destination },
        markdown::marker("plan", destination.project),
    );
    let mut thread = session.thread(Topic::Pull(proposal.number)).await?;
    let mut whole = None;
    match spread {
        // A queue's commit holds other pull requests too, so its plan is not this one's.
        None if proposal.in_queue => {}
        Some(_) if proposal.in_queue => {
            return Err(Error::new(
                "a job with a target cannot judge a merge queue's commit",
                "run `ci` without a target for this event",
            ));
        }
        None => {
            let previous = thread.find(&marker).await?.map(|comment| comment.body.clone());
            // One job's passing failure must not cost what the other jobs have reported.
            let kept = previous
                .as_deref()
                .and_then(shared_comment::line_of)
                .filter(|_| planned.is_err())
                .map(|line| format!("\n{line}\n"))
                .unwrap_or_default();
            let destination =
                Destination { limit: destination.limit.saturating_sub(kept.len()), ..*destination };
            thread.put(&(body(planned, previous.as_deref(), &destination)? + &kept)).await?;
        }
        Some((outline, targets)) => {
            let comment =
                SharedComment { marker: &marker, commit: &proposal.head, limit: destination.limit };
            let render = |shares: &_, limit| {
                markdown::plan(
                    &shares::whole_plan(&outline.plan, shares).0,
                    None,
                    &Destination { limit, ..*destination },
                )
            };
            let shares = comment
                .add(&mut thread, shares::shares(&outline.plan, planned, targets), render)
                .await?;
            let (plan, is_complete) = shares::whole_plan(&outline.plan, &shares);
            // The last job asks, and judges. Until then the request and the status stay as they are.
            if !is_complete && plan.failures.is_empty() {
                return Ok(());
            }
            whole = Some(Preview { plan, ..outline });
        }
    }
    let (state, description) = match whole.as_ref().or(planned.as_ref().ok()) {
        Some(preview) if preview.plan.failures.is_empty() => {
            if !proposal.in_queue
                && update_request(&mut thread, preview, destination).await?
                && whole.is_some()
            {
                thread.reload().await?;
                thread.only(&markdown::marker("approval", destination.project)).await?;
            }
            judge(&session, &thread, proposal, preview).await?
        }
        // The request stays as it is: a passing failure must not cost the approval.
        _ => (CheckState::Failure, "The plan failed".into()),
    };
    let context = if destination.project == "default" {
        "countersign/approval".into()
    } else {
        format!("countersign/{}/approval", destination.project)
    };
    session
        .client
        .set_status(
            &proposal.head,
            &CommitStatus { context: &context, state, description: &description },
        )
        .await
}

fn is_carried_over(preview: &Preview, fingerprint: Option<&String>) -> bool {
    let (held, granted) = (
        preview.record.held.iter().map(|held| &held.fingerprint),
        preview.record.grants.iter().map(|grant| &grant.fingerprint),
    );
    held.chain(granted).any(|merged| Some(merged) == fingerprint)
}

/// An edit voids every approval so far, so the request is edited only when it has to be.
async fn update_request(
    thread: &mut Thread<'_>,
    preview: &Preview,
    destination: &Destination<'_>,
) -> Result<bool> {
    let changes = request::approvable(&preview.plan);
    let asked =
        thread.request(destination.project).await?.map(|(request, _)| request).unwrap_or_default();
    // An earlier merge that was held or released meanwhile is no news about this pull request.
    let own: Vec<&Change> = changes
        .iter()
        .copied()
        .filter(|change| !is_carried_over(preview, change.fingerprint.as_ref()))
        .collect();
    let own_asked = ApprovalRequest {
        rows: asked
            .rows
            .iter()
            .filter(|row| !row.carried_over && !is_carried_over(preview, Some(&row.fingerprint)))
            .cloned()
            .collect(),
        set_id: None,
    };
    if asked.asks_for(&changes) || (!own.is_empty() && own_asked.asks_for(&own)) {
        return Ok(false);
    }
    let is_carried_over = |change: &Change| is_carried_over(preview, change.fingerprint.as_ref());
    thread
        .put(&markdown::request::write(
            &changes,
            is_carried_over,
            &preview.rules.in_force.approval,
            destination,
        )?)
        .await
}

/// What earlier merges left held does not block this pull request: an urgent fix never waits.
async fn judge(
    session: &ForgeSession,
    thread: &Thread<'_>,
    proposal: &Proposal,
    preview: &Preview,
) -> Result<(CheckState, String)> {
    let changes = request::approvable(&preview.plan);
    let asked = thread.request(&preview.plan.project).await?;
    let rows = asked.iter().flat_map(|(request, _)| &request.rows).filter(|row| !row.carried_over);
    let is_own = |change: &&Change| {
        let is_asked = rows.clone().any(|row| row.name == change.name)
            || asked.as_ref().is_some_and(|(request, _)| request.set_id.is_some());
        !is_carried_over(preview, change.fingerprint.as_ref()) && (is_asked || !proposal.in_queue)
    };
    let own: Vec<&Change> = changes.iter().copied().filter(is_own).collect();
    let Some((request, asked_at)) = asked.as_ref().filter(|_| !own.is_empty()) else {
        let later = preview.plan.gated().any(|change| change.provisional)
            || !preview.plan.not_planned.is_empty();
        return Ok((
            CheckState::Success,
            if later {
                "Nothing to approve yet; what is planned after the merge may need it"
            } else {
                "No approval is needed"
            }
            .into(),
        ));
    };
    if let Some(moved) = own.iter().find(|change| {
        request.set_id.is_none()
            && rows.clone().all(|row| Some(&row.fingerprint) != change.fingerprint.as_ref())
    }) {
        return Ok((CheckState::Failure, format!("PlanChangedSinceApproval: {}", moved.name)));
    }
    let author = match &proposal.author {
        Some(author) => author.clone(),
        None => session.client.pull_request(proposal.number).await?.author,
    };
    Ok(match thread.count_reviews(&author, *asked_at, &preview.rules.in_force.approval).await? {
        Ok(approvers) => (CheckState::Success, format!("Approved by {}", approvers.join(", "))),
        // A queue does not wait for a review.
        Err(why) => (
            if proposal.in_queue { CheckState::Failure } else { CheckState::Pending },
            format!("Needs approval: {why}"),
        ),
    })
}
