//! Adds one environment's result to the result comment that all environments share.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::shared_comment::{Share, SharedComment};
use super::shares::shrink_lines;
use crate::base::env::PICKED_ENVIRONMENT;
use crate::base::error::Result;
use crate::ci::comments::Thread;
use crate::ci::job::{Invocation, Work};
use crate::engine::Project;
use crate::input::shapes::is_plain_name;
use crate::model::ids::CommitId;
use crate::model::report::{EnvironmentResult, Outcome, ResultLine};
use crate::render::markdown::{self, Destination};

/// The job that applies one environment, or some targets in it.
#[derive(Clone)]
pub struct EnvironmentJob {
    pub name: String,
    /// All environments in their order. Empty if the config does not load.
    all: Vec<String>,
    /// The environments that this one waits for.
    after: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
struct ResultShare {
    /// One more than the highest among the shares that the job found, which orders the jobs.
    number: u64,
    /// Whether the job had no targets, so that it replaces all that earlier jobs left unapplied.
    is_whole: bool,
    /// The environments that the job found to have applied its commit whole.
    follows: Vec<String>,
    result: EnvironmentResult,
}

impl Share for ResultShare {
    fn shrink(&mut self) {
        shrink_lines(&mut self.result.results);
        if !self.result.held.is_empty() {
            self.result.held.clear();
            self.result
                .notices
                .push("the held diffs did not fit here; the job's summary has them".into());
        }
    }
}

impl EnvironmentJob {
    /// `project` is `None` if it could not be opened. The job's error then goes to the environment that
    /// it was told to apply.
    pub fn of(invocation: &Invocation<'_>, project: Option<&Project>) -> Option<Self> {
        let name = match project {
            Some(project) => project.environment()?,
            None => invocation.env.get(PICKED_ENVIRONMENT).filter(|name| is_plain_name(name))?,
        };
        let all = project.iter().flat_map(|project| project.config.environments.names());
        let after =
            project.and_then(|project| project.config.environment()).map(|own| own.after.clone());
        Some(Self {
            name: name.to_owned(),
            all: all.map(str::to_owned).collect(),
            after: after.unwrap_or_default(),
        })
    }

    pub async fn post(
        &self,
        work: &Result<Work>,
        targets: &str,
        marker: &str,
        thread: &mut Thread<'_>,
        destination: &Destination<'_>,
    ) -> Result<()> {
        let Some(mut result) = self.result_of(work, destination) else { return Ok(()) };
        // Environments apply a pull request in different runs, and often at different commits.
        let comment =
            SharedComment { marker, commit: &CommitId::default(), limit: destination.limit };
        let found: BTreeMap<String, ResultShare> = comment.shares_in(thread).await?;
        let key = format!("{} {targets}", self.name);
        if let Some(earlier) = found.get(&key) {
            result.keep_applied(&earlier.result);
        }
        let number = found.values().map(|share| share.number.saturating_add(1)).max().unwrap_or(0);
        let had_its_turn = result.error.is_none() && result.waiting.is_none();
        let follows = if had_its_turn { self.after.clone() } else { Vec::new() };
        let own = ResultShare { number, is_whole: targets.is_empty(), follows, result };
        let render = |shares: &BTreeMap<String, ResultShare>, limit| {
            let results = by_environment(shares);
            let mut names: Vec<&str> = self.all.iter().map(String::as_str).collect();
            if names.is_empty() {
                names.extend(
                    results
                        .iter()
                        .map(|result| result.environment.as_str())
                        .filter(|name| is_plain_name(name)),
                );
            }
            markdown::environment_results(
                &names,
                &results,
                marker,
                &Destination { limit, ..*destination },
            )
        };
        comment.add(thread, [(key, own)].into(), render).await.map(drop)
    }

    /// `None` if the job was skipped or its command was refused.
    fn result_of(
        &self,
        work: &Result<Work>,
        destination: &Destination<'_>,
    ) -> Option<EnvironmentResult> {
        let of_job = EnvironmentResult {
            environment: self.name.clone(),
            commit: destination.commit.cloned(),
            run_url: destination.run_url.map(str::to_owned),
            ..EnvironmentResult::default()
        };
        match work {
            Ok(Work::Applied(report)) => Some(EnvironmentResult {
                server: report.server.clone(),
                approvers: report.approvers.clone(),
                notices: report.notices.clone(),
                results: report.results.clone(),
                held: report.held.clone(),
                release_id: report.release_id.clone(),
                waiting: report.waiting.clone(),
                ..of_job
            }),
            Ok(_) => None,
            Err(error) => Some(EnvironmentResult { error: Some(error.to_string()), ..of_job }),
        }
    }
}

/// One result for each environment, from those of its jobs.
fn by_environment(shares: &BTreeMap<String, ResultShare>) -> Vec<EnvironmentResult> {
    let mut in_order: Vec<&ResultShare> = shares.values().collect();
    in_order.sort_by_key(|share| share.number);
    let mut results: Vec<EnvironmentResult> = Vec::new();
    for ResultShare { is_whole, follows, result, .. } in in_order {
        for before in results.iter_mut().filter(|before| follows.contains(&before.environment)) {
            mend(before, result.commit.as_ref());
        }
        let Some(earlier) =
            results.iter_mut().find(|earlier| earlier.environment == result.environment)
        else {
            results.push(result.clone());
            continue;
        };
        let mut next = result.clone();
        if !is_whole {
            // Another target's failure or held change still stands.
            let others = earlier
                .results
                .iter()
                .filter(|line| result.results.iter().all(|own| own.name != line.name));
            next.results.splice(0..0, others.cloned());
            next.error = next.error.or(earlier.error.take());
            if next.release_id.is_none() {
                (next.release_id, next.held) =
                    (earlier.release_id.take(), std::mem::take(&mut earlier.held));
            }
        }
        next.keep_applied(earlier);
        *earlier = next;
    }
    results
}

/// `result` is from before its environment applied `commit` whole. That later run may have reported on
/// another pull request, so a failure or a held change that `result` has is outdated.
fn mend(result: &mut EnvironmentResult, commit: Option<&CommitId>) {
    let is_open = |line: &ResultLine| !matches!(line.outcome, Outcome::Applied | Outcome::Ignored);
    let is_unfinished =
        result.error.is_some() || result.waiting.is_some() || result.results.iter().any(is_open);
    if !is_unfinished || result.commit.as_ref() == commit {
        return;
    }
    let mut mended = EnvironmentResult {
        environment: result.environment.clone(),
        commit: commit.cloned(),
        notices: vec![
            "this merge did not finish there at first, and a later commit was applied whole".into(),
        ],
        ..EnvironmentResult::default()
    };
    mended.keep_applied(result);
    *result = mended;
}
