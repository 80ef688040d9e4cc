//! `countersign apply`: the question on the terminal, `--approve`, and the report.

use async_trait::async_trait;
use serde_json::json;

use super::args;
use super::context::CliContext;
use super::exit::{Exit, exit_of};
use crate::approval::Evidence;
use crate::base::error::{Error, Result};
use crate::engine::{self, ApplyOptions, Approver, Preview, Project};
use crate::render::{self, text};

/// The person at the keyboard, who holds the state key.
struct Operator<'a> {
    context: &'a CliContext,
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

pub async fn apply(context: &CliContext, args: &args::Apply) -> Result<Exit> {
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
