//! `countersign apply`: asks for confirmation on a terminal, handles `--approve`, and prints the
//! report.

use async_trait::async_trait;
use serde_json::json;

use super::args;
use super::context::CliContext;
use super::exit::{Exit, exit_of};
use crate::approval::{Approvals, JudgedPlan, operator};
use crate::base::error::{Error, Result};
use crate::engine::{self, ApplyOptions, ApprovalSource, OldCommit, Project, Turn};
use crate::model::ids::PlanId;
use crate::render::{self, text};

/// The source of approvals outside CI: the person who runs the command and has the state key.
struct Operator<'a> {
    context: &'a CliContext,
    project: &'a Project,
    args: &'a args::ApplyArgs,
}

#[async_trait(?Send)]
impl ApprovalSource for Operator<'_> {
    async fn approvals(&mut self, judged: &JudgedPlan) -> Result<Approvals> {
        let (console, plan) = (&self.context.console, &judged.plan);
        console.warnings(&plan.warnings);
        if let Some(id) = &self.args.approve {
            return operator::approve(
                &PlanId::typed(id),
                &self.args.only,
                &self.project.actor(),
                judged,
            );
        }
        if console.is_interactive()
            && !self.args.auto_approve
            && plan.changes.iter().any(|change| !change.is_gated())
        {
            console.note(&text::plan(plan));
            let question = if plan.gated().next().is_some() {
                "\nApply the changes that need no approval? [y/N] "
            } else {
                "\nApply? [y/N] "
            };
            let agreed = tokio::select! {
                agreed = console.confirm(question) => agreed,
                () = self.context.cancel.requested() => false,
            };
            if !agreed {
                return Err(Error::new(
                    "nothing was applied",
                    "answer `yes`, or pass --auto-approve",
                ));
            }
        }
        Ok(Approvals::none(&judged.record))
    }
}

pub async fn apply(context: &CliContext, args: &args::ApplyArgs) -> Result<Exit> {
    let project = context.project().await?;
    let options = ApplyOptions {
        request: args.scope.request(),
        old_commit: if args.allow_behind { OldCommit::Allow } else { OldCommit::Refuse },
        turn: if args.skip_order { Turn::Skip } else { Turn::Wait },
        reason: args.reason.reason.clone(),
        ..ApplyOptions::default()
    };
    let mut operator = Operator { context, project: &project, args };
    let report = engine::apply(&project, &options, &mut operator).await?;
    if args.output.is_json() {
        let mut value = render::json::report(&report);
        value["result"] = json!(report.verdict());
        context.console.raw(&render::json(&value));
    } else {
        context.console.text(&text::report(&report));
    }
    Ok(exit_of(&report))
}
