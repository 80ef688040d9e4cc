//! Each command: call the library, print its result, pick the exit code.

use async_trait::async_trait;
use serde_json::{Value, json};

use super::args::{self, Command, GraphFormat, OutputsFormat, PlanFormat, SchemaOf};
use super::{Context, Exit, init, refresh, state};
use crate::approval::Evidence;
use crate::base::error::{Error, Problem, Result};
use crate::ci::{self, Work};
use crate::engine::commands::state::Opened;
use crate::engine::{self, ApplyOptions, Approver, Live, Loaded, PlanOptions, Preview, Project};
use crate::model::plan::FindingKind;
use crate::model::report::{Report, Verdict};
use crate::render::markdown::{self, Frame};
use crate::render::{self, escape, text};
use crate::state::{Keys, StateKey};

/// GitHub's, the smallest of the forges'.
const COMMENT_LIMIT: usize = 65_000;

pub async fn dispatch(context: &Context, command: &Command) -> Result<Exit> {
    match command {
        Command::Validate(output) => validate(context, output.is_json()).await,
        Command::Plan(args) => Box::pin(plan(context, args)).await,
        Command::Apply(args) => Box::pin(apply(context, args)).await,
        Command::Ci(scope) => Ok(Box::pin(ci(context, scope)).await),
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

async fn validate(context: &Context, as_json: bool) -> Result<Exit> {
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

async fn plan(context: &Context, args: &args::Plan) -> Result<Exit> {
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
            let frame = Frame {
                project: &plan.project,
                limit: COMMENT_LIMIT,
                template: template.as_deref(),
                takes_commands: true,
                ..Frame::default()
            };
            context.console.text(&markdown::plan(&plan, None, &frame)?);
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

/// The person at the keyboard, who holds the state key.
struct Operator<'a> {
    context: &'a Context,
    project: &'a Project,
    args: &'a args::Apply,
}

#[async_trait(?Send)]
impl Approver for Operator<'_> {
    async fn evidence(&self, preview: &Preview) -> Result<Evidence> {
        let (console, plan) = (&self.context.console, &preview.plan);
        console.warnings(&plan.warnings);
        if let Some(id) = &self.args.approve {
            return Ok(Evidence::by_override(
                &id.trim().to_lowercase(),
                &self.project.actor(),
                plan,
                &preview.record,
            ));
        }
        if console.can_ask()
            && !self.args.auto_approve
            && plan.changes.iter().any(|change| !change.gated)
        {
            console.note(&text::plan(plan));
            let question = if plan.gated().next().is_some() {
                "\nApply the changes that need no approval? [y/N] "
            } else {
                "\nApply? [y/N] "
            };
            let agreed = tokio::select! {
                agreed = console.ask(question) => agreed,
                () = self.context.cancel.requested() => false,
            };
            if !agreed {
                return Err(Error::new(
                    "nothing was applied",
                    "answer `yes`, or pass --auto-approve",
                ));
            }
        }
        Ok(Evidence::default())
    }
}

pub fn exit_of(report: &Report) -> Exit {
    match report.verdict() {
        Verdict::Unchanged | Verdict::Applied => Exit::Done,
        Verdict::Held => Exit::Held,
        Verdict::Locked => Exit::Locked,
        Verdict::Failed => Exit::Failed,
    }
}

async fn apply(context: &Context, args: &args::Apply) -> Result<Exit> {
    let project = context.project().await?;
    let options = ApplyOptions {
        plan: args.scope.options(),
        allow_behind: args.allow_behind,
        reason: args.reason.reason.clone(),
        ..ApplyOptions::default()
    };
    let operator = Operator { context, project: &project, args };
    let report = engine::apply(&project, &options, &operator).await?;
    if args.output.is_json() {
        let mut value = json!(report);
        value["result"] = json!(report.verdict());
        context.console.raw(&render::json(&value));
    } else {
        context.console.text(&text::report(&report));
    }
    Ok(exit_of(&report))
}

async fn ci(context: &Context, scope: &args::Scope) -> Exit {
    let Context { dir, env, console, .. } = context;
    let mut finished = ci::run(&context.invocation(scope.options())).await;
    let refreshed = finished.refreshed.filter(|refreshed| !refreshed.units.is_empty());
    refreshed.iter().for_each(|refreshed| console.text(&render::refresh::text(refreshed)));
    let exit = match finished.work {
        Ok(Work::Planned(plan)) => {
            console.text(&text::plan(&plan));
            finished.warnings.extend(plan.warnings);
            let mistakes =
                plan.findings.iter().flatten().filter(|finding| finding.kind <= FindingKind::Field);
            let mistakes: Vec<Problem> = mistakes
                .map(|finding| Problem {
                    place: finding.place.clone(),
                    ..Problem::new(&finding.message, "")
                })
                .collect();
            console.raw(&ci::annotations("warning", &mistakes, dir, env));
            let problems: Vec<_> =
                plan.failures.iter().flat_map(|failure| failure.problems.clone()).collect();
            console.raw(&ci::annotations("error", &problems, dir, env));
            if plan.failures.is_empty() { Exit::Done } else { Exit::Failed }
        }
        Ok(Work::Applied(report)) => {
            console.text(&text::report(&report));
            exit_of(&report)
        }
        Ok(Work::Skipped(why)) => {
            console.text(&format!("Nothing to do: {}.\n", escape::visible(&why)));
            Exit::Done
        }
        Ok(Work::Refused { why, still_held }) => {
            console.text(&format!("The command was not carried out: {}.\n", escape::visible(&why)));
            if still_held { Exit::Held } else { Exit::Failed }
        }
        Err(error) => {
            finished.errors.splice(0..0, error.problems);
            Exit::Failed
        }
    };
    console.warnings(&finished.warnings);
    console.errors(&finished.errors);
    console.raw(
        &(ci::annotations("warning", &finished.warnings, dir, env)
            + &ci::annotations("error", &finished.errors, dir, env)),
    );
    if finished.errors.is_empty() {
        exit.or(refreshed.as_ref().map_or(Exit::Done, refresh::exit_of_checks))
    } else {
        Exit::Failed
    }
}

async fn status(context: &Context, as_json: bool) -> Result<Exit> {
    let overview = engine::commands::status::overview(&context.project().await?).await?;
    if as_json {
        context.console.raw(&render::json(&overview))
    } else {
        context.console.text(&text::status(&overview))
    }
    Ok(Exit::Done)
}

async fn outputs(context: &Context, args: &args::Outputs) -> Result<Exit> {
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

async fn graph(context: &Context, format: GraphFormat) -> Result<Exit> {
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

async fn doctor(context: &Context, as_json: bool) -> Exit {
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

fn schema(context: &Context, of: SchemaOf) -> Exit {
    context.console.raw(&render::plain_json(&match of {
        SchemaOf::Manifests => crate::input::schema::manifests(),
        SchemaOf::Config => crate::input::schema::config(),
    }));
    Exit::Done
}

fn completions(context: &Context, shell: clap_complete::Shell) -> Exit {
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

fn keygen(context: &Context, plan: bool) -> Result<Exit> {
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
