//! The life of the process: arguments, signals, the last error and the exit code.

use std::process::ExitCode;
use std::rc::Rc;
use std::time::Duration;

use clap::Parser;

use super::args::{Arguments, Command};
use super::commands;
use super::context::CliContext;
use super::exit::Exit;
use crate::base::env::Env;
use crate::base::error::{Context as _, Error, ErrorKind, Result};
use crate::base::progress::{Cancel, LAST_SAVE};

/// Runs the command line of this process, and returns its exit code.
pub fn run() -> ExitCode {
    let arguments = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(error) => {
            // Exit code 2 means "changes" here, so a usage error is 1.
            let _ = error.print();
            return ExitCode::from(u8::from(error.use_stderr()));
        }
    };
    let context = CliContext {
        dir: arguments.dir,
        env: Env::of_process(),
        console: Rc::default(),
        cancel: Cancel::default(),
    };
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .context("cannot start", "check the system's limits");
    let result = runtime.and_then(|runtime| {
        let result = runtime.block_on(until_signalled(&context, &arguments.command));
        // A question may still be waiting for its answer.
        runtime.shutdown_background();
        result
    });
    let exit = result.unwrap_or_else(|error| {
        context.console.errors(&error.problems);
        if arguments.command.wants_json() {
            context
                .console
                .raw(&crate::render::json(&serde_json::json!({"errors": error.problems})));
        }
        if error.kind == ErrorKind::Locked { Exit::Locked } else { Exit::Failed }
    });
    ExitCode::from(exit as u8)
}

/// A command that may write is asked to stop and save. CI sends two signals, so only a third ends
/// it, or else the time that its last save may take.
async fn until_signalled(context: &CliContext, command: &Command) -> Result<Exit> {
    let patience = if matches!(command, Command::Apply(_) | Command::Ci(_) | Command::Refresh(_)) {
        3
    } else {
        1
    };
    let signals = async {
        for _ in 0..patience {
            signal().await;
            context.cancel.request();
        }
    };
    let interrupted =
        || Error::new("interrupted", "`countersign status` shows whether a lock was left behind");
    tokio::select! {
        biased;
        () = signals => Err(interrupted()),
        result = commands::dispatch(context, command) => result,
        () = context.cancel.after(LAST_SAVE + Duration::from_secs(1)) => Err(interrupted()),
    }
}

async fn signal() {
    #[cfg(unix)]
    if let Ok(mut terminate) =
        tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())
    {
        tokio::select! {
            _ = terminate.recv() => return,
            Ok(()) = tokio::signal::ctrl_c() => return,
        }
    }
    if tokio::signal::ctrl_c().await.is_err() {
        std::future::pending().await
    }
}
