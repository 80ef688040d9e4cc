//! Starts `tofu`, serves its state, and reads its output.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use serde::Deserialize;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::sync::{Mutex, OnceCell};

use super::backend::{Backend, Call};
use super::diagnostic::Diagnostic;
use super::program::{Program, Wanted};
use crate::base::env::Env;
use crate::base::error::{Context, Error, Result};
use crate::base::progress::Cancel;
use crate::base::watchdog::Watchdog;
use crate::base::{digest, duration};
use crate::model::sources::TofuChoice;

/// How long to keep reading output after `tofu` has exited. A process that it started may keep the
/// pipes open.
const DRAIN: Duration = Duration::from_secs(2);
/// How long to wait for `tofu` to say that it has a signal already. Some CI runners signal every
/// process of a job, and `tofu` before Countersign.
const SIGNAL_ECHO: Duration = Duration::from_millis(300);

/// After its timeout, `tofu` gets as long again to stop and to save its state, within these bounds.
const TIME_TO_STOP: [Duration; 2] = [Duration::from_secs(10), Duration::from_secs(120)];

/// Where one `tofu` command reads and writes the Workspace's state.
#[async_trait(?Send)]
pub trait TofuStateStore {
    fn state(&self) -> Option<String>;
    /// Saves `state`, and returns whether it has reached the store.
    async fn store(&self, state: String) -> bool;
    /// Called if `tofu` was killed or crashed, and so may have changed more than it has saved.
    fn note_abnormal_exit(&self) {}

    /// Called with the addresses of the resources that an apply has created or destroyed.
    fn note_renewed(&self, _addresses: &BTreeSet<String>) {}
}

/// One `tofu` program.
pub struct Tofu {
    name: String,
    choice: TofuChoice,
    home: PathBuf,
    env: Env,
    cancel: Cancel,
    program: OnceCell<Result<Program>>,
    identity: std::cell::OnceCell<String>,
    /// Lets only one `tofu init` run at a time if there is a plugin cache. Two that fill the same
    /// cache corrupt each other.
    shared_cache: Rc<Mutex<()>>,
}

pub struct TofuCommand<'a> {
    pub dir: &'a Path,
    pub args: &'a [String],
    /// The whole environment.
    pub env: &'a BTreeMap<String, String>,
    /// `None` if the command does not get its state from Countersign's server.
    pub state_store: Option<&'a dyn TofuStateStore>,
    /// Gets each line of progress: the address that it starts with, and the rest.
    pub log: &'a dyn Fn(&str, &str),
    /// When to interrupt the command.
    pub timeout: Option<Duration>,
}

#[derive(Default)]
pub struct TofuOutput {
    pub code: Option<i32>,
    /// What was printed apart from progress messages.
    pub stdout: String,
    pub stderr: String,
    pub errors: Vec<Diagnostic>,
    pub warnings: Vec<Diagnostic>,
    /// Whether `tofu` fetched its state from Countersign's backend.
    pub read_state: bool,
    /// Whether `tofu` was killed or crashed, and so may have changed more than it has saved.
    pub is_abnormal: bool,
    /// The timeout, if the command has reached it.
    pub timed_out: Option<Duration>,
    /// The addresses of the resources that it has created or destroyed.
    pub renewed: BTreeSet<String>,
    /// Whether `tofu` said that it got a signal.
    was_interrupted: bool,
}

impl Tofu {
    /// The project's `tofu`. `name` is on `PATH`, or is a path from `home`.
    pub fn new(name: &str, home: &Path, env: &Env, cancel: &Cancel) -> Self {
        Self {
            name: name.to_owned(),
            choice: TofuChoice::default(),
            home: home.to_owned(),
            env: env.clone(),
            cancel: cancel.clone(),
            program: OnceCell::new(),
            identity: std::cell::OnceCell::new(),
            shared_cache: Rc::default(),
        }
    }

