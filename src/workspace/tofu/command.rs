//! Starts `tofu`, serves its state, and reads what it prints. Its words are parsed only here.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::sync::{Mutex, OnceCell};

use super::backend::{Backend, Call};
use super::watchdog::Watchdog;
use super::{environment, install};
use crate::base::env::Env;
use crate::base::error::{Context, Error, Result};
use crate::base::progress::Cancel;

/// How long to read on after `tofu` has ended. A process that it started may keep its pipes open.
const DRAIN: Duration = Duration::from_secs(2);

/// The Workspace's state, as one command sees it.
#[async_trait(?Send)]
pub trait TofuStateStore {
    fn state(&self) -> Option<String>;
    /// Whether the new state is durable.
    async fn store(&self, state: String) -> bool;
    /// `tofu` was killed or crashed, and so may have done more than it has handed over.
    fn cut_short(&self) {}
}

pub struct Tofu {
    name: String,
    home: PathBuf,
    env: Env,
    cancel: Cancel,
    path: OnceCell<Result<PathBuf>>,
    /// Two `init`s that fill one plugin cache corrupt each other.
    shared_cache: Mutex<()>,
}

pub struct TofuCommand<'a> {
    pub dir: &'a Path,
    pub args: &'a [&'a str],
    pub env: &'a BTreeMap<String, String>,
    pub state_store: &'a dyn TofuStateStore,
    /// Gets each line of progress.
    pub log: &'a dyn Fn(&str),
}

#[derive(Default)]
pub struct TofuOutput {
    pub code: Option<i32>,
    /// What was printed apart from progress messages.
    pub stdout: String,
    pub stderr: String,
    pub errors: Vec<Diagnostic>,
    pub read_state: bool,
}

/// Without its snippet, which would quote a line of a file that may hold secrets.
pub struct Diagnostic {
    pub summary: String,
    pub detail: String,
    pub address: Option<String>,
    /// File, line and column.
    pub position: Option<(String, u32, u32)>,
    /// The line of source that it is about. Never shown.
    code: String,
}

impl Diagnostic {
    /// Whether the complaint is that a root output has to be marked sensitive, and which one if it says.
    pub fn exposed_output(&self) -> Option<Option<&str>> {
        let name = self
            .code
            .split_once("output")
            .and_then(|(_, rest)| rest.split(['"', ' ', '{']).find(|word| !word.is_empty()));
        (self.summary == "Output refers to sensitive values").then_some(name)
    }

    pub fn is_about_variables(&self) -> bool {
        [
            "No value for required variable",
            "Invalid value for input variable",
            "Invalid value for variable",
        ]
        .contains(&self.summary.as_str())
    }

    pub fn is_about_for_each(&self) -> bool {
        self.summary == "Invalid for_each argument" && self.detail.contains("ensitive")
    }
}

impl Tofu {
    pub fn new(name: &str, home: &Path, env: &Env, cancel: &Cancel) -> Self {
        Self {
            name: name.to_owned(),
            home: home.to_owned(),
            env: env.clone(),
            cancel: cancel.clone(),
            path: OnceCell::new(),
            shared_cache: Mutex::new(()),
        }
    }

    pub async fn path(&self) -> Result<&Path> {
        self.path.get_or_init(|| self.locate()).await.as_deref().map_err(Error::clone)
    }

    async fn locate(&self) -> Result<PathBuf> {
        let file = format!("{}{}", self.name, std::env::consts::EXE_SUFFIX);
        let on_path = || {
            std::env::split_paths(self.env.get("PATH").unwrap_or_default())
                .map(|dir| dir.join(&file))
                .find(|path| path.is_file())
        };
        let mut found = if self.name.contains('/') {
            Some(self.home.join(&self.name)).filter(|path| path.is_file())
        } else {
            on_path()
        };
        if found.is_none() && self.name == "tofu" {
            found = install::install(&self.env).await?;
        }
        let missing = || {
            Error::new(
                format!("`{}` is not installed", self.name),
                "install OpenTofu and put it on PATH, or set `tofu.binary` in countersign.yaml",
            )
        };
        found.and_then(|path| std::path::absolute(path).ok()).ok_or_else(missing)
    }

