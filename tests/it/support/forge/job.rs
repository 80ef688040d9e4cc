//! CI jobs: a checkout, and the variables of the forge's runner.

use serde_json::{Value, json};

use super::super::{Project, Run};
use super::world::{CiRun, TOKEN};
use super::{Flavor, Team, github};

impl Team {
    fn job(&self, reference: &str, event: &str, actor: &str, mut payload: Value) -> Project {
        let job = Project::cloned(&self.url, reference);
        let run = self.last_run.replace(self.last_run.get() + 1) + 1;
        let commit = job.git(&["rev-parse", "HEAD"]);
        self.world().runs.insert(
            run,
            CiRun {
                event: event.into(),
                branch: "main".into(),
                actor: actor.into(),
                is_fork: false,
                has_ended: true,
            },
        );
        job.copy_vars(&self.laptop, &["COUNTERSIGN_SECRET_", "COUNTERSIGN_TEAMS_TOKEN"]);
        let file = |name: &str| job.home.path().join(name).display().to_string();
        let server = self.gitea.as_ref().map_or(&self.server.url, |gitea| &gitea.url);
        if self.flavor == Flavor::GitLab {
            let source = if event == "pull_request" { "merge_request_event" } else { event };
            job.set("GITLAB_CI", "true")
                .set("GITLAB_TOKEN", TOKEN)
                .set("GITLAB_USER_LOGIN", actor)
                .set("CI_PIPELINE_SOURCE", source);
            job.set("CI_SERVER_URL", &format!("{server}/gitlab"))
                .set("CI_API_V4_URL", &format!("{server}/gitlab/api/v4"))
                .set("CI_PROJECT_ID", "7");
            job.set("CI_DEFAULT_BRANCH", "main")
                .set("CI_COMMIT_SHA", &commit)
                .set("CI_PROJECT_DIR", job.dir.to_str().unwrap());
            job.set("CI_JOB_ID", &run.to_string()).set("CI_JOB_TOKEN", &format!("job-token-{run}"));
            return job;
        }
        payload["repository"] = json!({"default_branch": "main"});
        std::fs::write(file("event.json"), payload.to_string()).unwrap();
        job.set("GITHUB_ACTIONS", "true")
            .set("GITHUB_EVENT_NAME", event)
            .set("GITHUB_EVENT_PATH", &file("event.json"))
            .set("GITHUB_ACTOR", actor);
        job.set("GITHUB_REPOSITORY", "team/infra")
            .set("GITHUB_SERVER_URL", server)
            .set("GITHUB_SHA", &commit)
            .set("GITHUB_RUN_ID", &run.to_string());
        job.set("GITHUB_STEP_SUMMARY", &file("summary.md")).set("GITHUB_OUTPUT", &file("outputs"));
        match &self.gitea {
            Some(gitea) => job
                .set("GITEA_ACTIONS", "true")
                .set("GITHUB_API_URL", &format!("{server}/api/v1"))
                .set("GITEA_TOKEN", &gitea.token),
            None => {
                job.set("GITHUB_API_URL", &format!("{server}/api/v3")).set("GITHUB_TOKEN", TOKEN)
            }
        };
        job.set("ACTIONS_RESULTS_URL", &format!("{server}/"))
            .set("ACTIONS_RUNTIME_TOKEN", &github::runtime_token(run));
        job
    }

