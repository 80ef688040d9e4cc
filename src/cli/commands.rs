//! Dispatches each command, and implements the short ones. A command calls the library, prints the
//! result and picks the exit code.

use serde_json::{Value, json};

use super::apply::apply;
use super::args::{self, Command, GraphFormat, OutputsFormat, PlanFormat, SchemaOf};
use super::context::CliContext;
use super::exit::Exit;
use super::{init, refresh, state};
use crate::base::error::Result;
use crate::ci;
use crate::engine::commands::doctor::Health;
use crate::engine::commands::state::Opened;
use crate::engine::{self, LiveCheck, PlanRequest};
use crate::render::markdown::{self, Destination};
use crate::render::{self, text};
use crate::state::{Keys, StateKey};

/// The size limit for `plan --format markdown`: GitHub's limit for a comment, which is the smallest
/// of any forge.
const COMMENT_LIMIT: usize = 65_000;

pub async fn dispatch(context: &CliContext, command: &Command) -> Result<Exit> {
    match command {
        Command::Validate(output) => validate(context, output).await,
        Command::Plan(args) => Box::pin(plan(context, args)).await,
        Command::Apply(args) => Box::pin(apply(context, args)).await,
        Command::Ci(args) => Ok(Box::pin(super::ci::run(context, args)).await),
        Command::Refresh(args) => Box::pin(refresh::refresh(context, args)).await,
        Command::Import { paths } => Box::pin(refresh::import(context, paths)).await,
        Command::Status(output) => status(context, output).await,
        Command::Output(args) => outputs(context, args).await,
        Command::Graph { format } => graph(context, *format).await,
        Command::Init(args) => init::run(context, args).await,
        Command::Doctor(output) => Ok(Box::pin(doctor(context, output)).await),
        Command::Schema { of } => Ok(schema(context, *of)),
        Command::Completions { shell } => Ok(completions(context, *shell)),
        Command::Keygen { plan: false } => Ok(print_key(context, &StateKey::generate()?.reveal())),
        Command::Keygen { plan: true } => Ok(print_key(context, &plan_key(context)?)),
        Command::State(command) => Box::pin(state::run(context, command)).await,
    }
}

async fn validate(context: &CliContext, output: &args::FormatArg) -> Result<Exit> {
    let (manifests, errors) = match context.project().await {
        Ok(project) => {
            let (loaded, mut problems) = project.check();
            problems.extend(project.twins().map(|twin| twin.twin_problem()));
            (loaded.manifests, problems)
        }
        Err(error) => (Default::default(), error.problems),
    };
    let counts = [manifests.resources.len(), manifests.workspaces.len(), manifests.providers.len()];
    context.console.warnings(&manifests.warnings);
    context.console.errors(&errors);
    if output.is_json() {
        let result = json!({
            "valid": errors.is_empty(),
            "errors": errors,
            "warnings": manifests.warnings,
            "resources": counts[0],
            "workspaces": counts[1],
            "providers": counts[2],
        });
        context.console.raw(&render::json(&result));
    } else if errors.is_empty() {
        let counts: Vec<String> = counts
            .iter()
            .zip(["Vault resource", "Workspace", "Provider"])
            .map(|(count, noun)| render::counted(*count, noun))
            .collect();
        context.console.text(&format!("Valid: {}.\n", counts.join(", ")));
    }
    Ok(if errors.is_empty() { Exit::Done } else { Exit::Failed })
}

async fn plan(context: &CliContext, args: &args::PlanArgs) -> Result<Exit> {
    let project = context.project().await?;
    let live = if args.live { LiveCheck::Always } else { LiveCheck::Never };
    let plan = engine::dry_run(&project, &args.scope.request(), live).await?.judged.plan;
    context.console.warnings(&plan.warnings);
    match args.format {
        PlanFormat::Text => context.console.text(&text::plan(&plan)),
        PlanFormat::Json => context.console.raw(&render::json(&render::json::plan(&plan))),
        PlanFormat::Markdown => {
            let template = project.comment_template()?;
            let destination = Destination {
                project: &plan.project,
                limit: COMMENT_LIMIT,
                template: template.as_deref(),
                takes_commands: true,
                ..Destination::default()
            };
            context.console.text(&markdown::plan(&plan, None, &destination)?);
        }
    }
    Ok(if !plan.failures.is_empty() || (args.detailed_exitcode && !plan.not_planned.is_empty()) {
        Exit::Failed
    } else if args.detailed_exitcode && !plan.changes.is_empty() {
        Exit::Changes
    } else {
        Exit::Done
    })
}

