//! Runs the `git` program.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use crate::base::error::{Context, Error, Result};

const TIMEOUT: Duration = Duration::from_secs(300);

pub struct GitOutput {
    /// `None` if a signal killed Git.
    pub code: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl GitOutput {
    pub fn is_ok(&self) -> bool {
        self.code == Some(0)
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.stdout).trim_end().to_owned()
    }
}

/// A `git` command that runs in `dir` and prints untranslated messages.
pub fn in_dir(dir: &Path, args: &[&str]) -> Command {
    let mut command = Command::new("git");
    command.current_dir(dir).args(args).env("LC_ALL", "C");
    // Git hooks export these variables, which would redirect every command to the user's
    // repository.
    for name in [
        "GIT_DIR",
        "GIT_WORK_TREE",
        "GIT_INDEX_FILE",
        "GIT_OBJECT_DIRECTORY",
        "GIT_COMMON_DIR",
        "GIT_NAMESPACE",
    ] {
        command.env_remove(name);
    }
    command
}

/// Runs `command`, and retries once if a signal killed it. Ctrl-C and some CI runners' signals
/// reach Git too, just when the state has to be saved. Every command passed here is safe to repeat.
/// A non-zero exit code is not an error.
pub async fn run(mut command: Command, input: &[u8]) -> Result<GitOutput> {
    match run_once(&mut command, input).await? {
        GitOutput { code: None, .. } => run_once(&mut command, input).await,
        output => Ok(output),
    }
}

async fn run_once(command: &mut Command, input: &[u8]) -> Result<GitOutput> {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    let mut child = command
        .spawn()
        .context("cannot start git", "install Git 2.38 or newer and put it on PATH")?;
    let stdin = child.stdin.take();
    let feed = async {
        if let Some(mut stdin) = stdin {
            // If Git stops reading, its exit code says why.
            let _ = stdin.write_all(input).await;
        }
    };
    let finished =
        tokio::time::timeout(TIMEOUT, async { tokio::join!(feed, child.wait_with_output()).1 })
            .await;
    let output = finished
        .context("git did not finish", "check that the remote is reachable")?
        .context("git failed", "run it again")?;
    Ok(GitOutput {
        code: output.status.code(),
        stdout: output.stdout,
        stderr: String::from_utf8_lossy(&output.stderr).trim().to_owned(),
    })
}

/// The output of `git --version`. Fails if Git is too old for `merge-tree --write-tree`.
pub async fn version() -> Result<String> {
    let version = run(in_dir(Path::new("."), &["--version"]), &[]).await?.text();
    let numbers: Vec<u32> = version
        .trim_start_matches("git version ")
        .split('.')
        .map_while(|part| part.parse().ok())
        .collect();
    if numbers[..] < [2, 38][..] {
        return Err(Error::new(format!("{version} is too old"), "install Git 2.38 or newer"));
    }
    Ok(version)
}
