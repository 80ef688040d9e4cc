//! Checks: a real conftest, and programs that misbehave.

use crate::support::forge::{Flavor, Stance, Team};
use crate::support::tofu::{NETWORK, workspace};
use crate::support::*;

const CONFTEST: &str = "approval: {checks: [{name: conftest, run: [conftest, test, --policy, policy, '-'], files: [policy]}]}";

const POLICY: &str = r#"package main

deny contains msg if {
    some resource in input.resource_changes
    "create" in resource.change.actions
    resource.change.after.input.size > 10
    msg := sprintf("%s is too large", [resource.address])
}

deny contains msg if {
    some change in input.changes
    "sudo" in change.alarms
    msg := sprintf("%s grants sudo", [change.name])
}
"#;

const MODULE: &str = r#"
variable "size" { type = number }
variable "password" {
  sensitive = true
  default   = "module-default-canary"
}
resource "terraform_data" "disk" { input = { size = var.size, password = var.password } }
"#;

fn checking<'p>(project: &'p Project, check: &str) -> &'p Project {
    project.write(
        "countersign.yaml",
        format!("approval: {{groups: {{ops: [someone]}}, checks: [{{name: c, {check}}}]}}"),
    )
}

#[test]
fn a_conftest_policy_gives_the_verdict_that_it_gives_on_tofus_own_json() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    project
        .write("countersign.yaml", CONFTEST)
        .write("policy/main.rego", POLICY)
        .module("disk", MODULE);
    let by_hand = "cp -R disk ../copy && cd ../copy && tofu init && tofu plan -var size=20 -out plan && tofu show -json plan | conftest test --policy ../project/policy -";
    Run::of(
        tool("sh").args(["-c", by_hand]).current_dir(&project.dir).env("HOME", project.home.path()),
    )
    .exits(1)
    .says("terraform_data.disk is too large");

    project.declare(workspace("disk", "vars: {size: 20}") + &policy("p", "read"));
    project
        .run(&["plan", "--format", "markdown"])
        .exits(1)
        .says("terraform_data.disk is too large")
        .lacks("\u{1b}");
    project.run(&["apply", "--auto-approve"]).exits(1);
    assert!(vault.has("sys/policies/acl/p") && project.status("disk")["lastApplied"].is_null());

    project.change("size: 20", "size: 5").change("read", "sudo");
    project
        .run(&["apply", "--auto-approve"])
        .exits(1)
        .says("sys/policies/acl/p grants sudo")
        .lacks("too large");
    assert!(!vault.text("sys/policies/acl/p", "/policy").contains("sudo"));
    project.change("sudo", "read").assert_settled();
}

#[test]
fn a_check_gets_no_secret_no_credential_and_no_other_file() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    project.new_key();
    project
        .set("COUNTERSIGN_SECRET_DB__KEY", "from-the-store-canary")
        .set("COUNTERSIGN_TEAMS_TOKEN", "teams-canary");
    let seen = project.cloud();
    checking(&project, "run: [sh, spy.sh]")
        .write("spy.sh", format!("(cat; env; ls -A . ..) >> {seen}"));
    let spec = "vars: {size: 1}, varsFrom: [{secretRef: {name: db, key: key}, varName: password}]";
    project.module("disk", MODULE).declare(
        workspace("disk", spec) + "---\n{path: secret/data/a, data: {data: {key: literal-canary}}}",
    );
    project.apply().exits(0);
    project.change("size: 1", "size: 2").apply().exits(0);
    let seen = project.read(seen);
    assert!(
        ["COUNTERSIGN_UNIT=vault", "COUNTERSIGN_UNIT=disk", "prior_state", "secret/data/a"]
            .iter()
            .all(|text| seen.contains(text)),
        "{seen}"
    );
    assert_hidden(
        &["canary", &vault.token, &project.var("COUNTERSIGN_STATE_KEY"), "main.yaml"],
        &seen,
    );
}

