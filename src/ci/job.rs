//! The input ([`Invocation`]) and the result ([`JobResult`]) of a CI job, and helpers that the plan
//! job and the apply job share.

use std::path::Path;
use std::rc::Rc;

use crate::approval::pull_status::Status;
use crate::base::env::Env;
use crate::base::error::{Error, Problem, Result};
use crate::base::progress::{Cancel, Progress};
use crate::engine::commands::refresh::Refreshed;
use crate::engine::{PlanRequest, Project, Source};
use crate::forge::{Flavor, Host};
use crate::input::config::StoreKind;
use crate::model::ids::CommitId;
use crate::model::plan::Plan;
use crate::model::report::Report;
use crate::render::markdown::Destination;

/// GitHub's limit for a step's summary in bytes, with room to spare.
const SUMMARY_LIMIT: usize = 1_000_000;

#[derive(Clone)]
pub struct Invocation<'a> {
    pub dir: &'a Path,
    pub env: &'a Env,
    pub request: PlanRequest,
    pub progress: Rc<dyn Progress>,
    pub cancel: &'a Cancel,
}

/// What a job did.
pub enum Work {
    /// The plan of each environment, or the project's one plan.
    Planned(Vec<Plan>),
    Applied(Box<Report>),
    /// The event needs no work. Contains the reason.
    Skipped(String),
    /// The job has carried out a command that applies nothing. Contains a sentence about that.
    Noted(String),
    /// The approval command that started this run was not carried out.
    Refused {
        why: String,
        /// Whether any change is still waiting for approval.
        still_held: bool,
    },
}

impl Work {
    pub fn report(&self) -> Option<&Report> {
        match self {
            Self::Applied(report) => Some(report),
            _ => None,
        }
    }
}

pub struct JobResult {
    pub work: Result<Work>,
    /// The result of the drift check that a scheduled run makes before it applies.
    pub refreshed: Option<Refreshed>,
    /// Whether the pull request has the approval that it needs, if this job has found out.
    pub approval: Option<Status>,
    /// Problems that do not fail the job, such as a result comment that could not be posted.
    pub warnings: Vec<Problem>,
    /// Problems that fail the job even if `work` succeeded, such as a plan that could not be
    /// posted.
    pub errors: Vec<Problem>,
}

impl JobResult {
    pub(super) fn of(work: Result<Work>) -> Self {
        Self { work, refreshed: None, approval: None, warnings: Vec::new(), errors: Vec::new() }
    }
}

impl Invocation<'_> {
    pub(super) async fn open(&self) -> Result<Source> {
        Source::open(self.dir, self.env, self.progress.clone(), self.cancel).await
    }

    /// The project's name, for the marker that identifies Countersign's comments. It works even if
    /// the config is invalid, so that the error can be posted.
    pub(super) fn project_name(&self) -> String {
        crate::input::config::Config::name_in(self.dir)
    }
}

/// Fails if the project uses the local state store: a runner's disk is discarded after the job.
pub fn refuse_local_store(project: &Project) -> Result<()> {
    if project.config.state.store != StoreKind::Local {
        return Ok(());
    }
    Err(Error::new(
        "CI refuses the local state store: the state would be lost with the runner",
        "set `state.store: git` in countersign.yaml; `countersign init` does so",
    ))
}

/// The settings for rendering the job's summary. To render a comment, replace `limit`.
pub fn destination<'a>(
    host: &Host,
    project: &'a str,
    commit: Option<&'a CommitId>,
    run_url: Option<&'a str>,
) -> Destination<'a> {
    Destination {
        progress: None,
        project,
        environment: None,
        limit: SUMMARY_LIMIT,
        commit,
        run_url,
        takes_commands: host.flavor != Flavor::GitLab,
        template: None,
    }
}
