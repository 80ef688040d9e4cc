//! One project, spread over a CI's jobs.

use std::process::Stdio;

use crate::support::forge::{Flavor, Team};
use crate::support::tofu::workspace_of;
use crate::support::*;

const MODULE: &str = "variable \"parent\" { default = \"none\" }\nresource \"terraform_data\" \"it\" { triggers_replace = var.parent }\noutput \"name\" { value = \"after ${var.parent}\" }";

fn child(name: &str, parent: Option<&str>, spec: &str) -> String {
    let input = parent.map(|parent| format!("varsFrom: [{{workspaceOutputRef: {{name: {parent}, output: name}}, varName: parent}}], ")).unwrap_or_default();
    workspace_of(name, "source: ./module", &(input + spec))
}

fn waves(job: &Project) -> Vec<Vec<String>> {
    let matrix = job.run(&["graph", "--format", "matrix"]).exits(0).json();
    matrix["waves"]
        .as_array()
        .unwrap()
        .iter()
        .map(|wave| serde_json::from_value(wave["target"].clone()).unwrap())
        .collect()
}

/// Deals `targets` out to `jobs`, which run at once. Returns their exit codes.
fn run_at_once(jobs: &[Project], targets: &[String]) -> Vec<i32> {
    let start = |(job, share): (&Project, &[String])| {
        let mut command = job.command(&["ci"]);
        for target in share.iter() {
            command.args(["--target", target]);
        }
        let log = std::fs::File::create(job.home.path().join("log")).unwrap();
        command.stdout(Stdio::null()).stderr(log).spawn().unwrap()
    };
    let children: Vec<_> =
        jobs.iter().zip(targets.chunks(targets.len().div_ceil(jobs.len()))).map(start).collect();
    let codes =
        children.into_iter().map(|mut child| child.wait().unwrap().code().unwrap()).collect();
    for job in jobs.iter() {
        assert!(!job.read("../log").contains("warning"), "{}", job.read("../log"));
    }
    codes
}

#[test]
fn a_hundred_workspaces_over_four_clones_get_one_comment_and_one_request() {
    let team = Team::new(Flavor::GitHub, "");
    let name = |n: usize| format!("w{n:02}");
    let manifests: String = (0..100)
        .map(|n| {
            child(
                &name(n),
                (n >= 92).then(|| name(n - 4)).as_deref(),
                if n % 10 == 0 { "approval: manual" } else { "" },
            )
        })
        .collect();
    let pull = team.open(|files| _ = files.module("module", MODULE).declare(&manifests));
    let jobs = [(); 4].map(|()| team.plan_job(pull));
    let planned = waves(jobs[0].forbid_tofu());
    assert_eq!(planned.iter().map(Vec::len).collect::<Vec<_>>(), [92, 4, 4]);
    assert!(
        jobs[0]
            .allow_tofu()
            .read("../outputs")
            .starts_with("matrix={\"all\":{\"target\":[\"w00\",")
    );

    assert_eq!(run_at_once(&jobs, &planned.concat()), [0; 4]);
    assert_eq!([team.comments(pull, "plan").len(), team.comments(pull, "approval").len()], [1, 1]);
    team.assert_comment(pull, "plan", "Countersign: 100 to create\n");
    team.assert_comment(pull, "approval", "approval requested for 10 changes");
    assert!(team.status(&team.head(pull)).starts_with("pending"));

    // The review's own run must not void it.
    team.approve(pull);
    assert_eq!(run_at_once(&jobs[..1], &[name(0)]), [0]);
    assert_eq!(team.status(&team.head(pull)), "success: Approved by reviewer");

    team.merge(pull, "squash");
    let jobs = [(); 4].map(|()| team.push_job());
    for wave in waves(&jobs[0]) {
        assert_eq!(run_at_once(&jobs, &wave), [0; 4]);
    }
    let last = team.push_job();
    team.run(last.forbid_tofu()).exits(0).says("nothing to apply");
    assert!(waves(&last).is_empty());
    assert_eq!(last.output("w99", "name"), "after after after none");
    assert_eq!(team.comments(pull, "result").len(), 1);
    team.assert_comment(pull, "result", "100 applied");
    assert_eq!(last.run(&["state", "show"]).json()["record"]["grants"], json!([]));
    last.run(&["state", "verify"]).exits(0);
}

fn a_missing_or_failed_job_is_named_and_nothing_is_asked_for_early(flavor: Flavor) {
    let team = Team::new(flavor, "");
    let manifests = child("a", None, "approval: manual")
        + &child("b", None, "approval: manual")
        + &policy("p", "read");
    let pull = team.open(|files| _ = files.module("module", MODULE).declare(&manifests));
    let plan = |job: &Project, target: &str| job.run(&["ci", "--target", target]);
    plan(&team.plan_job(pull), "a").exits(0);
    team.assert_comment(pull, "plan", "1 to create, 2 not planned");
    plan(team.plan_job(pull).forbid_tofu(), "b").exits(1);
    team.assert_comment(pull, "plan", "1 to create, 1 failed to plan, 1 not planned");
    assert!(
        team.comments(pull, "approval").is_empty()
            && team.status(&team.head(pull)).starts_with("failure")
    );

    assert_eq!(
        run_at_once(&[team.plan_job(pull), team.plan_job(pull)], &["b".into(), "vault".into()]),
        [0, 0]
    );
    team.assert_comment(pull, "plan", "Countersign: 3 to create\n");
    team.assert_comment(pull, "plan", &format!("Plan `{}`", team.plan_job(pull).plan_id()));
    assert_eq!([team.comments(pull, "plan").len(), team.comments(pull, "approval").len()], [1, 1]);

    // What was planned for an earlier commit does not count for the next.
    team.push(pull, |files| _ = files.module("module", MODULE.replace("none", "other")));
    plan(&team.plan_job(pull), "b").exits(0);
    team.assert_comment(pull, "plan", "1 to create, 2 not planned");
}