    /// The `tofu` that a Workspace chooses in place of this one.
    pub fn chosen(&self, choice: &TofuChoice, home: &Path) -> Self {
        let name = choice.binary.as_ref().unwrap_or(&self.name);
        let (choice, shared_cache) = (choice.clone(), self.shared_cache.clone());
        Self { choice, shared_cache, ..Self::new(name, home, &self.env, &self.cancel) }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The first call looks for the program, and may install it.
    pub async fn program(&self) -> Result<&Program> {
        let Self { name, choice, home, env, .. } = self;
        let find = async || Wanted { binary: name, home, choice, env }.find().await;
        self.program.get_or_init(find).await.as_ref().map_err(Error::clone)
    }

    /// Names the binary for fingerprints and notes. `None` for the usual one, `tofu` on the `PATH`. A
    /// file of the repository is named with its digest, because a push can change it.
    pub fn identity(&self) -> Option<&str> {
        let identify = || {
            let is_in_repository = self.name.contains('/') && Path::new(&self.name).is_relative();
            match is_in_repository.then(|| std::fs::read(self.home.join(&self.name))) {
                Some(Ok(bytes)) => format!("{} (sha256 {})", self.name, digest::sha256(bytes)),
                _ => self.name.clone(),
            }
        };
        (self.name != "tofu").then(|| self.identity.get_or_init(identify).as_str())
    }

    /// The process for `command`, with its environment set and its output piped.
    async fn process(
        &self,
        command: &TofuCommand<'_>,
        backend: Option<&Backend>,
    ) -> Result<tokio::process::Command> {
        let mut process = tokio::process::Command::new(&self.program().await?.path);
        process.current_dir(command.dir).args(command.args).env_clear().envs(command.env);
        process.envs(backend.into_iter().flat_map(|backend| backend.env.clone())).envs([
            ("TF_IN_AUTOMATION", "1"),
            ("TF_INPUT", "0"),
            ("CHECKPOINT_DISABLE", "1"),
        ]);
        process
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true);
        // Make these paths absolute, because `tofu` runs in a different working directory.
        for name in ["TF_CLI_CONFIG_FILE", "TF_PLUGIN_CACHE_DIR"] {
            process.envs(
                self.env.get(name).and_then(|path| Some((name, std::path::absolute(path).ok()?))),
            );
        }
        Ok(process)
    }

    /// Runs one command and serves its state until it exits. A non-zero exit code is not an error.
    pub async fn run(&self, command: TofuCommand<'_>) -> Result<TofuOutput> {
        let fills_cache = command.args.first().is_some_and(|first| first == "init")
            && self.env.get("TF_PLUGIN_CACHE_DIR").is_some();
        let _guard = if fills_cache { Some(self.shared_cache.lock().await) } else { None };
        if self.cancel.is_requested() {
            return Err(Error::new("the run was interrupted", "run it again"));
        }
        let mut backend = match command.state_store {
            Some(_) => Some(Backend::start().await?),
            None => None,
        };
        let mut process = self.process(&command, backend.as_ref()).await?;
        let watchdog = Watchdog::over(&mut process)?;
        let failed = format!("cannot run `{}`", self.name);
        let mut child = process.spawn().context(&failed, "check that it is executable")?;
        let id = child.id();
        let stdout = child.stdout.take();
        let stderr = child.stderr.take();

        let mut finished = TofuOutput::default();
        let mut read_state = false;
        let serve = async {
            if let Some((backend, store)) = backend.as_mut().zip(command.state_store) {
                serve(backend, store, &mut read_state).await;
            }
            std::future::pending::<()>().await;
        };
        let signals = Signals::default();
        let read_stdout = async {
            let mut lines = BufReader::new(stdout?).split(b'\n');
            while let Ok(Some(line)) = lines.next_segment().await {
                finished.parse_line(&String::from_utf8_lossy(&line), command.log);
                signals.has_one.set(finished.was_interrupted);
            }
            Some(())
        };
        let mut stderr_bytes = Vec::new();
        let read_stderr = async { stderr?.read_to_end(&mut stderr_bytes).await.ok() };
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
            () = serve => {}
            () = signals.interrupt(id, &self.cancel, command.timeout) => {}
        }
        let code =
            status.transpose().context(&failed, "run it again")?.and_then(|ended| ended.code());
        // A signal from elsewhere may have killed the providers too, in the middle of their work.
        let is_cut_short = code == Some(1) && finished.was_interrupted && !signals.was_sent.get();
        let is_abnormal = is_cut_short || !matches!(code, Some(0 | 1));
        let timed_out = command.timeout.filter(|_| signals.has_timed_out.get());
        if code.is_some() && !self.cancel.is_requested() && timed_out.is_none() {
            watchdog.dismiss().await;
        }
        let stderr = String::from_utf8_lossy(&stderr_bytes).into_owned();
        if finished.errors.is_empty() {
            finished.errors = Diagnostic::in_text(&stderr);
        }
        Ok(TofuOutput { code, stderr, read_state, is_abnormal, timed_out, ..finished })
    }
}

