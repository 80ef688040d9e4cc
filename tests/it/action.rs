//! The action, and the workflows that `init` writes.

use std::path::Path;
use std::process::Command;

use sha2::{Digest, Sha256};

use crate::support::forge::{Flavor, Team};
use crate::support::registry::zip_of;
use crate::support::server::{Response, Server};
use crate::support::tofu::{NETWORK, workspace};
use crate::support::*;

pub const WORKFLOW: &str = ".github/workflows/countersign.yml";
pub const ACTION: &str = ".github/actions/countersign";

/// Copies the action, without the source that it would build.
pub fn copy_action(project: &Project, folder: &str) {
    let scripts = std::fs::read_dir(repo_root().join("action"))
        .unwrap()
        .map(|entry| format!("action/{}", entry.unwrap().file_name().display()));
    for file in scripts.chain(["action.yml".into()]) {
        project.write(&format!("{folder}/{file}"), std::fs::read(repo_root().join(file)).unwrap());
    }
}

/// The action in the folder `root`, as a runner starts it in `job`.
pub fn action_at(root: &Path, job: &Project, inputs: &[(&str, &str)]) -> Command {
    let mut command = tool("node");
    command
        .current_dir(&job.dir)
        .arg(root.join("action/main.mjs"))
        .envs(job.command(&[]).get_envs().map(|(name, value)| (name, value.unwrap())))
        .envs(inputs.iter().map(|(name, value)| (format!("INPUT_{}", name.to_uppercase()), value)));
    command
}

fn action(job: &Project, inputs: &[(&str, &str)]) -> Command {
    action_at(repo_root(), job, &[&[("binary", project::BINARY)], inputs].concat())
}

#[test]
fn the_action_and_every_workflow_pass_the_linters() {
    let pinned = format!("team/countersign@{}", "a".repeat(40));
    let variants: [(&str, &[&str]); 3] = [
        ("", &[]),
        ("", &["--action", &pinned, "--vault-role", "ci"]),
        ("state: {store: artifact}", &["--action", &pinned]),
    ];
    for (config, args) in variants {
        let project = Project::new();
        project.git(&["init", "--quiet"]);
        copy_action(&project, ACTION);
        if !config.is_empty() {
            project.write("countersign.yaml", config);
        }
        project.run(&[&["init"], args].concat()).exits(0);
        let lint = |name: &str, args: &[&str]| {
            Run::of(
                tool(name).current_dir(&project.dir).env("HOME", project.home.path()).args(args),
            )
            .exits(0)
        };
        lint("actionlint", &[WORKFLOW]);
        lint(
            "zizmor",
            &["--offline", "--persona=pedantic", WORKFLOW, &format!("{ACTION}/action.yml")],
        );
        assert_eq!(
            project.read(WORKFLOW).contains("id-token: write"),
            args.contains(&"--vault-role")
        );
    }
    Run::of(
        tool("check-jsonschema")
            .args(["--builtin-schema", "vendor.github-actions"])
            .arg(repo_root().join("action.yml")),
    )
    .exits(0);
}

#[test]
fn init_makes_keys_and_state_prints_no_key_and_overwrites_nothing() {
    let project = Project::new();
    let (remote, url) = bare_repository(project.home.path());
    project.git(&["init", "--quiet", "--initial-branch=master"]);
    project.git(&["remote", "add", "origin", &url]);
    project.run(&["init"]).exits(0).says("Created state").lacks("AGE-SECRET");
    assert!(project.read(WORKFLOW).contains("- master\n"));
    assert_eq!(project.git(&["status", "--porcelain"]), "?? .github/\n?? countersign.yaml");
    project
        .set("COUNTERSIGN_STATE_KEY", &project.read(".countersign/state.key"))
        .run(&["state", "verify"])
        .exits(0);
    assert_eq!(project.run(&["keygen", "--plan"]).stdout, project.read(".countersign/plan.key"));

    let tip = git(&remote, &["rev-parse", "countersign-state"]);
    project.write(WORKFLOW, "ours").run(&["init"]).exits(0).lacks("Wrote");
    assert_eq!(
        (project.read(WORKFLOW), git(&remote, &["rev-parse", "countersign-state"])),
        ("ours".into(), tip)
    );

    project.run(&["-C", "apps/b", "init", "--name", "b", "--forge", "gitea"]).exits(0);
    assert!(project.read(".gitea/workflows/countersign-b.yml").contains("directory: apps/b"));
}

