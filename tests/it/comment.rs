//! The comments say what a reviewer needs, once, and nothing that is not so.

use crate::support::forge::{Flavor, Team};
use crate::support::tofu::{NETWORK, workspace};
use crate::support::*;

const ROLE: &str = "---\npath: auth/token/roles/app\ndata: {allowed_policies: [app]}\n";

#[test]
fn the_children_of_a_workspace_that_fails_to_plan_are_not_planned() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    let child = workspace(
        "db",
        "varsFrom: [{workspaceOutputRef: {name: network, output: subnet_id}, varName: cidr, default: mock}]",
    );
    let reader =
        "---\npath: secret/data/subnet\ndependencies: [db]\ndata: {data: {id: <db:subnet_id>}}\n";
    project
        .module("network", NETWORK)
        .module("db", NETWORK)
        .declare(workspace("network", "vars: {cidr: a}") + &child + reader);
    project.apply().exits(0);
    let subnet = project.output("db", "subnet_id");

    project
        .module("network", format!("{NETWORK}\noutput \"broken\" {{ value = file(\"missing\") }}"));
    let comment = project.run(&["plan", "--format", "markdown"]).exits(1);
    comment
        .says("1 failed to plan, 2 not planned")
        .says("`db`: it depends on `network`, which failed")
        .lacks("replace");
    project.apply().exits(1).says("skipped: update db");
    assert_eq!(project.output("db", "subnet_id"), subnet);
}

#[test]
fn a_misspelt_template_is_warned_of_in_the_comment_without_showing_the_value() {
    let project = Project::new();
    let with = |value: &str| {
        project.declare(format!("name: db\npath: secret/data/db\ndata: {{}}\n---\npath: secret/data/app\ndependencies: [db]\ndata: {{data: {{a: '{value}'}}}}\n")).comment()
    };
    for value in [
        "<db:canary",
        "db:canary>",
        "<db.canary>",
        "<db::canary>",
        "{{ db:canary }}",
        "${secret:a.canary}",
        "x<secrt:a.canary>",
        "<secret.a.canary>",
    ] {
        with(value)
            .says("#### Warnings")
            .says("`main.yaml:5`")
            .says("misspelt template")
            .lacks("canary");
    }
    with("user:<db:canary>@host").says("is part of a longer text").lacks("canary");
    for value in
        ["<db:password>", "<b>db: x</b>", "{\"db\": 1}", "<xs:element>x", "{{identity.entity.id}}"]
    {
        with(value).lacks("Warnings");
    }
}

#[test]
fn an_onboarding_raises_no_alarm_and_says_each_thing_once() {
    let project = Project::new();
    let group = "---\npath: identity/group/name/app\ndata: {policies: [app]}\n";
    let comment = project
        .declare(mount("app", "kv-v2") + &policy_on("app", "app/data/*", "read") + ROLE + group)
        .comment();
    assert_eq!(comment.stdout.matches("app/data/*").count(), 1, "{}", comment.stdout);
    assert_eq!(comment.stdout.matches("sys/mounts/app").count(), 1);
    assert_eq!(
        comment.stdout.lines().nth(3),
        Some("**Next:** merge to apply. No approval is needed.")
    );
    comment.lacks("Look at these first");

    let risky = project.change("app/data/*", "sys/*").change("\"read\"", "\"sudo\"").comment();
    assert_eq!(risky.stdout.matches("**sudo").count(), 1, "{}", risky.stdout);
}

#[test]
fn deleting_a_role_with_its_policy_says_what_the_role_loses() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    project.declare(policy("app", "read") + ROLE).apply().exits(0);
    project.declare("").comment().says("loses the policy `app`").lacks("not declared here");
    assert_eq!(
        project.planned("auth/token/roles/app")["access"]["paths"][0]["loses"],
        json!(["read"])
    );
}

#[test]
fn the_plan_spells_out_the_reviewers_command_and_the_request_shows_no_fingerprint() {
    let team = Team::new(Flavor::GitHub, "");
    team.start_from(|files| _ = files.declare(mount("a", "kv")));
    let pull = team.propose(|files| _ = files.declare(""));
    let plan = team.comments(pull, "plan").remove(0);
    assert!(
        !plan.contains("apply --approve") && plan.matches("sys/mounts/a").count() == 2,
        "{plan}"
    );
    let shown = regex::Regex::new("<!--.*-->")
        .unwrap()
        .replace_all(&team.comments(pull, "approval")[0], "")
        .into_owned();
    assert!(
        shown.contains("- delete `sys/mounts/a`: **destructive**") && shown.len() < 250,
        "{shown}"
    );

    team.merge_and_apply(pull).exits(3);
    let command = plan.split('`').find(|code| code.starts_with("/countersign approve")).unwrap();
    team.command(pull, "reviewer", command).exits(0);
    assert!(!team.vault.has("sys/mounts/a"));
}

#[test]
fn the_drift_issue_shows_a_held_repair_once_and_advises_no_mode_that_is_set() {
    for (mode, advises) in [("apply", false), ("plan", true)] {
        let team = Team::new(Flavor::GitHub, "approval: {vault: manual}");
        team.start_from(|files| _ = files.declare(policy("p", "read")));
        team.vault.post("sys/policies/acl/p", json!({"policy": "# by hand"}));
        // A check is due at once when `refresh` is new.
        let refresh = format!("vault: {{refresh: {{interval: 1h, mode: {mode}}}}}");
        team.push_to_main(|files| {
            _ = files.write("countersign.yaml", files.read("countersign.yaml") + &refresh);
        });
        team.on_schedule();
        let issue = team.issues().remove(0).1;
        assert_eq!(
            (issue.matches("# by hand").count(), issue.contains("mode: apply")),
            (1, advises),
            "{issue}"
        );
    }
}

#[test]
fn moves_are_counted_and_a_result_names_what_was_replaced() {
    let team = Team::new(Flavor::GitHub, "");
    team.start_from(|files| {
        _ = files
            .module("db", NETWORK)
            .declare(workspace("db", "approval: manual, vars: {cidr: a}"));
    });
    let moved = NETWORK.replace("\"subnet\"", "\"main\"").replace(".subnet.", ".main.")
        + "moved {\n  from = terraform_data.subnet\n  to = terraform_data.main\n}\n";
    let pull = team.propose(|files| _ = files.module("db", moved));
    team.assert_comment(pull, "plan", "(Workspace): 1 to move; needs approval");

    let pull = team.propose(|files| _ = files.change("cidr: a", "cidr: b"));
    team.approve(pull);
    team.merge_and_apply(pull).exits(0).says("replaced `terraform_data.subnet`");
    team.assert_comment(
        pull,
        "result",
        "| **replaced resources** | `db` | replaced `terraform_data.subnet` |",
    );
}

#[test]
fn a_change_that_did_not_succeed_is_not_counted_as_done() {
    let project = Project::new();
    let slow = "resource \"terraform_data\" \"it\" {\n  provisioner \"local-exec\" { command = \"sleep 5.1; false\" }\n}\n";
    project
        .module("app", slow)
        .declare(workspace("app", ""))
        .apply()
        .exits(1)
        .lacks("changes done");
}
