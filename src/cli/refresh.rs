//! `countersign refresh` and `countersign import`: the commands that read the live objects, to find
//! drift or to print manifests for them.

use super::args;
use super::context::CliContext;
use super::exit::{Exit, exit_of, exit_of_checks};
use crate::base::error::Result;
use crate::engine::commands::import;
use crate::engine::commands::refresh::{self, RefreshOptions};
use crate::render;

pub async fn refresh(context: &CliContext, args: &args::RefreshArgs) -> Result<Exit> {
    let options = RefreshOptions {
        all: args.all,
        repair: args.repair,
        unmanaged: args.unmanaged,
        targets: Vec::new(),
    };
    let refreshed = refresh::refresh(&context.project().await?, &options).await?;
    if args.output.is_json() {
        context.console.raw(&render::json(&render::json::refreshed(&refreshed)));
    } else {
        context.console.text(&render::refresh::text(&refreshed));
    }
    let has_gaps = refreshed
        .units
        .iter()
        .any(|unit| !unit.check.unchecked.is_empty() || unit.check.failure.is_some())
        || refreshed.unmanaged.as_ref().is_some_and(|inventory| !inventory.unchecked.is_empty());
    let detail = match args.detailed_exitcode {
        true if has_gaps => Exit::Failed,
        true if refreshed.has_drift() || refreshed.has_expired() => Exit::Changes,
        _ => Exit::Done,
    };
    Ok(exit_of_checks(&refreshed)
        .or(refreshed.repairs.as_ref().map_or(Exit::Done, exit_of))
        .or(detail))
}

pub async fn import(context: &CliContext, paths: &[String]) -> Result<Exit> {
    let imported = import::import(&context.project().await?, paths).await?;
    context.console.raw(&render::manifests::manifests(&imported.drafts));
    context.console.warnings(&imported.warnings);
    context.console.errors(&imported.errors);
    let blanks: usize = imported.drafts.iter().map(|draft| draft.blanks.len()).sum();
    let to_do = if blanks == 0 {
        String::new()
    } else {
        format!(", with {} marked FILL IN", render::counted(blanks, "credential"))
    };
    context.console.note(&format!(
        "Printed {}{to_do}. Save them in the project, then run `countersign plan --live`.\n",
        render::counted(imported.drafts.len(), "manifest")
    ));
    Ok(if imported.errors.is_empty() { Exit::Done } else { Exit::Failed })
}
