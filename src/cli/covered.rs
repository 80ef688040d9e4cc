//! The environments that a reading command covers, and its JSON for all of them.

use serde_json::{Value, json};

use super::context::CliContext;
use super::exit::Exit;
use crate::base::error::{Error, ErrorKind, Problem, Result};
use crate::engine::Project;
use crate::engine::project::source::{all_or_error, problems_of_all};
use crate::render;

/// The environments that a command covers, or the project itself.
pub struct Covered {
    pub projects: Vec<Project>,
    /// Whether the JSON has an object for each environment.
    pub is_all: bool,
}

impl Covered {
    pub async fn open(context: &CliContext) -> Result<Self> {
        let source = context.source().await?;
        Ok(Self { projects: source.picked()?, is_all: source.covers_environments() })
    }

    /// `objects` has the usual JSON of each project.
    pub fn json(&self, objects: impl IntoIterator<Item = Value>) -> Value {
        if !self.is_all {
            return objects.into_iter().next().unwrap_or_default();
        }
        render::json::environments(
            self.projects.iter().filter_map(Project::environment).zip(objects),
        )
    }

    pub fn merged<'p>(&self, lists: impl IntoIterator<Item = &'p [Problem]>) -> Vec<Problem> {
        problems_of_all(&Vec::from_iter(self.projects.iter().map(Project::environment).zip(lists)))
    }

    /// Prints `results` as JSON. One environment's error does not keep the others out of it.
    pub fn print_json<T>(
        &self,
        context: &CliContext,
        results: &[Result<T>],
        json: impl Fn(&T) -> Value,
    ) -> Result<Exit> {
        let checked = all_or_error(
            &self.projects,
            results.iter().map(|result| result.as_ref().map_err(Error::clone)).collect(),
        );
        let objects = results.iter().map(|result| {
            result.as_ref().map_or_else(|error| json!({"errors": error.problems}), &json)
        });
        let mut value = self.json(objects);
        let exit = match checked {
            Ok(_) => Exit::Done,
            Err(error) if !self.is_all => return Err(error),
            Err(error) => {
                context.console.errors(&error.problems);
                value["errors"] = json!(error.problems);
                if error.kind == ErrorKind::Locked { Exit::Locked } else { Exit::Failed }
            }
        };
        context.console.raw(&render::json(&value));
        Ok(exit)
    }
}
