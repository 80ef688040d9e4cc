//! Two teams share a Vault, on a real Gitea with a real team.

use crate::support::forge::{Flavor, Stance, Team};
use crate::support::*;

const CONFIG: &str = "approval:
  owners: payments
  groups: {payments: ['@acme/Payments'], search: [reviewer]}
  rules:
    - {name: payments-owns-its-secrets, match: {grants: ['payments/*']}, require: {from: payments}}
    - {name: search-owns-its-secrets, match: {grants: ['search/*']}, require: {from: search}}
    - {name: no-sudo, match: {alarms: [sudo]}, deny: Ask for a narrower path.}";

const ROLE: &str = "{path: sys/auth/approle, data: {type: approle}}\n---\n{path: auth/approle/role/search, data: {token_policies: [search]}}\n";

fn policy_in_vault(team: &Team) -> String {
    team.vault.text("sys/policies/acl/search", "/policy")
}

fn searching(path: &str, capability: &str) -> impl FnOnce(&Project) {
    let manifest = policy_on("search", path, capability);
    |files| _ = files.write("search.yaml", manifest)
}

fn a_teams_own_change_needs_only_its_owner(team: &Team) {
    let pull = team.propose(searching("search/*", "update"));
    team.assert_comment(pull, "approval", "**1 from `search`** (`reviewer`)");
    assert!(!team.comments(pull, "").concat().contains("payments"));
    team.approve(pull);
    team.plan(pull).exits(0);
    assert_eq!(team.status(&team.head(pull)), "success: Approved by reviewer");
    team.merge_and_apply(pull).exits(0);
    assert!(policy_in_vault(team).contains("update"));
}

fn a_change_that_reaches_payments_waits_for_payments(team: &Team) -> u64 {
    let pull = team.propose(searching("+/data/db", "read"));
    team.assert_comment(pull, "plan", "gains read on `payments/data/db`");
    team.approve(pull);
    team.plan(pull).exits(0);
    let status = team.status(&team.head(pull));
    assert!(
        status.starts_with("pending")
            && status.contains("payments")
            && !status.contains("`search`"),
        "{status}"
    );
    team.merge_and_apply(pull).exits(3).says("still needs 1 from `payments`");
    let command = format!("/countersign approve {}", team.held_id(pull));
    team.command(pull, "author", &command).exits(3);
    assert!(!policy_in_vault(team).contains("+/data"));
    team.command(pull, "second", &command).exits(0);
    assert!(policy_in_vault(team).contains("+/data"));
    pull
}

fn the_history_says_who_granted_it(team: &Team, pull: u64) {
    team.sync();
    let asked = ["access", "who", "payments/data/db", "--at", "2999-01-01", "--format", "json"];
    let answer = team.laptop.run(&asked).exits(0).json();
    let granted = &answer["principals"][0]["via"][0]["granted"];
    assert_eq!(answer["principals"][0]["name"], "auth/approle/role/search");
    assert_eq!(
        [&granted["pull_requests"], &granted["approvers"]],
        [&json!([pull]), &json!(["reviewer", "second"])]
    );
}

fn a_denied_change_never_runs(team: &Team) {
    let pull =
        team.open(|files| _ = files.write("admin.yaml", policy_on("admin", "sys/seal", "sudo")));
    team.plan(pull).exits(1);
    team.assert_comment(pull, "plan", "Ask for a narrower path.");
    team.approve(pull);
    team.review(pull, "second", Stance::Approve);
    team.plan(pull).exits(1);
    assert!(team.status(&team.head(pull)).starts_with("failure"));
    team.merge_and_apply(pull).exits(1).says("the rule `no-sudo` denies");

    team.sync();
    let plan = team.laptop.run(&["plan", "--format", "json"]).exits(1).json();
    let id = plan["id"].as_str().unwrap();
    team.command(pull, "second", &format!("/countersign approve {id}"));
    team.run_by_hand("second", id);
    team.laptop.run(&["apply", "--approve", id]).exits(1);
    team.laptop.run(&["apply", "--auto-approve"]).exits(1);
    assert!(!team.vault.has("sys/policies/acl/admin"));
}

#[test]
fn whoever_owns_a_secret_approves_access_to_it() {
    let team = Team::new(Flavor::Gitea, CONFIG);
    team.add_team("payments", &["second", "author"]);
    team.start_from(|files| searching("search/*", "read")(files.declare(ROLE)));
    a_teams_own_change_needs_only_its_owner(&team);
    let pull = a_change_that_reaches_payments_waits_for_payments(&team);
    the_history_says_who_granted_it(&team, pull);
    a_denied_change_never_runs(&team);
    assert_hidden(&[&team.laptop.var("COUNTERSIGN_TEAMS_TOKEN")], &team.transcript.borrow());
}
