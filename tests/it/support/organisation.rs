//! A team whose project has environments, each with its own Vault and keys.

use std::ops::Deref;

use super::forge::{Flavor, Team};
use super::{Project, Run, Vault, json};

pub const TWO: &str = "environments: {dev: {}, prod: {after: dev}}";
pub const THREE: &str = "environments: {dev: {}, staging: {after: dev}, prod: {after: staging}}";

pub struct Organisation {
    team: Team,
    pub names: Vec<String>,
    /// The first environment has the team's Vault.
    later_vaults: Vec<Vault>,
    plan_keys: Vec<String>,
}

impl Deref for Organisation {
    type Target = Team;

    fn deref(&self) -> &Team {
        &self.team
    }
}

pub fn variable(name: &str, environment: &str) -> String {
    format!("{name}_{}", environment.to_uppercase())
}

impl Organisation {
    /// With Git state, and `config` added to countersign.yaml.
    pub fn new(flavor: Flavor, config: &str) -> Self {
        let all = Self::without_state(flavor, &format!("state: {{store: git}}\n{config}\n"));
        all.names.iter().for_each(|name| _ = all.run_in(name, &["state", "init"]).exits(0));
        all
    }

    /// The laptop has the state key and Vault's token of every environment in `config`.
    pub fn without_state(flavor: Flavor, config: &str) -> Self {
        let parsed: serde_yaml::Value = serde_yaml::from_str(config).unwrap();
        let names = parsed["environments"].as_mapping().unwrap().keys();
        let names = Vec::from_iter(names.map(|name| name.as_str().unwrap().to_owned()));
        let mut all = Self {
            team: Team::without_state(flavor, config),
            later_vaults: names[1..].iter().map(|_| Vault::start()).collect(),
            plan_keys: Vec::new(),
            names,
        };
        for name in all.names.clone() {
            all.plan_keys.push(all.laptop.new_key());
            let (laptop, vault) = (&all.laptop, all.vault(&name));
            laptop
                .set(
                    &variable("COUNTERSIGN_STATE_KEY", &name),
                    &laptop.var("COUNTERSIGN_STATE_KEY"),
                )
                .set(&variable("VAULT_ADDR", &name), &vault.proxy.url)
                .set(&variable("VAULT_TOKEN", &name), &vault.token);
        }
        all.laptop.set("COUNTERSIGN_STATE_KEY", "").set("VAULT_ADDR", "").set("VAULT_TOKEN", "");
        all
    }

    pub fn vault(&self, environment: &str) -> &Vault {
        match self.names.iter().position(|name| name == environment).unwrap() {
            0 => &self.team.vault,
            later => &self.later_vaults[later - 1],
        }
    }

    /// The environments whose Vault has an object at `path`.
    pub fn having(&self, path: &str) -> Vec<&str> {
        self.names.iter().map(String::as_str).filter(|name| self.vault(name).has(path)).collect()
    }

    /// Runs a command on the laptop, for one environment.
    pub fn run_in(&self, environment: &str, args: &[&str]) -> Run {
        self.laptop.run(&[args, &["--env", environment]].concat())
    }

    /// Applies from the laptop, gates and all.
    pub fn approve_in(&self, environment: &str) -> Run {
        let plan = self.run_in(environment, &["plan", "--allow-empty", "--format", "json"]);
        let id = plan.exits(0).json()["id"].as_str().unwrap().to_owned();
        self.run_in(environment, &["apply", "--allow-empty", "--approve", &id])
    }

    /// Applies `edit` to every environment, as the starting point of a story.
    pub fn start_from<T>(&self, edit: impl FnOnce(&Project) -> T) {
        self.push_to_main(edit);
        self.names.iter().for_each(|name| _ = self.approve_in(name).exits(0));
    }

    /// The job has every plan key, and no other credential.
    pub fn plan_job(&self, pull: u64) -> Project {
        let job = self.team.plan_job(pull);
        for (name, key) in self.names.iter().zip(&self.plan_keys) {
            job.set(&variable("COUNTERSIGN_PLAN_KEY", name), key);
        }
        job.set("COUNTERSIGN_PLAN_KEY", "");
        job
    }

    pub fn plan(&self, pull: u64) -> Run {
        self.run(&self.plan_job(pull))
    }

    #[track_caller]
    pub fn propose<T>(&self, edit: impl FnOnce(&Project) -> T) -> u64 {
        let pull = self.open(edit);
        self.plan(pull).exits(0);
        pull
    }

    /// Makes `job` that of one environment, without the credentials of any other.
    pub fn narrow(&self, job: Project, environment: &str) -> Project {
        for other in self.names.iter().filter(|other| *other != environment) {
            for name in ["COUNTERSIGN_STATE_KEY", "VAULT_ADDR", "VAULT_TOKEN"] {
                job.set(&variable(name, other), "");
            }
        }
        job.set("COUNTERSIGN_ENV", environment);
        job
    }

    pub fn job_of(&self, environment: &str) -> Project {
        self.narrow(self.push_job(), environment)
    }

    pub fn apply(&self, environment: &str) -> Run {
        self.run(&self.job_of(environment))
    }

    /// Runs each environment's job in order, and returns the exit codes.
    pub fn apply_all(&self) -> Vec<i32> {
        self.names.iter().map(|name| self.apply(name).code).collect()
    }

    pub fn on_schedule(&self, environment: &str) -> Run {
        self.run(&self.narrow(self.apply_job("main", "schedule", "second", json!({})), environment))
    }

    /// Comments, and runs each environment's job for that comment. Returns the exit codes.
    pub fn command(&self, pull: u64, user: &str, body: &str) -> Vec<i32> {
        let payload = json!({"action": "created", "issue": {"number": pull, "pull_request": {}}, "comment": {"id": self.say(pull, user, body)}});
        let event = if self.flavor == Flavor::GitLab { "push" } else { "issue_comment" };
        let job = || self.apply_job("main", event, user, payload.clone());
        self.names.iter().map(|name| self.run(&self.narrow(job(), name)).code).collect()
    }

    /// The pull request's one comment of this kind.
    #[track_caller]
    pub fn comment(&self, pull: u64, kind: &str) -> Run {
        let [stdout] = self.comments(pull, kind).try_into().expect("exactly one comment");
        Run { code: 0, stdout, stderr: String::new() }
    }
}