    /// Only GitHub checks out the merge with the target. The job gets the plan key and no more.
    pub fn plan_job(&self, pull: u64) -> Project {
        let (laptop, head) = (&self.laptop, self.head(pull));
        let mut reference = self.branch(pull);
        if self.flavor == Flavor::GitHub {
            reference = format!("refs/pull/{pull}/merge");
            laptop.git(&["checkout", "--quiet", "--detach", &self.sync()]);
            laptop.git(&["merge", "--quiet", "--no-ff", "--no-edit", &head]);
            laptop.git(&["push", "--quiet", "--force", "origin", &format!("HEAD:{reference}")]);
        }
        let author =
            self.world().pulls.get(&pull).map_or("author".into(), |pull| pull.author.clone());
        let sides = json!({"number": pull, "user": {"login": author}, "head": {"sha": head, "repo": {"id": 1}}, "base": {"ref": "main", "repo": {"id": 1}}});
        let job = self.job(&reference, "pull_request", &author, json!({"pull_request": sides}));
        if self.flavor == Flavor::GitLab {
            job.set("CI_MERGE_REQUEST_IID", &pull.to_string())
                .set("CI_MERGE_REQUEST_TARGET_BRANCH_NAME", "main")
                .set("CI_MERGE_REQUEST_EVENT_TYPE", "detached");
        }
        job.set("COUNTERSIGN_PLAN_KEY", &self.plan_key);
        job
    }

    /// On the default branch, at `reference`, with the state key and Vault's token.
    pub fn apply_job(&self, reference: &str, event: &str, actor: &str, payload: Value) -> Project {
        let job = self.job(reference, event, actor, payload);
        job.copy_vars(&self.laptop, &["VAULT_", "COUNTERSIGN_STATE_KEY"])
            .set("GITHUB_REF", "refs/heads/main")
            .set("CI_COMMIT_BRANCH", "main");
        job
    }

    pub fn push_job(&self) -> Project {
        self.apply_job("main", "push", "second", json!({}))
    }

    pub fn run(&self, job: &Project) -> Run {
        let run = job.run(&["ci", "--allow-empty"]);
        self.transcript.borrow_mut().extend([run.all(), job.summary()]);
        run
    }

    pub fn plan(&self, pull: u64) -> Run {
        self.run(&self.plan_job(pull))
    }

    pub fn apply(&self) -> Run {
        self.run(&self.push_job())
    }

    pub fn on_schedule(&self) -> Run {
        self.run(&self.apply_job("main", "schedule", "second", json!({})))
    }

    /// Comments, and runs the job that follows. On GitLab that is the release job, without a variable.
    pub fn command(&self, pull: u64, user: &str, body: &str) -> Run {
        let payload = json!({"action": "created", "issue": {"number": pull, "pull_request": {}}, "comment": {"id": self.say(pull, user, body)}});
        self.run(&self.apply_job(
            "main",
            if self.flavor == Flavor::GitLab { "push" } else { "issue_comment" },
            user,
            payload,
        ))
    }

    pub fn command_on_issue(&self, issue: u64, user: &str, body: &str) -> Run {
        let payload = json!({"action": "created", "issue": {"number": issue}, "comment": {"id": self.say(issue, user, body)}});
        self.run(&self.apply_job(
            "main",
            if self.flavor == Flavor::GitLab { "push" } else { "issue_comment" },
            user,
            payload,
        ))
    }

    pub fn run_by_hand(&self, user: &str, plan_id: &str) -> Run {
        let job = self.apply_job(
            "main",
            if self.flavor == Flavor::GitLab { "web" } else { "workflow_dispatch" },
            user,
            json!({"inputs": {"approve": plan_id}}),
        );
        if self.flavor == Flavor::GitLab {
            job.set("CI_JOB_MANUAL", "true")
                .set("COUNTERSIGN_APPROVE", plan_id)
                .set("GITLAB_USER_LOGIN", "reviewer");
        }
        self.run(&job)
    }

    /// Opens a pull request and plans it.
    #[track_caller]
    pub fn propose<T>(&self, edit: impl FnOnce(&Project) -> T) -> u64 {
        let pull = self.open(edit);
        self.plan(pull).exits(0);
        pull
    }

    pub fn merge_and_apply(&self, pull: u64) -> Run {
        self.merge(pull, "squash");
        self.apply()
    }
}

impl Project {
    pub fn summary(&self) -> String {
        self.read("../summary.md") + &self.read("countersign-summary.md")
    }
}