#[test]
fn the_workflow_plans_and_applies_under_act() {
    if !is_isolated() {
        return;
    }
    let team = plans_and_applies_under_act(|files| _ = files.run(&["init"]).exits(0));
    let pull = team.open(|files| _ = files.declare(policy("p", "list")));
    for (event, action, detail, plans) in [
        ("pull_request", "edited", ("changes", json!({"title": {"from": "Old"}})), false),
        ("pull_request", "edited", ("changes", json!({"base": {"ref": {"from": "old"}}})), true),
        ("pull_request_review", "submitted", ("review", json!({"state": "commented"})), false),
        ("pull_request_review", "submitted", ("review", json!({"state": "approved"})), true),
    ] {
        let job = team.plan_job(pull);
        let file = job.var("GITHUB_EVENT_PATH");
        let mut payload: Value = serde_json::from_str(&job.read(&file)).unwrap();
        (payload["action"], payload[detail.0]) = (json!(action), detail.1);
        std::fs::write(file, payload.to_string()).unwrap();
        let output = act(&team, &job, event).exits(0).all();
        assert_eq!(output.contains("result=planned"), plans, "{payload}: {output}");
    }
    let released = repo_root().join("tests/fixtures/ci-files-0.1/github.yml");
    plans_and_applies_under_act(|files| _ = files.write(WORKFLOW, files.read(&released)));
}

pub fn act(team: &Team, job: &Project, event: &str) -> Run {
    let mut act = tool("act");
    act.current_dir(&job.dir).env("HOME", job.home.path()).env("ACT_DISABLE_VERSION_CHECK", "1");
    act.args([
        event,
        "-e",
        &job.var("GITHUB_EVENT_PATH"),
        "-P",
        "ubuntu-latest=-self-hosted",
        "--container-daemon-socket",
        "-",
        "--no-cache-server",
    ]);
    for (name, value) in job.command(&[]).get_envs() {
        let flag = match name.to_str().unwrap() {
            name if name.starts_with("VAULT_ADDR") => "--var",
            name if name.contains("_TOKEN") || name.contains("_KEY") => "--secret",
            _ => continue,
        };
        act.arg(flag).arg(format!("{}={}", name.display(), value.unwrap().display()));
    }
    for name in ["GITHUB_REPOSITORY", "GITHUB_API_URL", "GITHUB_SERVER_URL", "GITHUB_RUN_ID"] {
        act.arg("--env").arg(format!("{name}={}", job.var(name)));
    }
    Run::of(act.arg("--env").arg(format!("GITHUB_GRAPHQL_URL={}/api/graphql", team.server.url)))
}

/// Adds the action and a workflow, without the steps whose actions `act` would have to download.
pub fn runnable_under_act(files: &Project, write_workflow: impl FnOnce(&Project)) {
    copy_action(files, ACTION);
    write_workflow(files);
    let mut workflow: Value = serde_yaml::from_str(&files.read(WORKFLOW)).unwrap();
    for job in workflow["jobs"].as_object_mut().unwrap().values_mut() {
        let steps = job["steps"].as_array_mut().unwrap();
        steps.truncate(2);
        steps[1]["with"]["binary"] = project::BINARY.into();
    }
    files.write(WORKFLOW, workflow.to_string());
}

