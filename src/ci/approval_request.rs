//! Keeps a pull request's one approval request current, and works out the commit status from its
//! reviews. Each function takes the plan of every environment, or the project's one plan.

use super::comments::{PostedRequest, Thread};
use crate::approval::JudgedPlan;
use crate::approval::pull_status::{self, Position, Status};
use crate::approval::request::{
    self, ApprovalRequest, Progress, approvable, merged_earlier, needs_id,
};
use crate::base::error::Result;
use crate::render::markdown::request::Asked;
use crate::render::markdown::{self, Destination};

/// Posts or edits the approval request if it is outdated.
pub async fn update(
    thread: &mut Thread<'_>,
    all: &[JudgedPlan],
    destination: &Destination<'_>,
) -> Result<()> {
    let posted = match thread.request(destination.project).await? {
        // Only a new comment shows that no person has changed it.
        Some(posted) if posted.editor.is_some() => {
            thread.delete_request(&posted).await?;
            None
        }
        // A plan that is behind has changes that the merge will not have.
        Some(_) if all.iter().any(|judged| judged.plan.is_behind) => return Ok(()),
        posted => posted,
    };
    if !is_outdated(posted.as_ref(), all) {
        return Ok(());
    }
    let asked = all.iter().map(|JudgedPlan { plan, rules, record }| Asked {
        environment: plan.environment_name(),
        changes: approvable(plan),
        carried_over: merged_earlier(record),
        requirement: rules.base_requirement(),
    });
    let body =
        markdown::request::write(&Vec::from_iter(asked), needs_id(all).as_deref(), destination)?;
    thread.put(&body).await?;
    // Two jobs that run at the same time may both have posted a request.
    thread.reload().await?;
    thread.find_and_deduplicate(&markdown::marker("approval", destination.project)).await.map(drop)
}

fn is_outdated(posted: Option<&PostedRequest>, all: &[JudgedPlan]) -> bool {
    let asked = |judged: &JudgedPlan| {
        posted.map(|posted| posted.of(judged.plan.environment_name())).unwrap_or_default()
    };
    ApprovalRequest::is_outdated(&Vec::from_iter(all.iter().map(|judged| (asked(judged), judged))))
        || posted.is_some_and(|posted| !posted.names_needs_of(all))
}

/// Which members of the needed groups have approved the request, if it stays as it is.
pub async fn progress(
    thread: &Thread<'_>,
    project: &str,
    author: &str,
    all: &[JudgedPlan],
) -> Result<Progress> {
    if needs_id(all).is_some()
        && let Some(posted) = thread.request(project).await?
        && !is_outdated(Some(&posted), all)
    {
        return Ok(request::progress(all, &thread.reviews(author, &posted, all).await?));
    }
    Ok(Progress::new())
}

pub async fn status(
    thread: &Thread<'_>,
    project: &str,
    author: &str,
    position: Position,
    all: &[JudgedPlan],
) -> Result<Status> {
    let posted = thread.request(project).await?;
    let (mut statuses, mut fetched) = (Vec::new(), None);
    for judged in all {
        let environment = judged.plan.environment_name();
        let Some(posted) = &posted else {
            statuses.push((environment, pull_status::nothing_to_approve(&judged.plan)));
            continue;
        };
        let status = match pull_status::awaiting_review(judged, &posted.of(environment), position) {
            Ok(changes) => {
                let reviews = match fetched.take() {
                    Some(reviews) => reviews,
                    None => thread.reviews(author, posted, all).await?,
                };
                pull_status::of_reviews(&judged.rules, &changes, fetched.insert(reviews), position)
            }
            Err(status) => status,
        };
        statuses.push((environment, status));
    }
    Ok(pull_status::of_all(statuses))
}
