//! Each command: call the library, print its result, pick the exit code.

use serde_json::{Value, json};

use super::apply::apply;
use super::args::{self, Command, GraphFormat, OutputsFormat, PlanFormat, SchemaOf};
use super::context::CliContext;
use super::exit::Exit;
use super::{init, refresh, state};
use crate::base::error::Result;
use crate::ci;
use crate::engine::commands::state::Opened;
use crate::engine::{self, Live, Loaded, PlanOptions};
use crate::render::markdown::{self, Destination};
use crate::render::{self, text};
use crate::state::{Keys, StateKey};

/// GitHub's, the smallest of the forges'.
const COMMENT_LIMIT: usize = 65_000;

pub async fn dispatch(context: &CliContext, command: &Command) -> Result<Exit> {
    match command {
        Command::Validate(output) => validate(context, output.is_json()).await,
        Command::Plan(args) => Box::pin(plan(context, args)).await,
        Command::Apply(args) => Box::pin(apply(context, args)).await,
        Command::Ci(scope) => Ok(Box::pin(super::ci::run(context, scope)).await),
        Command::Refresh(args) => Box::pin(refresh::refresh(context, args)).await,
        Command::Import { paths } => Box::pin(refresh::import(context, paths)).await,
        Command::Status(output) => status(context, output.is_json()).await,
        Command::Output(args) => outputs(context, args).await,
        Command::Graph { format } => graph(context, *format).await,
        Command::Init(args) => init::run(context, args).await,
        Command::Doctor(output) => Ok(Box::pin(doctor(context, output.is_json())).await),
        Command::Schema { of } => Ok(schema(context, *of)),
        Command::Completions { shell } => Ok(completions(context, *shell)),
        Command::Keygen { plan } => keygen(context, *plan),
        Command::State(command) => Box::pin(state::run(context, command)).await,
    }
}

async fn validate(context: &CliContext, as_json: bool) -> Result<Exit> {
    let (manifests, errors) = match context.project().await {
        Ok(project) => {
            let (loaded, problems) = Loaded::check(&project);
            (loaded.manifests, problems)
        }
        Err(error) => (Default::default(), error.problems),
    };
    let counts = [manifests.resources.len(), manifests.workspaces.len(), manifests.providers.len()];
    context.console.warnings(&manifests.warnings);
    context.console.errors(&errors);
    if as_json {
        let result = json!({"valid": errors.is_empty(), "errors": errors, "warnings": manifests.warnings, "resources": counts[0], "workspaces": counts[1], "providers": counts[2]});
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

async fn plan(context: &CliContext, args: &args::Plan) -> Result<Exit> {
    let project = context.project().await?;
    let plan = engine::plan(
        &project,
        &PlanOptions {
            live: if args.live { Live::Always } else { Live::Never },
            ..args.scope.options()
        },
    )
    .await?
    .plan;
    context.console.warnings(&plan.warnings);
    match args.format {
        PlanFormat::Text => context.console.text(&text::plan(&plan)),
        PlanFormat::Json => context.console.raw(&render::json(&plan)),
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

async fn status(context: &CliContext, as_json: bool) -> Result<Exit> {
    let overview = engine::commands::status::overview(&context.project().await?).await?;
    if as_json {
        context.console.raw(&render::json(&overview))
    } else {
        context.console.text(&text::status(&overview))
    }
    Ok(Exit::Done)
}

async fn outputs(context: &CliContext, args: &args::Outputs) -> Result<Exit> {
    let project = context.project().await?;
    let mut outputs = Opened::open(&project).await?.outputs(&args.workspace)?;
    let mut hidden: Vec<_> =
        outputs.values_mut().filter(|output| output.sensitive && !args.show_sensitive).collect();
    hidden.iter_mut().for_each(|output| output.value = Value::Null);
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
            context.console.raw(&text::outputs_as_env(&outputs, &args.prefix, args.show_sensitive))
        }
    }
    Ok(Exit::Done)
}

async fn graph(context: &CliContext, format: GraphFormat) -> Result<Exit> {
    let loaded = async || Loaded::load(&context.project().await?);
    let waves =
        async |flat| Box::pin(ci::waves(&context.invocation(PlanOptions::default()), flat)).await;
    context.console.text(&match format {
        GraphFormat::Mermaid => render::graph::mermaid(&loaded().await?),
        GraphFormat::Dot => render::graph::dot(&loaded().await?),
        GraphFormat::Text => render::graph::text(&loaded().await?),
        GraphFormat::Json => render::json(&render::graph::json(&loaded().await?)),
        GraphFormat::Matrix => render::json(&render::graph::matrix(&waves(false).await?)),
        GraphFormat::Gitlab => render::graph::gitlab(&waves(true).await?),
    });
    Ok(Exit::Done)
}

async fn doctor(context: &CliContext, as_json: bool) -> Exit {
    let checks = engine::commands::doctor::examine(context.project().await).await;
    let is_well =
        checks.iter().all(|check| check.result != engine::commands::doctor::Health::Failed);
    if as_json {
        context.console.raw(&render::json(&json!({"ok": is_well, "checks": checks})));
    } else {
        context.console.text(&text::diagnoses(&checks));
    }
    if is_well { Exit::Done } else { Exit::Failed }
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

fn keygen(context: &CliContext, plan: bool) -> Result<Exit> {
    let key = if plan {
        let given = Keys::from_env(&context.env)?;
        let keys = if given.state.is_some() { given } else { Keys::local(&context.dir, false)? };
        keys.state_key()?.plan.reveal()
    } else {
        StateKey::generate()?.reveal()
    };
    context.console.raw(&format!("{key}\n"));
    Ok(Exit::Done)
}
