//! What a CI job is given, and what it comes to.

use std::path::Path;
use std::rc::Rc;

use crate::base::env::Env;
use crate::base::error::{Error, Problem, Result};
use crate::base::progress::{Cancel, Progress};
use crate::engine::commands::refresh::Refreshed;
use crate::engine::{PlanRequest, Project};
use crate::forge::{Flavor, Host};
use crate::input::config::StoreKind;
use crate::model::ids::CommitId;
use crate::model::plan::Plan;
use crate::model::report::Report;
use crate::render::markdown::Destination;

/// GitHub's limit for a step's summary, with room to spare.
const SUMMARY_LIMIT: usize = 1_000_000;

pub struct Invocation<'a> {
    pub dir: &'a Path,
    pub env: &'a Env,
    pub request: PlanRequest,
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
    /// What a scheduled run checked before its work.
    pub refreshed: Option<Refreshed>,
    /// What went wrong in telling the forge. The work stands all the same.
    pub warnings: Vec<Problem>,
    /// The same, where the job should fail for it.
    pub errors: Vec<Problem>,
}

impl JobResult {
    pub(super) fn of(work: Result<Work>) -> Self {
        Self { work, refreshed: None, warnings: Vec::new(), errors: Vec::new() }
    }
}

impl Invocation<'_> {
    pub(super) async fn open(&self) -> Result<Project> {
        Project::open(self.dir, self.env, self.progress.clone(), self.cancel).await
    }

    /// For the marker, also when the config has mistakes.
    pub(super) fn project_name(&self) -> String {
        crate::input::config::Config::name_in(self.dir)
    }
}

/// A runner's disk is gone after the job, and the state with it.
pub fn refuse_local_store(project: &Project) -> Result<()> {
    if project.config.state.store != StoreKind::Local {
        return Ok(());
    }
    Err(Error::new(
        "CI refuses the local state store: the state would be lost with the runner",
        "set `state.store: git` in countersign.yaml; `countersign init` does so",
    ))
}

pub fn destination<'a>(
    host: &Host,
    project: &'a str,
    commit: Option<&'a CommitId>,
    run_url: Option<&'a str>,
) -> Destination<'a> {
    Destination {
        project,
        limit: SUMMARY_LIMIT,
        commit,
        run_url,
        takes_commands: host.flavor != Flavor::GitLab,
        template: None,
    }
}