async fn status(context: &CliContext, output: &args::FormatArg) -> Result<Exit> {
    let overview = engine::commands::status::overview(&context.project().await?).await?;
    if output.is_json() {
        context.console.raw(&render::json(&render::json::overview(&overview)));
    } else {
        context.console.text(&text::status(&overview));
    }
    Ok(Exit::Done)
}

async fn outputs(context: &CliContext, args: &args::OutputArgs) -> Result<Exit> {
    let project = context.project().await?;
    let mut outputs = Opened::open(&project).await?.outputs(&args.workspace)?;
    let mut hidden: Vec<_> =
        outputs.values_mut().filter(|output| output.sensitive && !args.show_sensitive).collect();
    for output in &mut hidden {
        output.value = Value::Null;
    }
    if !hidden.is_empty() {
        context.console.note(&format!(
            "{} hidden; --show-sensitive prints them.\n",
            render::counted(hidden.len(), "sensitive output")
        ));
    }
    match args.format {
        OutputsFormat::Text => context.console.text(&text::outputs(&outputs, args.show_sensitive)),
        OutputsFormat::Json => context.console.raw(&render::plain_json(&json!(outputs))),
        OutputsFormat::Env => {
            context.console.raw(&text::outputs_as_env(&outputs, &args.prefix, args.show_sensitive));
        }
    }
    Ok(Exit::Done)
}

async fn graph(context: &CliContext, format: GraphFormat) -> Result<Exit> {
    let loaded = async || context.project().await?.manifests();
    let waves = async || Box::pin(ci::waves(&context.invocation(PlanRequest::default()))).await;
    context.console.text(&match format {
        GraphFormat::Mermaid => render::graph::mermaid(&loaded().await?),
        GraphFormat::Dot => render::graph::dot(&loaded().await?),
        GraphFormat::Text => render::graph::text(&loaded().await?),
        GraphFormat::Json => render::json(&render::graph::json(&loaded().await?)),
        GraphFormat::Matrix => render::json(&render::graph::matrix(&waves().await?.in_order)),
        GraphFormat::Gitlab => {
            let waves = waves().await?;
            if waves.is_for_pull_request {
                render::graph::gitlab(&[waves.in_order.concat()])
            } else {
                render::graph::gitlab(&waves.in_order)
            }
        }
    });
    Ok(Exit::Done)
}

async fn doctor(context: &CliContext, output: &args::FormatArg) -> Exit {
    let checks = engine::commands::doctor::examine(context.project().await).await;
    let failed = checks.iter().filter(|check| check.result == Health::Failed);
    let is_healthy = failed.clone().next().is_none();
    if output.is_json() {
        let mut result = json!({"ok": is_healthy, "checks": checks});
        if !is_healthy {
            result["errors"] = json!(failed.flat_map(|check| &check.problems).collect::<Vec<_>>());
        }
        context.console.raw(&render::json(&result));
    } else {
        context.console.text(&text::diagnoses(&checks));
    }
    if is_healthy { Exit::Done } else { Exit::Failed }
}

fn schema(context: &CliContext, of: SchemaOf) -> Exit {
    context.console.raw(&render::plain_json(&match of {
        SchemaOf::Manifests => crate::input::schema::manifests(),
        SchemaOf::Config => crate::input::schema::config(),
    }));
    Exit::Done
}

fn completions(context: &CliContext, shell: clap_complete::Shell) -> Exit {
    let mut script = Vec::new();
    clap_complete::generate(
        shell,
        &mut <args::Arguments as clap::CommandFactory>::command(),
        "countersign",
        &mut script,
    );
    context.console.raw(&String::from_utf8_lossy(&script));
    Exit::Done
}

/// Derives the plan key from the state key in the environment, or else from the local key file.
fn plan_key(context: &CliContext) -> Result<String> {
    let given = Keys::from_env(&context.env)?;
    let keys = if given.state.is_some() { given } else { Keys::local(&context.dir)? };
    Ok(keys.state_key()?.plan.reveal())
}

fn print_key(context: &CliContext, key: &str) -> Exit {
    context.console.raw(&format!("{key}\n"));
    Exit::Done
}
