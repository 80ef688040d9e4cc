//! Runs one check on one plan, in an empty folder with only the check's own files.

use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;

use crate::base::env::PICKED_ENVIRONMENT;
use crate::base::error::{Context, Result};
use crate::base::watchdog::Watchdog;
use crate::base::{files, limits};
use crate::engine::project::check_files::is_in_repository;
use crate::engine::project::folder::Project;
use crate::model::ids::UnitId;
use crate::model::rules::{Check, CheckEnd};
use crate::state::format::check_files::CheckFiles;
use crate::workspace::environment;

/// How much of a check's output is shown.
const SHOWN_BYTES: usize = 8 << 10;
/// The exit codes with which a shell says that it could not run a program, or that a signal ended one.
const NO_VERDICT: std::ops::RangeInclusive<i32> = 126..=159;

/// How the check ended, and what it printed.
pub async fn run(
    check: &Check,
    own_files: &CheckFiles,
    unit: &UnitId,
    plan: &str,
    project: &Project,
) -> Result<(CheckEnd, String)> {
    let top = files::temp_dir()?;
    let folder = lay_out(own_files, top.path())?;
    let Some((program, arguments)) = check.run.split_first() else {
        return Ok((CheckEnd::Broken("names no program".into()), String::new()));
    };
    let mut command =
        Command::new(if is_in_repository(program) { folder.join(program) } else { program.into() });
    command
        .args(arguments)
        .current_dir(&folder)
        .env_clear()
        .envs(environment::inherited(&project.env));
    command
        .env("COUNTERSIGN_UNIT", unit.as_str())
        .envs(project.environment().map(|name| (PICKED_ENVIRONMENT, name)));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    // Dropping the watchdog ends whatever the check has started.
    let watchdog = Watchdog::over(&mut command)?;
    let mut child = match command.spawn() {
        Ok(child) => child,
        Err(error) => {
            return Ok((
                CheckEnd::Broken(format!("cannot start `{program}`: {error}")),
                String::new(),
            ));
        }
    };

    let (stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let (mut printed, mut complaints) = (Vec::new(), Vec::new());
    let feed = async {
        // A check need not read its input.
        let _ = stdin?.write_all(plan.as_bytes()).await;
        Some(())
    };
    let end = async {
        let status =
            child.wait().await.map_err(|error| format!("could not be waited for: {error}"));
        drop(watchdog);
        status
    };
    let all = async {
        tokio::try_join!(end, read(stdout, &mut printed), read(stderr, &mut complaints), async {
            Ok(feed.await)
        })
    };
    let timeout = Duration::from_secs(check.timeout_seconds);
    let ended = tokio::select! {
        ended = tokio::time::timeout(timeout, all) => {
            ended.unwrap_or_else(|_| Err(format!("did not end within its `timeout` of {} s", timeout.as_secs())))
        }
        () = project.cancel.requested() => Err("was interrupted".into()),
    };
    printed.append(&mut complaints);
    let output = shown(&printed).replace(&*folder.to_string_lossy(), ".");
    Ok((ended.map_or_else(CheckEnd::Broken, |(status, ..)| verdict(status)), output))
}

/// Writes the files below `top`, and returns the folder that stands for the project's.
fn lay_out(own_files: &CheckFiles, top: &Path) -> Result<PathBuf> {
    let depth =
        own_files.keys().map(|path| path.split('/').take_while(|part| *part == "..").count());
    let folder = top.join("project/".repeat(depth.max().unwrap_or(0))).join("project");
    files::create_private_dir(&folder)?;
    for (name, file) in own_files {
        let path = folder.join(name);
        files::create_parent(&path)?;
        files::write(&path, &BASE64_STANDARD.decode(&file.base64).on_file(&path)?)?;
        if file.executable {
            files::make_executable(&path)?;
        }
    }
    Ok(folder)
}

/// Reads `pipe` to its end. The error says that it had too much.
async fn read(pipe: Option<impl AsyncRead + Unpin>, into: &mut Vec<u8>) -> Result<(), String> {
    let Some(pipe) = pipe else { return Ok(()) };
    match pipe.take(limits::CHECK_OUTPUT_BYTES + 1).read_to_end(into).await {
        Ok(length) if length as u64 <= limits::CHECK_OUTPUT_BYTES => Ok(()),
        Ok(_) => {
            Err(format!("printed more than the limit of {} MiB", limits::CHECK_OUTPUT_BYTES >> 20))
        }
        Err(error) => Err(format!("has output that cannot be read: {error}")),
    }
}

fn verdict(status: ExitStatus) -> CheckEnd {
    match status.code() {
        Some(0) => CheckEnd::Passed,
        Some(code) if !NO_VERDICT.contains(&code) => CheckEnd::Failed,
        _ => CheckEnd::Broken(format!("crashed, or lacks a program ({status})")),
    }
}

/// The start of `output` as text, without colours.
fn shown(output: &[u8]) -> String {
    let text = String::from_utf8_lossy(&output[..output.len().min(SHOWN_BYTES)]);
    let plain = anstream::adapter::strip_str(&text).to_string();
    let rest = if output.len() > SHOWN_BYTES { "\n… the rest is left out" } else { "" };
    format!("{}{rest}", plain.trim())
}