fn plans_and_applies_under_act(write_workflow: impl FnOnce(&Project)) -> Team {
    let team = Team::new(Flavor::GitHub, "");
    team.push_to_main(|files| runnable_under_act(files, write_workflow));
    let pull = team.open(|files| _ = files.declare(policy("p", "read")));
    act(&team, &team.plan_job(pull), "pull_request").exits(0).says("result=planned");
    team.assert_comment(pull, "plan", "1 to create");
    assert!(!team.vault.has("sys/policies/acl/p"));
    team.merge(pull, "squash");
    act(&team, &team.push_job(), "push").exits(0).says("result=applied");
    assert!(team.vault.has("sys/policies/acl/p"));
    team.assert_comment(pull, "result", "1 applied");
    team
}

#[test]
fn the_state_branch_is_written_with_the_input_state_token() {
    let team = Team::new(Flavor::Gitea, "");
    team.push_to_main(|files| _ = files.declare(policy("p", "read")));
    let apply = |state_token: &str| {
        Run::of(&mut action(
            team.push_job().set("COUNTERSIGN_RETRY_TIME", "1s"),
            &[("state-token", state_token)],
        ))
    };
    apply("revoked-token").exits(1).says("cannot fetch from the Git remote");
    assert!(!team.vault.has("sys/policies/acl/p"));
    apply(&team.push_job().var("GITHUB_TOKEN")).exits(0);
    assert!(team.vault.has("sys/policies/acl/p"));
}

#[test]
fn the_action_reaches_the_artifact_service_and_passes_on_the_exit_code() {
    let team =
        Team::without_state(Flavor::GitHub, "state: {store: artifact}\napproval: {vault: manual}");
    team.push_to_main(|files| _ = files.declare(policy("p", "read")));
    let (job, key) = (team.push_job(), team.laptop.var("COUNTERSIGN_STATE_KEY"));
    job.set("COUNTERSIGN_STATE_KEY", "");
    Run::of(&mut action(&job, &[("command", "state init"), ("state-key", &key)])).exits(0);
    Run::of(&mut action(&job, &[("state-key", &key)])).exits(3);
    Run::of(&mut action(&job, &[("state-key", &key), ("target", "--help $(id)")]))
        .exits(1)
        .says("the target `--help $(id)`");
    Run::of(&mut action(&job, &[("binary", "/nowhere")])).exits(1).says("Check the input `binary`");
}

#[test]
fn opentofu_is_installed_only_when_it_is_needed_and_only_with_its_checksum() {
    let archive = zip_of(&[(
        "tofu",
        &format!("#!/bin/sh\nexec '{}' \"$@\"\n", tool("tofu").get_program().display()),
    )]);
    let sum = hex::encode(Sha256::digest(&archive));
    let mirror = Server::start(move |request| match request.path() {
        path if path.ends_with("_SHA256SUMS") => {
            let stem = path.rsplit('/').next().unwrap().trim_end_matches("_SHA256SUMS");
            let lines = ["amd64", "arm64"].map(|arch| format!("{sum}  {stem}_linux_{arch}.zip\n"));
            Response::bytes(200, lines.concat())
        }
        path if path.starts_with("/v1.11.") => Response::bytes(302, "").with("location", "/asset"),
        _ => Response::bytes(200, archive.clone()),
    });
    let job = Project::new();
    job.set("PATH", "/nowhere").declare(policy("p", "read"));
    let version = std::cell::Cell::new("1.11.5");
    let plan = |sum: &str| {
        Run::of(&mut action(
            &job,
            &[
                ("command", "plan"),
                ("tofu-version", version.get()),
                ("tofu-mirror", &mirror.url),
                ("tofu-sha256", sum),
            ],
        ))
    };
    plan("").exits(0);
    assert!(mirror.take().is_empty());

    job.module("network", NETWORK)
        .declare(workspace("network", "vars: {cidr: a}"))
        .run(&["plan"])
        .exits(1)
        .says("`tofu` is not installed");
    plan(&"0".repeat(64)).exits(1).says("does not match its checksum");
    // The checksum of the default version is built in, so the mirror's own does not count.
    plan("").exits(1).says("does not match its checksum");
    version.set("1.11.4");
    plan("").exits(0).says("terraform_data.subnet");
    mirror.take();
    plan("").exits(0);
    assert!(mirror.take().is_empty(), "it is cached");
}