/// Gives `tofu` exactly one signal: a second would make it abandon the resource that it is working on.
#[derive(Default)]
struct Signals {
    /// Whether `tofu` has said that it got a signal.
    has_one: Cell<bool>,
    was_sent: Cell<bool>,
    has_timed_out: Cell<bool>,
}

impl Signals {
    /// Interrupts the process `id` when the run is cancelled or `timeout` is over. Returns only if the
    /// process has outlived its timeout for so long that it has to be killed.
    async fn interrupt(&self, id: Option<u32>, cancel: &Cancel, timeout: Option<Duration>) {
        let limit = timeout.unwrap_or(duration::LONGEST);
        self.has_timed_out
            .set(tokio::time::timeout(limit, cancel.after(SIGNAL_ECHO)).await.is_err());
        if !self.has_one.get() {
            self.was_sent.set(true);
            interrupt(id);
        }
        if !self.has_timed_out.get() {
            std::future::pending::<()>().await;
        }
        tokio::time::sleep(limit.clamp(TIME_TO_STOP[0], TIME_TO_STOP[1])).await;
    }
}

/// Answers the requests of `tofu` for as long as it sends any.
async fn serve(backend: &mut Backend, store: &dyn TofuStateStore, read_state: &mut bool) {
    while let Some(call) = backend.calls.recv().await {
        // Sending an answer fails only if `tofu` has exited.
        match call {
            Call::Get(answer) => *read_state |= answer.send(store.state()).is_ok(),
            Call::Put(state, answer) => {
                let _ = answer.send(store.store(state).await);
            }
        }
    }
}

#[cfg(unix)]
fn interrupt(id: Option<u32>) {
    use rustix::process::{Pid, Signal, kill_process};
    if let Some(pid) = id.and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
        // Fails only if the process has already exited.
        let _ = kill_process(pid, Signal::INT);
    }
}

/// Does nothing, because the console sends Ctrl-C to every process that is attached to it.
#[cfg(not(unix))]
fn interrupt(_: Option<u32>) {}

impl TofuOutput {
    fn parse_line(&mut self, line: &str, log: &dyn Fn(&str, &str)) {
        let is_message = line.starts_with("{\"@level\"");
        let message = if is_message { serde_json::from_str::<Value>(line).ok() } else { None };
        let Some(message) = message else {
            self.stdout.extend([line, "\n"]);
            return;
        };
        let text = message["@message"].as_str().unwrap_or_default();
        let address =
            message["hook"]["resource"]["addr"].as_str().filter(|own| text.starts_with(own));
        let (address, rest) = text.split_at(address.map_or(0, str::len));
        let hook = &message["hook"];
        if message["type"] == "apply_complete"
            && (hook["action"] == "create" || hook["action"] == "delete")
        {
            self.renewed.extend(hook["resource"]["addr"].as_str().map(str::to_owned));
        }
        match message["type"].as_str().unwrap_or_default() {
            "diagnostic" => match Diagnostic::deserialize(&message["diagnostic"]) {
                Ok(warning) if warning.severity == "warning" => self.warnings.push(warning),
                Ok(error) => self.errors.push(error),
                Err(_) => self.stdout.extend([text, "\n"]),
            },
            "log" if text.trim_start().starts_with("Interrupt received") => {
                self.was_interrupted = true;
            }
            "provision_progress" | "action_start" | "action_progress" | "action_complete" => {
                log(address, rest.trim_end());
            }
            // Cut off the resource id, which can be a secret or be derived from one.
            "apply_start" | "apply_progress" | "apply_complete" | "apply_errored" => {
                log(address, rest.split(" [id=").next().unwrap_or_default());
            }
            _ => {}
        }
    }
}
