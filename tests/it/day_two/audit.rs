//! `state log --name` and `--since`.

use super::APP;
use crate::support::forge::{Flavor, Stance, Team};
use crate::support::tofu::workspace;
use crate::support::*;

#[track_caller]
fn history(project: &Project, args: &[&str]) -> Vec<Value> {
    let log = project.run(&[&["state", "log", "--format", "json"], args].concat()).exits(0).json();
    log["entries"].as_array().unwrap().clone()
}

/// Each entry as "action name pull-requests reviewers approvers".
fn in_short(entries: &[Value]) -> Vec<String> {
    let short = |entry: &Value| {
        let reviews = entry["reviews"]
            .as_array()
            .unwrap()
            .iter()
            .inspect(|review| assert!(review["time"].is_string()));
        let reviewers = Value::from_iter(reviews.map(|review| review["user"].clone()));
        format!(
            "{} {} {} {reviewers} {}",
            entry["action"], entry["name"], entry["pull_requests"], entry["approvers"]
        )
        .replace('"', "")
    };
    entries.iter().map(short).collect()
}

#[test]
fn one_things_history_has_its_changes_pull_requests_and_reviews_whether_gated_or_not() {
    let team = Team::new(Flavor::GitHub, "");
    let land = |manifests: String, reviewer: Option<&str>, code| {
        let pull = team.propose(|laptop| _ = laptop.declare(manifests));
        reviewer.inspect(|user| team.review(pull, user, Stance::Approve));
        team.merge_and_apply(pull).exits(code);
        pull
    };
    let renamed = policy("app", "list").replace("path: sys", "name: app\npath: sys");
    land(policy("app", "read") + &mount("kv", "kv"), Some("reviewer"), 0);
    // A change that waits keeps its own pull request, whatever is merged meanwhile.
    team.laptop.run(&["pause", APP, "--reason", "incident"]).exits(0);
    land(policy("app", "list") + &mount("kv", "kv"), Some("second"), 3);
    team.laptop.run(&["resume"]).exits(0);
    let held = land(policy("app", "list"), None, 3);
    land(renamed, None, 3);
    team.command(held, "reviewer", &format!("/countersign approve {}", team.held_id(held)))
        .exits(0);

    let auditor = Project::cloned(&team.url, "main");
    let app = history(&auditor, &["--name", "app"]);
    let expected = [
        "rename app [4] [] []",
        "update X [2] [second] []",
        "resume X [] [] []",
        "pause X [] [] []",
        "create X [1] [reviewer] []",
    ];
    assert_eq!(in_short(&app), expected.map(|line| line.replace('X', APP)));
    assert!(app[1]["diff"][0]["after"]["value"].as_str().unwrap().contains("list"));
    let deleted = &history(&auditor, &["--name", "sys/mounts/kv", "-n", "1"]);
    assert_eq!(in_short(deleted), ["delete sys/mounts/kv [3] [] [reviewer]"]);
    assert!(deleted[0]["approvals"][0]["time"].is_string());
    auditor
        .run(&["state", "log", "--name", APP])
        .exits(0)
        .says("#2 by author, merged at")
        .says("second: approved at")
        .says("+     capabilities = [\"list\"]");

    let serial = app[1]["serial"].to_string();
    assert_eq!(history(&auditor, &["--name", "app", "--since", &serial]).len(), 2);
    assert_eq!(
        history(&auditor, &["--since", &serial]).last().unwrap()["serial"],
        app[1]["serial"]
    );
    assert_eq!(
        history(&auditor, &["--name", "app", "--since", &app[4]["time"].as_str().unwrap()[..10]])
            .len(),
        5
    );
    assert_eq!(history(&auditor, &["--since", "2999-01-01"]).len(), 0);
    auditor.run(&["state", "log", "--since", "2026"]).exits(1).says("no serial 2026");
    assert!(in_short(&history(&auditor, &["--name", "vault"])).contains(&in_short(deleted)[0]));
    auditor.run(&["state", "log", "--name", "apq"]).exits(1).says("did you mean `app`?");
    auditor.run(&["state", "log", "--since", "yesterday"]).exits(1).says("write a date like");
}

#[test]
fn with_many_jobs_each_change_has_the_pull_request_that_only_the_first_job_has_read() {
    let team = Team::new(Flavor::GitLab, "");
    let module = "resource \"terraform_data\" \"it\" {}";
    let pull = team.propose(|laptop| {
        _ = laptop.module("a", module).declare(policy("app", "read") + &workspace("a", ""));
    });
    team.approve(pull);
    team.merge(pull, "squash");
    for target in ["vault", "a"] {
        team.push_job().run(&["ci", "--target", target]).exits(0);
    }
    let entries = history(&team.laptop, &["--name", "a"]);
    assert_eq!(in_short(&entries), ["create a [1] [reviewer] []"]);
    assert_eq!(entries[0]["resources"][0]["address"], "terraform_data.it");
}
