//! What every command gets from the process: the project's folder, the environment variables, the
//! console and the request to cancel.

use std::rc::Rc;

use super::console::Console;
use crate::base::env::Env;
use crate::base::error::Result;
use crate::base::progress::Cancel;
use crate::ci::Invocation;
use crate::engine::{PlanRequest, Project, Source};

pub struct CliContext {
    pub(super) dir: std::path::PathBuf,
    pub(super) env: Env,
    /// Each `--env`. If there is just one, `env` has it too.
    pub(super) environments: Vec<String>,
    pub(super) console: Rc<Console>,
    pub(super) cancel: Cancel,
}

impl CliContext {
    pub(super) fn invocation(&self, request: PlanRequest) -> Invocation<'_> {
        Invocation {
            dir: &self.dir,
            env: &self.env,
            request,
            progress: self.console.clone(),
            cancel: &self.cancel,
        }
    }

    pub(super) async fn source(&self) -> Result<Source> {
        Source::open(&self.dir, &self.env, self.console.clone(), &self.cancel).await
    }

    /// The project, or the environment that `--env` picks.
    pub(super) async fn project(&self) -> Result<Project> {
        self.source().await?.one()
    }
}
