//! Maintains the one drift issue of a project or an environment. It lists drift, what expires, and the held
//! changes that belong to no pull request, and it gets a comment for each repair. Only a scheduled run opens the
//! issue, but any run may edit or close it.

use super::comments::{ForgeSession, marked, place_in_title};
use crate::base::error::Result;
use crate::engine::commands::status::Overview;
use crate::forge::{Issue, Topic};
use crate::model::change::Change;
use crate::model::report::Report;
use crate::render::markdown::{self, Destination};

pub struct DriftIssue<'a> {
    pub session: &'a ForgeSession,
    /// The name of the state.
    pub project: &'a str,
    /// Countersign's open issues.
    pub issues: &'a [Issue],
    /// `None` if the job has applied nothing, or failed before it had a report.
    pub report: Option<&'a Report>,
    /// Whether the job has checked for drift.
    pub is_scheduled: bool,
}

impl DriftIssue<'_> {
    fn number_and_body(&self) -> Option<(u64, String)> {
        let marker = markdown::marker("drift", self.project);
        marked(self.issues, &marker).next().map(|issue| (issue.number, issue.body.clone()))
    }

    fn repaired(&self) -> &[Change] {
        self.report.map_or(&[], |report| &report.repaired)
    }

    fn may_open(&self) -> bool {
        self.is_scheduled || !self.repaired().is_empty()
    }

    /// Whether the job may have changed what the issue has to say. `has_paused` counts a resume too.
    pub fn may_change(&self, has_paused: bool) -> bool {
        let is_touched = has_paused || self.report.is_some_and(|report| report.touches_drift_issue);
        self.may_open() || (is_touched && self.number_and_body().is_some())
    }

    /// Opens, edits or closes the issue to match `overview`.
    pub async fn keep_current(
        &self,
        overview: &Overview,
        destination: &Destination<'_>,
    ) -> Result<()> {
        let (forge, repaired) = (&self.session.client, self.repaired());
        // Nobody has seen a repair that needed no approval, so its issue stays open until a later run.
        let is_needed =
            self.report.is_some_and(|report| !repaired.is_empty() && report.approvers.is_empty())
                || overview.held.iter().any(|held| held.pull_request.is_none())
                || overview.credentials.iter().any(|own| own.expiring || own.problem.is_some())
                || overview
                    .units
                    .iter()
                    .filter_map(|unit| unit.last_check.as_ref())
                    .any(|check| check.needs_attention());
        let body = markdown::drift_issue(overview, self.report, destination)?;
        let (number, posted) = match self.number_and_body() {
            Some(found) => found,
            None if self.may_open() && (is_needed || !repaired.is_empty()) => {
                let title = format!(
                    "Countersign: drift and held changes in {}",
                    place_in_title(destination)
                );
                (forge.open_issue(&title, &body, None).await?, body.clone())
            }
            None => return Ok(()),
        };
        if !repaired.is_empty() {
            let kind = format!("repair serial={}", overview.serial.unwrap_or_default());
            let comment =
                markdown::repairs(repaired, &markdown::marker(&kind, self.project), destination)?;
            self.session.thread(Topic::Issue(number)).await?.put(&comment).await?;
        }
        if !is_needed || posted.trim_end() != body.trim_end() {
            forge.edit_issue(number, &body, !is_needed).await?;
        }
        Ok(())
    }
}
