//! The alarm `overwrites_drift`, and the report of a repair.

use super::{APP, DENY, deny_by_hand, is_denied};
use crate::support::forge::{Flavor, Team};
use crate::support::tofu::workspace;
use crate::support::*;

const ALARM: &str = "overwrites_drift";

#[test]
fn edition_2_holds_an_edit_that_would_undo_a_hand_edit_which_no_reviewer_was_shown() {
    let team = Team::new(Flavor::GitHub, "edition: 2\napproval: {vault: manual}");
    team.start_from(|laptop| _ = laptop.declare(policy("app", "read")));
    let pull = team.propose(|laptop| _ = laptop.change("read", "list"));
    team.approve(pull);
    deny_by_hand(&team.vault);
    team.merge_and_apply(pull).exits(3).says("which its approval did not cover");
    team.assert_comment(pull, "result", DENY);
    let id = team.held_id(pull);
    assert_eq!(team.laptop.plan_id(), id, "the apply has recorded what it found");

    // That approval is for the first hand edit alone.
    team.vault.post(APP, json!({"policy": DENY.replace("apps", "more")}));
    team.command(pull, "reviewer", &format!("/countersign approve {id}")).exits(3);
    assert!(is_denied(&team.vault));
    team.command(pull, "reviewer", &format!("/countersign approve {}", team.held_id(pull)))
        .exits(0);

    // A review covers the drift that its plan has shown.
    deny_by_hand(&team.vault);
    team.laptop.refresh();
    let shown = team.propose(|laptop| _ = laptop.change("list", "read"));
    team.assert_comment(shown, "plan", "**overwrites drift**");
    team.assert_comment(shown, "plan", DENY);
    team.approve(shown);
    team.merge_and_apply(shown).exits(0).says("it overwrote");
}

#[test]
fn edition_1_keeps_its_approval_and_says_what_it_overwrote() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    project
        .write("countersign.yaml", "approval: {vault: manual}")
        .declare(policy("app", "read"))
        .approve()
        .exits(0);
    let id = project.change("read", "list").plan_id();
    deny_by_hand(&vault);
    project.refresh();
    assert_eq!((project.plan_id(), &project.planned(APP)["alarms"]), (id.clone(), &json!([ALARM])));
    let report = project.run(&["apply", "--approve", &id, "--format", "json"]).exits(0).json();
    assert_eq!(report["results"][0]["overwrote"]["fields"][0]["found"]["value"], DENY);
}

#[test]
fn only_what_the_request_would_undo_raises_the_alarm() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    let role = |name: &str| {
        format!(
            "---\nname: {name}\npath: auth/approle/role/{name}\ndata: {{token_ttl: 1h, token_num_uses: 1}}\n"
        )
    };
    let secret = |name: &str, value: &str| {
        format!("---\nname: {name}\npath: secret/data/{name}\ndata: {{data: {{key: {value}}}}}\n")
    };
    let rest = "---\npath: sys/auth/approle\ndata: {type: approle}\n---\nname: mount\npath: sys/mounts/kv\ndata: {type: kv, description: one}\n".to_owned()
        + &["undeclared", "declared", "adopted", "deleted"].map(role).concat()
        + &secret("kept", "first-canary") + &secret("lost", "first-canary") + &secret("follower", "<secret:a.b>");
    project.set("COUNTERSIGN_SECRET_A__B", "first-canary").write("countersign.yaml", "edition: 2");
    project.declare(rest.clone() + &policy("app", "read")).approve().exits(0);

    vault.post("auth/approle/role/undeclared", json!({"secret_id_num_uses": 5}));
    vault.post("auth/approle/role/declared", json!({"token_ttl": "1m"}));
    vault.post("auth/approle/role/adopted", json!({"token_num_uses": 2}));
    vault.call("DELETE", "auth/approle/role/deleted", Value::Null);
    vault.post("sys/mounts/kv/tune", json!({"max_lease_ttl": "2h"}));
    for (name, value) in
        [("kept", "second-canary"), ("lost", "hand-canary"), ("follower", "hand-canary")]
    {
        vault.post(&format!("secret/data/{name}"), json!({"data": {"key": value}}));
    }
    deny_by_hand(&vault);
    project.set("COUNTERSIGN_SECRET_A__B", "second-canary");
    project.declare(
        rest.replace("uses: 1", "uses: 2").replace("one", "two").replace("first-", "second-"),
    );
    let report = project.run(&["apply", "--format", "json"]).exits(3).json();
    let held = report["held"]
        .as_array()
        .unwrap()
        .iter()
        .inspect(|change| assert_eq!(change["alarms"], json!([ALARM])));
    let mut held = Vec::from_iter(held.map(|change| change["name"].as_str().unwrap()));
    held.sort_unstable();
    assert_eq!(held, ["declared", "deleted", "follower", "lost", APP]);
    project.run(&["apply", "--approve", report["release_id"].as_str().unwrap()]).exits(0);
    project
        .run(&["state", "log", "--name", "lost"])
        .exits(0)
        .says("this undoes the hand edit of `data.key`");
    assert_hidden(&["first-canary", "second-canary", "hand-canary"], &project.transcript.borrow());
}

#[test]
fn an_edit_of_a_workspace_that_undoes_a_hand_edit_is_held_and_its_repair_is_not() {
    let project = Project::new();
    let own_file = "resource \"local_file\" \"own\" {\n  filename = \"${path.module}/built\"\n  content = \"x\"\n}\n";
    project
        .write("countersign.yaml", "edition: 2")
        .module("app", project.file_module("app") + own_file);
    project.declare(workspace("app", "vars: {content: one}")).apply().exits(0);
    project.change("one", "two").apply().exits(0);
    let by_hand = || std::fs::write(format!("{}/app", project.cloud()), "by hand").unwrap();
    by_hand();
    project.run(&["refresh", "--all", "--repair"]).exits(0).lacks("overwr");
    by_hand();
    assert_eq!(project.change("two", "three").planned("app")["alarms"], json!([ALARM]));
    project.apply().exits(3).says("it would undo the hand edit of `local_file.it`");
    project.approve().exits(0);
}

#[test]
fn a_repair_that_needed_no_approval_is_reported_on_the_drift_issue() {
    let team = Team::new(Flavor::Gitea, "edition: 2");
    team.start_from(|laptop| _ = laptop.declare(policy("app", "read")));
    deny_by_hand(&team.vault);
    team.push_to_main(|laptop| {
        _ = laptop.edit(
            "countersign.yaml",
            "edition",
            "vault: {refresh: {interval: 1m, mode: apply}}\nedition",
        );
    });
    team.on_schedule().exits(0);
    let (issue, body) = team.open_issue("drift").unwrap();
    assert!(!is_denied(&team.vault) && body.contains("1 repaired"), "{body}");
    team.assert_comment(issue, "repair", DENY);
    team.on_schedule().exits(0);
    assert_eq!((team.open_issue("drift"), team.comments(issue, "repair").len()), (None, 1));
}
