//! Maintains the one issue about a failed apply of a project or an environment. It is assigned to the author of
//! the change, and stays open until an apply leaves nothing failed.

use std::collections::BTreeMap;

use super::comments::{ForgeSession, marked, place_in_title};
use crate::base::error::{Error, ErrorKind, Result};
use crate::engine::commands::status::Overview;
use crate::forge::Issue;
use crate::model::report::{Outcome, Report, Verdict};
use crate::render::markdown::{self, Destination, Failure};
use crate::state::format::record::ApplyResult;

pub struct FailureIssue<'a> {
    pub session: &'a ForgeSession,
    /// Countersign's open issues.
    pub issues: &'a [Issue],
    pub result: Result<&'a Report, &'a Error>,
    /// Whether the job had no targets.
    pub is_whole: bool,
    pub destination: &'a Destination<'a>,
}

pub fn marker(project: &str, environment: Option<&str>) -> String {
    markdown::marker(
        &environment.map_or("failure".into(), |name| format!("failure env={name}")),
        project,
    )
}

impl FailureIssue<'_> {
    fn open_issues(&self) -> Vec<Issue> {
        marked(self.issues, &marker(self.destination.project, self.destination.environment))
            .cloned()
            .collect()
    }

    pub fn may_change(&self) -> bool {
        match self.result {
            // A rerun of an older commit, or a run that others have overtaken, leaves nothing to mend.
            Err(error) => !matches!(error.kind, ErrorKind::Outdated | ErrorKind::Locked),
            Ok(report) => report.verdict() == Verdict::Failed || !self.open_issues().is_empty(),
        }
    }

    /// `overview` is `None` if the state cannot be read. `pushed` is the merge or the push that started the job: its
    /// author, and its pull request.
    pub async fn keep_current(
        &self,
        overview: Option<&Overview>,
        pushed: Option<(String, Option<u64>)>,
    ) -> Result<()> {
        let (forge, open) = (&self.session.client, self.open_issues());
        let failures = self.failures(overview, pushed);
        // Another job's error leaves no trace in the state, so only a run that has seen everything knows that it is gone.
        let has_seen_all = self.is_whole
            && overview.is_some()
            && self
                .result
                .is_ok_and(|report| report.waiting.is_none() && report.locked_units.is_empty());
        if failures.is_empty() && !has_seen_all {
            return Ok(());
        }
        let body = markdown::failure_issue(
            &failures,
            &marker(self.destination.project, self.destination.environment),
            self.destination,
        )?;
        if open.is_empty() && !failures.is_empty() {
            let title =
                format!("Countersign: the apply failed in {}", place_in_title(self.destination));
            let author = failures.iter().flat_map(|failure| failure.origins.last()).next();
            forge.open_issue(&title, &body, author.map(|(user, _)| user.as_str())).await?;
        }
        // Jobs that fail at the same moment each open one.
        for (index, issue) in open.iter().enumerate() {
            let closes = failures.is_empty() || index > 0;
            if closes || issue.body.trim_end() != body.trim_end() {
                forge.edit_issue(issue.number, &body, closes).await?;
            }
        }
        Ok(())
    }

    /// What has failed in this job, and what earlier jobs have left failed.
    fn failures(
        &self,
        overview: Option<&Overview>,
        pushed: Option<(String, Option<u64>)>,
    ) -> Vec<Failure> {
        let mut messages = BTreeMap::new();
        for unit in overview.iter().flat_map(|overview| &overview.units) {
            match unit.last_apply.as_ref().map(|apply| apply.result) {
                Some(ApplyResult::Interrupted) if unit.failures.is_empty() => {
                    messages.insert(unit.name.clone(), "its apply was interrupted".to_owned());
                }
                Some(ApplyResult::Succeeded) | None => {}
                Some(_) => messages.extend(unit.failures.clone()),
            }
        }
        for credential in overview.iter().flat_map(|overview| &overview.credentials) {
            let failed = credential.problem.iter().filter(|problem| problem.failed);
            messages.extend(
                failed.map(|problem| (credential.name.to_string(), problem.message.clone())),
            );
        }
        let lines = self
            .result
            .iter()
            .flat_map(|report| &report.results)
            .filter(|line| line.outcome == Outcome::Failed);
        messages.extend(
            lines.map(|line| (line.name.to_string(), line.detail.clone().unwrap_or_default())),
        );
        let failure = |(name, message): (String, String)| {
            let merges = overview
                .iter()
                .flat_map(|overview| &overview.open_merges)
                .filter(|merge| merge.waiting.contains_key(name.as_str()));
            let mut origins = Vec::from_iter(
                merges.map(|merge| (merge.pull.author.clone(), Some(merge.pull.number))),
            );
            let is_new = self.result.is_ok_and(|report| {
                !report.failed_earlier.contains(name.as_str())
                    && report.results.iter().any(|line| *line.name == *name)
            });
            if origins.is_empty() && is_new {
                origins.extend(pushed.clone());
            }
            Failure { name: Some(name), message, origins }
        };
        let of_job = self.result.err().map(|error| Failure {
            name: None,
            message: error.to_string(),
            origins: Vec::from_iter(pushed.clone()),
        });
        of_job.into_iter().chain(messages.into_iter().map(failure)).collect()
    }
}
