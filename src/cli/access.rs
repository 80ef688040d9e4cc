//! `countersign access who` and `what`. Without `--env`, they answer for each environment.

use serde_json::json;

use super::args::AccessCommand;
use super::context::CliContext;
use super::covered::Covered;
use super::exit::Exit;
use crate::base::error::{Error, Result};
use crate::engine::commands::access::{self, Question};
use crate::engine::commands::history::Moment;
use crate::engine::project::source::all_or_error;
use crate::model::capabilities::Capabilities;
use crate::model::claim::check_pattern;
use crate::render::{reach, text};

pub async fn run(context: &CliContext, command: &AccessCommand) -> Result<Exit> {
    let (question, options, if_none) = match command {
        AccessCommand::Who { path, capability, options } => {
            let pattern = check_pattern(path)
                .map_err(|(message, next_step)| Error::new(message, next_step))?;
            let wanted =
                capability.as_deref().and_then(Capabilities::named).unwrap_or(Capabilities::ALL);
            let if_none = format!(
                "No declared principal has {} on {pattern}.",
                capability.as_deref().unwrap_or("any capability")
            );
            (Question::Who { pattern, wanted }, options, Some(if_none))
        }
        AccessCommand::What { name, options } => {
            (Question::What { name: name.clone() }, options, None)
        }
    };
    // Each environment counts its own serials.
    if let Some(Moment::Serial(_)) = options.at {
        context.project().await?;
    }
    let (covered, mut answers) = (Covered::open(context).await?, Vec::new());
    for project in &covered.projects {
        answers.push(match options.at {
            Some(moment) => access::from_history(project, &question, moment).await,
            None => access::from_manifests(project, &question),
        });
    }
    if options.output.is_json() {
        return covered.print_json(context, &answers, |answer| json!(answer));
    }
    let parts = covered.projects.iter().zip(&answers).filter_map(|(project, answer)| {
        Some(
            text::environment_heading(project.environment())
                + &reach::answer(answer.as_ref().ok()?, if_none.as_deref()),
        )
    });
    context.console.text(&Vec::from_iter(parts).join("\n"));
    all_or_error(&covered.projects, answers).map(|_| Exit::Done)
}