    pub async fn run(&self, command: TofuCommand<'_>) -> Result<TofuOutput> {
        let fills_cache =
            command.args.first() == Some(&"init") && self.env.get("TF_PLUGIN_CACHE_DIR").is_some();
        let _turn = if fills_cache { Some(self.shared_cache.lock().await) } else { None };
        if self.cancel.is_requested() {
            return Err(Error::new("the run was interrupted", "run it again"));
        }
        let mut backend = Backend::start().await?;
        let mut process = tokio::process::Command::new(self.path().await?);
        process
            .current_dir(command.dir)
            .args(command.args)
            .env_clear()
            .envs(environment::inherited(&self.env))
            .envs(command.env);
        process.envs(backend.env.clone()).envs([
            ("TF_IN_AUTOMATION", "1"),
            ("TF_INPUT", "0"),
            ("CHECKPOINT_DISABLE", "1"),
        ]);
        process
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true);
        // It runs in another folder than the one that these were written for.
        for name in ["TF_CLI_CONFIG_FILE", "TF_PLUGIN_CACHE_DIR"] {
            process.envs(
                self.env.get(name).and_then(|path| Some((name, std::path::absolute(path).ok()?))),
            );
        }
        let watchdog = Watchdog::over(&mut process)?;
        let failed = format!("cannot run `{}`", self.name);
        let mut child = process.spawn().context(&failed, "check that it is executable")?;
        let (id, stdout, stderr) = (child.id(), child.stdout.take(), child.stderr.take());

        let mut finished = TofuOutput::default();
        let mut read_state = false;
        let serve = async {
            while let Some(call) = backend.calls.recv().await {
                // An answer is lost only when `tofu` has gone.
                match call {
                    Call::Get(answer) => {
                        read_state |= answer.send(command.state_store.state()).is_ok()
                    }
                    Call::Put(state, answer) => {
                        let _ = answer.send(command.state_store.store(state).await);
                    }
                }
            }
            std::future::pending().await
        };
        // Exactly one signal: a second would make it drop the resource that it is working on.
        let interrupt = async {
            self.cancel.requested().await;
            interrupt(id);
            std::future::pending().await
        };
        let read_stdout = async {
            let mut lines = BufReader::new(stdout?).split(b'\n');
            while let Ok(Some(line)) = lines.next_segment().await {
                finished.take_line(&String::from_utf8_lossy(&line), command.log);
            }
            Some(())
        };
        let mut complaints = Vec::new();
        let read_stderr = async { stderr?.read_to_end(&mut complaints).await.ok() };
        let mut status = None;
        let ended = async {
            let mut read = std::pin::pin!(async { tokio::join!(read_stdout, read_stderr) });
            tokio::select! {
                _ = &mut read => status = Some(child.wait().await),
                ended = child.wait() => {
                    status = Some(ended);
                    let _ = tokio::time::timeout(DRAIN, read).await;
                }
            }
        };
        tokio::select! {
            _ = self.cancel.within_grace(ended) => {}
            never = serve => never,
            never = interrupt => never,
        }
        let code =
            status.transpose().context(&failed, "run it again")?.and_then(|ended| ended.code());
        if !matches!(code, Some(0 | 1)) {
            command.state_store.cut_short();
        }
        if code.is_some() && !self.cancel.is_requested() {
            watchdog.dismiss().await;
        }
        let stderr = String::from_utf8_lossy(&complaints).into_owned();
        Ok(TofuOutput { code, stderr, read_state, ..finished })
    }
}

#[cfg(unix)]
fn interrupt(id: Option<u32>) {
    use rustix::process::{Pid, Signal, kill_process};
    if let Some(pid) = id.and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
        // Fails only when it has ended already.
        let _ = kill_process(pid, Signal::INT);
    }
}

/// The console sends Ctrl-C to every process that is attached to it.
#[cfg(not(unix))]
fn interrupt(_: Option<u32>) {}

impl TofuOutput {
    fn take_line(&mut self, line: &str, log: &dyn Fn(&str)) {
        let message = line
            .starts_with("{\"@level\"")
            .then(|| serde_json::from_str::<Value>(line).ok())
            .flatten();
        let Some(message) = message else {
            self.stdout.extend([line, "\n"]);
            return;
        };
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        match message["type"].as_str().unwrap_or_default() {
            "diagnostic" if message["diagnostic"]["severity"] == "error" => {
                let diagnostic = &message["diagnostic"];
                let number =
                    |name: &str| u32::try_from(diagnostic["range"]["start"][name].as_u64()?).ok();
                let position = || {
                    Some((
                        diagnostic["range"]["filename"].as_str()?.to_owned(),
                        number("line")?,
                        number("column")?,
                    ))
                };
                self.errors.push(Diagnostic {
                    summary: text(&diagnostic["summary"]),
                    detail: text(&diagnostic["detail"]),
                    address: diagnostic["address"].as_str().map(str::to_owned),
                    position: position(),
                    code: text(&diagnostic["snippet"]["code"]),
                });
            }
            "provision_progress" => log(&text(&message["@message"])),
            // An id can be a secret, or be made from one.
            "apply_start" | "apply_progress" | "apply_complete" | "apply_errored" => {
                log(text(&message["@message"]).split(" [id=").next().unwrap_or_default())
            }
            _ => {}
        }
    }
}
