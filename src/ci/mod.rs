//! From a CI event to its workflow: plan and comment, or apply and report.

pub mod approvals;
pub mod comments;
pub mod drift_issue;
mod event;
pub mod job_output;
pub mod multi_job;
pub mod on_default_branch;
pub mod on_pull_request;

use std::path::Path;
use std::rc::Rc;

use event::Event;
pub use job_output::annotations;

use crate::base::env::Env;
use crate::base::error::{Error, Problem, Result};
use crate::base::progress::{Cancel, Progress};
use crate::engine::commands::refresh::Refreshed;
use crate::engine::{PlanOptions, Project};
use crate::forge::{Flavor, Host};
use crate::input::config::StoreKind;
use crate::model::plan::Plan;
use crate::model::report::Report;
use crate::render::markdown::Frame;

/// GitHub's limit for a step's summary, with room to spare.
const SUMMARY_LIMIT: usize = 1_000_000;

pub struct Invocation<'a> {
    pub dir: &'a Path,
    pub env: &'a Env,
    pub options: PlanOptions,
    pub progress: Rc<dyn Progress>,
    pub cancel: &'a Cancel,
}

pub enum Work {
    Planned(Plan),
    Applied(Report),
    /// The event asks for nothing, and this is why.
    Skipped(String),
    /// A command was not carried out, and this is why.
    Refused {
        why: String,
        still_held: bool,
    },
}

pub struct Finished {
    pub work: Result<Work>,
    /// What a scheduled run checked before its work.
    pub refreshed: Option<Refreshed>,
    /// What went wrong in telling the forge. The work stands all the same.
    pub warnings: Vec<Problem>,
    /// The same, where the job should fail for it.
    pub errors: Vec<Problem>,
}

impl Finished {
    fn of(work: Result<Work>) -> Self {
        Self { work, refreshed: None, warnings: Vec::new(), errors: Vec::new() }
    }
}

pub async fn run(invocation: &Invocation<'_>) -> Finished {
    let outside = || {
        Error::new(
            "no CI system was found",
            "`countersign ci` runs in GitHub Actions, GitLab CI and Gitea Actions; elsewhere use `plan` and `apply`",
        )
    };
    let host = match Host::detect(invocation.env).ok_or_else(outside) {
        Ok(host) => host,
        Err(error) => return Finished::of(Err(error)),
    };
    let mut finished = match Event::read(&host, invocation.env).await {
        Ok(Event::Proposal(proposal)) => on_pull_request::run(invocation, &host, &proposal).await,
        Ok(Event::DefaultBranch(trigger)) => {
            on_default_branch::run(invocation, &host, &trigger).await
        }
        Ok(Event::Other(why)) => Finished::of(Ok(Work::Skipped(why))),
        Err(error) => Finished::of(Err(error)),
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

impl Invocation<'_> {
    async fn open(&self) -> Result<Project> {
        Project::open(self.dir, self.env, self.progress.clone(), self.cancel).await
    }

    /// For the marker, also when the config has mistakes.
    fn project_name(&self) -> String {
        crate::input::config::Config::name_in(self.dir)
    }
}

/// A runner's disk is gone after the job, and the state with it.
fn refuse_local_store(project: &Project) -> Result<()> {
    if project.config.state.store != StoreKind::Local {
        return Ok(());
    }
    Err(Error::new(
        "CI refuses the local state store: the state would be lost with the runner",
        "set `state.store: git` in countersign.yaml; `countersign init` does so",
    ))
}

fn frame<'a>(
    host: &Host,
    project: &'a str,
    commit: Option<&'a str>,
    run_url: Option<&'a str>,
) -> Frame<'a> {
    Frame {
        project,
        limit: SUMMARY_LIMIT,
        commit,
        run_url,
        takes_commands: host.flavor != Flavor::GitLab,
        template: None,
    }
}
