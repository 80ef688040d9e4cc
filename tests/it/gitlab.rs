//! GitLab's own ways, and the template under `gitlab-ci-local`.

use crate::support::forge::world::READ_ONLY_TOKEN;
use crate::support::forge::{Flavor, Team};
use crate::support::*;

/// The pipeline in `job`, with its variables.
pub fn run_pipeline(job: &Project, args: &[&str]) -> Run {
    let mut command = tool("gitlab-ci-local");
    command
        .current_dir(&job.dir)
        .env("HOME", job.home.path())
        .env("PATH", job.var("PATH"))
        .args(["--force-shell-executor", "--no-color"])
        .args(args);
    for (name, value) in job.command(&[]).get_envs().filter(|(name, value)| {
        value.is_some_and(|value| !value.is_empty())
            && ["CI_", "GITLAB_", "VAULT_", "COUNTERSIGN_"]
                .iter()
                .any(|prefix| name.to_str().unwrap().starts_with(prefix))
    }) {
        command.arg("--variable").arg(format!("{}={}", name.display(), value.unwrap().display()));
    }
    Run::of(&mut command)
}

#[test]
fn a_missing_or_weak_token_says_which_one_to_create() {
    let team = Team::new(Flavor::GitLab, "");
    let pull = team.open(|files| _ = files.declare(policy("p", "read")));
    for token in ["", READ_ONLY_TOKEN, "expired"] {
        let job = team.plan_job(pull);
        team.run(job.set("GITLAB_TOKEN", token))
            .exits(1)
            .says("project access token with the scope `api`");
        assert!(job.summary().contains("1 to create"));
        assert_eq!(job.read("countersign-report.json"), r#"{"create":1,"delete":0,"update":0}"#);
    }
}

#[test]
fn an_older_server_gives_the_approvals_time_in_a_note() {
    let team = Team::new(Flavor::GitLab, "");
    team.world().is_behind = true;
    team.start_from(|files| _ = files.declare(mount("a", "kv")));
    let pull = team.open(|files| _ = files.declare(""));
    team.approve(pull);
    team.plan(pull).exits(0).says("older than the plan: revoke it, then approve again");
    team.approve(pull);
    team.merge_and_apply(pull).exits(0);
    assert!(!team.vault.has("sys/mounts/a"));
}

#[test]
fn a_conflict_with_the_target_fails_the_plan_and_other_pipelines_apply_nothing() {
    let team = Team::new(Flavor::GitLab, "");
    let pull = team.open(|files| _ = files.declare(policy("p", "read")));
    team.push_to_main(|files| _ = files.declare(policy("p", "list")));
    team.plan(pull).exits(1).says("conflicts in main.yaml");
    team.run(team.push_job().set("CI_COMMIT_BRANCH", "feature"))
        .exits(0)
        .says("not the default branch");
    team.run(team.push_job().set("CI_PIPELINE_SOURCE", "trigger"))
        .exits(1)
        .says("does not run on the event `trigger`");
    assert_eq!(team.vault.writes(), [""; 0]);
}

#[test]
fn the_template_fits_gitlabs_schema() {
    let folder = Project::new();
    let template = std::fs::read_to_string(repo_root().join("gitlab-ci-template.yml")).unwrap();
    let (spec, jobs) = template.split_once("\n---\n").unwrap();
    folder
        .write("spec.yml", spec)
        .write("jobs.yml", jobs)
        .run(&["init", "--forge", "gitlab"])
        .exits(0);
    Run::of(tool("check-jsonschema").current_dir(&folder.dir).args([
        "--builtin-schema",
        "vendor.gitlab-ci",
        "spec.yml",
        "jobs.yml",
        ".gitlab-ci.yml",
    ]))
    .exits(0);
}

/// A team whose pipeline `init` wrote. `adjust` can edit its files.
fn team_with_pipeline(config: &str, adjust: impl FnOnce(&Project)) -> Team {
    let team = Team::new(Flavor::GitLab, config);
    team.push_to_main(|files| {
        files
            .write(".gitlab-ci.yml", "stages: [build, ship]\n")
            .run(&["init", "--forge", "gitlab"])
            .exits(0)
            .says("Kept the state");
        files.edit(".gitlab-ci.yml", "source: ''", &format!("binary: {}", project::BINARY));
        adjust(files);
    });
    team
}

pub fn pipeline(team: &Team, job: &Project, args: &[&str]) -> Run {
    // The runner reads the project's name from `origin`; the state is reached through another remote.
    let origin = format!("{}/team/infra.git", team.server.url);
    job.git(&["remote", "rename", "origin", "state"]);
    job.git(&["remote", "add", "origin", &origin]);
    job.git(&["config", &format!("url.{}.insteadOf", team.url), &origin]);
    run_pipeline(job, args)
}

#[test]
fn the_include_that_the_release_wrote_still_plans_and_applies() {
    let released = repo_root().join("tests/fixtures/ci-files-0.1/gitlab.yml");
    let team = team_with_pipeline("", |files| {
        assert_ne!(files.read(".gitlab/countersign.yml"), "");
        files.write(".gitlab/countersign.yml", files.read(&released));
    });
    let pull = team.open(|files| _ = files.declare(policy("p", "read")));
    pipeline(&team, &team.plan_job(pull), &[]).exits(0);
    team.assert_comment(pull, "plan", "1 to create");
    team.merge(pull, "merge");
    pipeline(&team, &team.push_job(), &[]).exits(0);
    assert!(team.vault.has("sys/policies/acl/p"));
}

#[test]
fn a_job_that_applies_is_stopped_in_time_to_upload_its_recovery_file() {
    let team = team_with_pipeline("", |_| {});
    let preview = pipeline(&team, &team.push_job(), &["--preview"]).exits(0).stdout;
    let jobs: Value = serde_yaml::from_str(preview.rsplit("---\n").next().unwrap()).unwrap();
    for name in ["apply", "schedule", "release"] {
        let job = &jobs[format!("countersign:{name}")];
        assert_eq!(
            (&job["timeout"], &job["variables"]["RUNNER_SCRIPT_TIMEOUT"]),
            (&json!("3h"), &json!("2h50m")),
            "{name}"
        );
    }
}

#[test]
fn the_include_that_init_writes_plans_applies_and_releases() {
    let team = team_with_pipeline("approval: {vault: manual}", |_| {});
    let pull = team.open(|files| _ = files.declare(policy("p", "read")));
    pipeline(&team, &team.plan_job(pull), &[])
        .exits(0)
        .says("countersign:plan")
        .lacks("countersign:ap");
    team.assert_comment(pull, "approval", "retry Countersign's job");
    let strict = team.plan_job(pull);
    strict.edit(".gitlab-ci.yml", "binary:", "require-approval: true\n    binary:");
    pipeline(&team, &strict, &[]).exits(1).says("countersign:approval").says("Needs approval");
    team.merge(pull, "merge");
    pipeline(&team, &team.push_job(), &[]).exits(1).says("countersign:apply").says("1 held");
    pipeline(&team, &team.apply_job("main", "schedule", "second", json!({})), &[])
        .exits(1)
        .says("countersign:schedule")
        .lacks("countersign:apply");
    team.say(pull, "reviewer", &format!("/countersign approve {}", team.held_id(pull)));
    pipeline(&team, &team.push_job(), &["countersign:release"]).exits(0);
    assert!(team.vault.has("sys/policies/acl/p"));
}