#[test]
fn on_gitlab() {
    a_missing_or_failed_job_is_named_and_nothing_is_asked_for_early(Flavor::GitLab);
}

#[test]
fn on_gitea() {
    a_missing_or_failed_job_is_named_and_nothing_is_asked_for_early(Flavor::Gitea);
}

#[test]
fn only_real_follow_ups_are_asked_for_and_a_failed_job_keeps_the_others_shares() {
    let team = Team::new(Flavor::GitHub, "");
    let ca = "---\nname: ca\npath: pki/root/generate/internal\ndependencies: [a]\ndata: {common_name: <a:fixed>, key_type: ec}\n";
    let module = format!("{MODULE}\noutput \"fixed\" {{ value = \"root\" }}");
    let manifests =
        |spec: &str| child("a", None, spec) + &child("b", None, spec) + &mount("pki", "pki") + ca;
    let first = team.open(|files| _ = files.module("module", &module).declare(manifests("")));
    team.merge(first, "squash");
    team.apply().exits(0);

    let pull = team.open(|files| _ = files.declare(manifests("vars: {parent: new}")));
    let plan = |job: &Project, target: &str| job.run(&["ci", "--target", target]);
    plan(&team.plan_job(pull), "vault").exits(0);
    assert!(!team.comments(pull, "plan")[0].contains("No approval is needed"));
    plan(team.plan_job(pull).write("broken.yaml", "a: ["), "b").exits(1);
    plan(&team.plan_job(pull), "b").exits(0);
    team.assert_comment(pull, "plan", &format!("Plan `{}`", team.plan_job(pull).plan_id()));
    team.assert_comment(pull, "plan", "No approval is needed");
}

#[test]
fn vault_has_its_wave_and_only_what_changed_is_listed() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    let copy = "---\nname: copy\npath: secret/data/copy\ndependencies: [db]\ndata: {data: {a: <db:name>}}\n";
    let manifests = child("db", None, "")
        + &child("app", None, "dependsOn: [{name: copy}]")
        + &child("web", Some("app"), "")
        + &child("alone", None, "")
        + copy;
    project.module("module", MODULE).declare(&manifests);
    assert_eq!(json!(waves(&project)), json!([["alone", "db"], ["vault"], ["app"], ["web"]]));
    project.apply().exits(0);
    assert_eq!(
        project.run(&["graph", "--format", "matrix"]).json()["all"],
        json!({"target": ["vault"]})
    );
    project.change("dependsOn: [{name: copy}]", "dependsOn: [{name: copy}], vars: {parent: new}");
    assert_eq!(json!(waves(&project)), json!([["app"], ["web"]]));
    project.declare(child("db", None, "") + &child("alone", None, ""));
    assert_eq!(json!(waves(&project)), json!([["web"], ["app"], ["vault"]]));
}

#[test]
fn the_examples_pass_the_linters_and_fit_the_generated_jobs() {
    let project = Project::new();
    let example = |name: &str| {
        std::fs::read_to_string(repo_root().join("examples/many-jobs").join(name)).unwrap()
    };
    let lint = |name: &str, args: &[&str]| {
        Run::of(tool(name).current_dir(&project.dir).env("HOME", project.home.path()).args(args))
            .exits(0)
    };
    project.git(&["init", "--quiet"]);
    crate::action::copy_action(&project, ".github/actions/countersign");
    project.write(".github/workflows/many.yml", example("github.yml"));
    lint("actionlint", &[".github/workflows/many.yml"]);
    lint("zizmor", &["--offline", ".github/workflows/many.yml"]);

    project.module("module", MODULE).declare(child("a", None, "") + &child("b", Some("a"), ""));
    let jobs = project.run(&["graph", "--format", "gitlab"]).exits(0).stdout;
    assert!(jobs.contains("countersign:b:target:\n  extends: .countersign:target\n  stage: wave-2\n  variables:\n    COUNTERSIGN_ARGS: ci --target b\n"), "{jobs}");
    for text in [
        example("gitlab-ci.yml"),
        example("gitlab-plan.yml") + &jobs,
        example("gitlab-apply.yml") + &jobs,
    ] {
        project.write(".gitlab-ci.yml", text);
        lint(
            "check-jsonschema",
            &[
                "--builtin-schema",
                "vendor.gitlab-ci",
                "--data-transform",
                "gitlab-ci",
                ".gitlab-ci.yml",
            ],
        );
    }
}
