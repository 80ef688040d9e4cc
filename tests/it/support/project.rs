//! A project folder, and the binary run in it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use super::{Vault, base_env, git, repo_root};

pub const BINARY: &str = env!("CARGO_BIN_EXE_countersign");

pub struct Run {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    pub fn of(command: &mut Command) -> Self {
        command.output().unwrap().into()
    }

    pub fn all(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{}", self.all());
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.all().contains(text), "{text:?} is not in:\n{}", self.all());
        self
    }

    #[track_caller]
    pub fn lacks(self, text: &str) -> Self {
        assert!(!self.all().contains(text), "{text:?} is in:\n{}", self.all());
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {}", self.all()))
    }
}

impl From<std::process::Output> for Run {
    fn from(output: std::process::Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self {
            code: output.status.code().unwrap_or(-1),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}

pub struct Project {
    /// Holds the project's folder, and is its `HOME`.
    pub home: TempDir,
    pub dir: PathBuf,
    env: RefCell<BTreeMap<String, String>>,
    /// Everything that the binary has printed here.
    pub transcript: RefCell<String>,
}

impl Project {
    pub fn new() -> Self {
        let home = tempfile::tempdir().unwrap();
        let dir = home.path().canonicalize().unwrap().join("project");
        std::fs::create_dir(&dir).unwrap();
        let project = Self {
            env: RefCell::new(base_env().into_iter().collect()),
            transcript: RefCell::default(),
            home,
            dir,
        };
        project.set("HOME", project.home.path().to_str().unwrap()).set("USER", "operator");
        project.set("TF_CLI_CONFIG_FILE", repo_root().join(".tools/tofurc").to_str().unwrap());
        project
    }

    pub fn in_git() -> Self {
        let project = Self::new();
        project.git(&["init", "--quiet", "--initial-branch=main"]);
        project
    }

    /// Replaces the tracked `path` by a submodule that is not checked out.
    pub fn make_absent_submodule(&self, path: &str) -> &Self {
        self.git(&["rm", "--quiet", "-r", path]);
        let entry = format!("160000,{},{path}", "1".repeat(40));
        self.git(&["update-index", "--add", "--cacheinfo", &entry]);
        std::fs::create_dir_all(self.dir.join(path)).unwrap();
        self
    }

    pub fn on(vault: &Vault) -> Self {
        let project = Self::new();
        project.set("VAULT_ADDR", &vault.proxy.url).set("VAULT_TOKEN", &vault.token);
        project
    }

    /// A depth-1 clone of `reference`, with no credentials.
    pub fn cloned(url: &str, reference: &str) -> Self {
        let project = Self::new();
        project.git(&["init", "--quiet", "--initial-branch=main"]);
        project.git(&["remote", "add", "origin", url]);
        project.git(&["fetch", "--quiet", "--depth=1", "origin", reference]);
        project.git(&["reset", "--quiet", "--hard", "FETCH_HEAD"]);
        project
    }

    /// An empty value unsets it.
    pub fn set(&self, name: &str, value: &str) -> &Self {
        self.env.borrow_mut().insert(name.into(), value.into());
        self
    }

    pub fn var(&self, name: &str) -> String {
        self.env.borrow().get(name).cloned().unwrap_or_default()
    }

    pub fn copy_vars(&self, from: &Self, prefixes: &[&str]) -> &Self {
        let vars = from.env.borrow().clone();
        self.env.borrow_mut().extend(
            vars.into_iter()
                .filter(|(name, _)| prefixes.iter().any(|prefix| name.starts_with(prefix))),
        );
        self
    }

    /// Gives it a new state key, and returns the plan key.
    pub fn new_key(&self) -> String {
        let keygen =
            |args: &[&str]| Run::of(&mut self.command(args)).exits(0).stdout.trim().to_owned();
        self.set("COUNTERSIGN_STATE_KEY", &keygen(&["keygen"]));
        keygen(&["keygen", "--plan"])
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        let path = self.dir.join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
        self
    }

    pub fn link(&self, name: &str, target: &str) -> &Self {
        let path = self.dir.join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::os::unix::fs::symlink(target, path).unwrap();
        self
    }

    pub fn read(&self, name: impl AsRef<Path>) -> String {
        std::fs::read_to_string(self.dir.join(name)).unwrap_or_default()
    }

    pub fn remove(&self, name: &str) -> &Self {
        let path = self.dir.join(name);
        if path.is_dir() { std::fs::remove_dir_all(path) } else { std::fs::remove_file(path) }
            .unwrap();
        self
    }

    /// Replaces the project's one manifest file.
    pub fn declare(&self, manifests: impl AsRef<str>) -> &Self {
        self.write("main.yaml", manifests.as_ref())
    }

    #[track_caller]
    pub fn edit(&self, name: &str, from: &str, to: &str) -> &Self {
        let text = self.read(name);
        assert!(text.contains(from), "{from:?} is not in {name}");
        self.write(name, text.replace(from, to))
    }

    #[track_caller]
    pub fn change(&self, from: &str, to: &str) -> &Self {
        self.edit("main.yaml", from, to)
    }

    #[track_caller]
    pub fn git(&self, args: &[&str]) -> String {
        git(&self.dir, args)
    }

    pub fn commit(&self) -> String {
        self.git(&["add", "--all"]);
        self.git(&[
            "commit",
            "--quiet",
            "--allow-empty",
            "--message",
            &format!("Change {}", fastrand::u64(..)),
        ]);
        self.git(&["rev-parse", "HEAD"])
    }

    pub fn command(&self, args: &[&str]) -> Command {
        self.command_of(BINARY, args)
    }

    /// Another program, in the folder and with the variables that the binary has.
    pub fn command_of(&self, program: impl AsRef<std::ffi::OsStr>, args: &[&str]) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(&self.dir)
            .args(args)
            .env_clear()
            .envs(self.env.borrow().iter())
            .stdin(std::process::Stdio::null());
        command
    }

    pub fn run(&self, args: &[&str]) -> Run {
        let run = Run::of(&mut self.command(args));
        assert!(!run.stderr.contains("panicked"), "{}", run.stderr);
        self.transcript.borrow_mut().push_str(&run.all());
        run
    }

    pub fn apply(&self) -> Run {
        self.run(&["apply", "--allow-empty"])
    }

    #[track_caller]
    pub fn plan(&self) -> Value {
        self.run(&["plan", "--allow-empty", "--format", "json"]).exits(0).json()
    }

    /// The plan's changes, each as "action name".
    #[track_caller]
    pub fn changes(&self) -> Vec<String> {
        let plan = self.plan();
        plan["changes"]
            .as_array()
            .unwrap()
            .iter()
            .map(|change| {
                format!(
                    "{} {}",
                    change["action"].as_str().unwrap(),
                    change["name"].as_str().unwrap()
                )
            })
            .collect()
    }

    /// The plan's change to `name`.
    #[track_caller]
    pub fn planned(&self, name: &str) -> Value {
        let plan = self.plan();
        let change =
            plan["changes"].as_array().unwrap().iter().find(|change| change["name"] == name);
        change.unwrap_or_else(|| panic!("{name} is not in {plan:#}")).clone()
    }

    /// The plan comment.
    #[track_caller]
    pub fn comment(&self) -> Run {
        self.run(&["plan", "--allow-empty", "--format", "markdown"]).exits(0)
    }

    #[track_caller]
    pub fn plan_id(&self) -> String {
        self.plan()["id"].as_str().unwrap().to_owned()
    }

    #[track_caller]
    pub fn approve(&self) -> Run {
        self.run(&["apply", "--allow-empty", "--approve", &self.plan_id()])
    }

    #[track_caller]
    pub fn assert_settled(&self) {
        self.run(&["plan", "--allow-empty", "--detailed-exitcode"]).exits(0);
    }

    #[track_caller]
    pub fn status(&self, unit: &str) -> Value {
        let status = self.run(&["status", "--format", "json"]).exits(0).json();
        status["units"]
            .as_array()
            .unwrap()
            .iter()
            .find(|found| found["name"] == unit)
            .cloned()
            .unwrap_or_default()
    }

    /// As "True Succeeded".
    #[track_caller]
    pub fn condition(&self, unit: &str, kind: &str) -> String {
        let status = self.status(unit);
        let condition = status["conditions"]
            .as_array()
            .unwrap()
            .iter()
            .find(|found| found["type"] == kind)
            .unwrap();
        format!(
            "{} {}",
            condition["status"].as_str().unwrap(),
            condition["reason"].as_str().unwrap()
        )
    }

    #[track_caller]
    pub fn log(&self) -> Vec<Value> {
        self.run(&["state", "log", "--format", "json"]).exits(0).json()["entries"]
            .as_array()
            .unwrap()
            .clone()
    }
}

impl Project {
    /// `refresh --all`, as JSON.
    #[track_caller]
    pub fn refresh(&self) -> Value {
        self.run(&["refresh", "--all", "--format", "json"]).exits(0).json()
    }

    /// What a refresh finds drifted, in all units.
    #[track_caller]
    pub fn drifted(&self) -> Vec<String> {
        let refreshed = self.refresh();
        let units = refreshed["units"].as_array().unwrap().iter();
        units
            .flat_map(|unit| unit["drift"].as_array().unwrap())
            .map(|drift| drift["name"].as_str().unwrap().to_owned())
            .collect()
    }
}
