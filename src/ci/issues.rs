//! Brings the drift issue and the issue about a failed apply up to date, at the end of a job.

use super::comments::ForgeSession;
use super::drift_issue::DriftIssue;
use super::event::{StartedBy, Trigger};
use super::failure_issue::FailureIssue;
use super::job::{Invocation, Work};
use crate::base::error::{Error, Problem, Result, problems_of};
use crate::engine::Project;
use crate::engine::commands::status;
use crate::forge::Host;
use crate::render::markdown::Destination;

pub struct Reporter<'a> {
    pub session: &'a ForgeSession,
    /// `None` if the project could not be opened.
    pub project: Option<&'a Project>,
    pub invocation: &'a Invocation<'a>,
    pub trigger: &'a Trigger,
    pub destination: &'a Destination<'a>,
    /// Whether a comment has begun or ended a pause in this job.
    pub has_paused: bool,
    pub has_refreshed: bool,
}

impl Reporter<'_> {
    /// Returns what went wrong, which does not fail the job.
    pub async fn update_issues(&self, work: &Result<Work>) -> Vec<Problem> {
        let Self { session, destination, .. } = *self;
        let result = work.as_ref().map(Work::report).transpose();
        if result.is_none() && !self.has_paused {
            return Vec::new();
        }
        let issues = &match session.own_issues().await {
            Ok(issues) => issues,
            Err(error) => return error.about("the issues about drift and failed applies").problems,
        };
        let drift = self.project.map(|project| DriftIssue {
            session,
            issues,
            project: &project.config.name,
            report: result.and_then(Result::ok),
            is_scheduled: self.has_refreshed,
        });
        let drift = drift.filter(|issue| issue.may_change(self.has_paused));
        let is_whole = self.invocation.request.selection.targets().is_empty();
        let failure = result
            .map(|result| FailureIssue { session, issues, result, is_whole, destination })
            .filter(FailureIssue::may_change);
        let overview = match self.project.filter(|_| drift.is_some() || failure.is_some()) {
            Some(project) => Some(status::overview(project).await),
            None => None,
        };
        let mut problems = Vec::new();
        if let Some((issue, overview)) = drift.zip(overview.as_ref()) {
            let updated = async {
                issue.keep_current(overview.as_ref().map_err(Error::clone)?, destination).await
            };
            problems
                .extend(problems_of(updated.await.map_err(|error| error.about("the drift issue"))));
        }
        if let Some(issue) = failure {
            let updated = issue
                .keep_current(overview.and_then(Result::ok).as_ref(), self.pushed().await)
                .await;
            problems.extend(problems_of(
                updated.map_err(|error| error.about("the issue about the failed apply")),
            ));
        }
        problems
    }

    /// The author and the pull request of the merge or the push that started the job, if one did.
    async fn pushed(&self) -> Option<(String, Option<u64>)> {
        let commit =
            self.destination.commit.filter(|_| self.trigger.started_by == StartedBy::Push)?;
        match self.session.client.merged_by(commit, &self.trigger.branch).await {
            Ok(Some(pull)) => Some((pull.author, Some(pull.number))),
            _ => Some((Host::detect(self.invocation.env)?.actor()?.to_lowercase(), None)),
        }
    }
}