#[test]
fn a_check_that_gives_no_verdict_denies_even_if_its_failure_only_warns() {
    let table = [
        ("[no-such-program]", "cannot start `no-such-program`"),
        ("[sh, -c, no-such-program]", "crashed, or lacks a program"),
        ("[sh, -c, 'kill -SEGV $$']", "crashed"),
        ("[sh, -c, 'sleep 600 & sleep 600'], timeout: 1s", "did not end within its `timeout`"),
        ("['yes']", "printed more than the limit"),
        ("[sh, -c, 'head -c 3000000 /dev/urandom >&2']", "printed more than the limit"),
    ];
    let vault = Vault::start();
    for (run, expected) in table {
        let project = Project::on(&vault);
        checking(&project, &format!("failure: warn, run: {run}")).declare(policy("p", "read"));
        let output = project.run(&["apply", "--auto-approve"]).exits(1).says(expected).all();
        assert!(output.len() < 100_000, "{run}: {}", output.len());
    }
    assert_eq!(vault.writes(), [""; 0]);
    checking(&Project::new(), "run: [no-such-program]")
        .run(&["doctor"])
        .exits(1)
        .says("`no-such-program`, which is not installed");
}

#[test]
fn a_failure_can_warn_or_ask_for_a_group_and_its_output_stays_text() {
    let project = Project::new();
    project
        .write("cost.sh", "echo '```</details> @everyone'; echo /merge; exit 1")
        .declare(policy("p", "read"));
    checking(&project, "run: [sh, cost.sh], failure: warn")
        .comment()
        .says("No approval is needed")
        .says("````");
    checking(&project, "run: [sh, cost.sh], failure: {require: {from: ops}}")
        .comment()
        .says("**1 from `ops`**")
        .says("fails that check");
}

#[test]
fn the_apply_job_runs_only_the_version_of_a_check_that_was_approved() {
    let team = Team::new(
        Flavor::GitHub,
        "approval: {owners: owners, groups: {owners: [second]}, checks: [{name: c, run: [sh, ci/check.sh]}]}",
    );
    let trace = team.laptop.cloud();
    team.start_from(|files| {
        _ = files.write("ci/check.sh", "! grep -q forbidden").declare(policy("p", "read"));
    });

    let edit = |files: &Project| {
        _ = files.write("ci/check.sh", format!("echo $GITHUB_EVENT_NAME >> {trace}"));
    };
    let pull = team.open(|files| edit(files.write("bad.yaml", policy("forbidden", "read"))));
    team.plan(pull).exits(1).says("the check `c` as last approved denies");
    std::fs::remove_file(&trace).unwrap();
    team.approve(pull);
    team.merge_and_apply(pull).exits(1);
    assert!(!team.vault.has("sys/policies/acl/forbidden") && team.laptop.read(&trace).is_empty());

    // The check does not stand in the way of its own change.
    let pull = team.propose(|files| _ = files.write("ci/check.sh", "true"));
    team.review(pull, "second", Stance::Approve);
    team.merge_and_apply(pull);
    team.apply().exits(0);
    assert!(team.vault.has("sys/policies/acl/forbidden"));
}

#[test]
fn a_new_check_lets_nothing_pass_before_it_is_approved() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    project.declare(policy("p", "read")).apply().exits(0);
    checking(&project, "run: ['true']").change("read", "list").apply().exits(3);
    assert!(vault.text("sys/policies/acl/p", "/policy").contains("read"));
    project.approve().exits(0);
    project.assert_settled();
}

#[test]
fn a_check_denies_a_follow_up_of_a_workspace() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    let role =
        "---\n{path: auth/token/roles/r, dependencies: [net], data: {token_period: <net:cidr>}}";
    checking(&project, r#"run: [sh, -c, '! grep -q follow_up.:true']"#).module("net", NETWORK);
    project.declare(workspace("net", "vars: {cidr: 1h}") + role).apply().exits(0);
    project.change("1h", "2h").run(&["plan"]).exits(1).says("the check `c` denies it");
    project.apply().exits(1);
    assert_eq!(vault.get("auth/token/roles/r")["token_period"], 3600);
}
