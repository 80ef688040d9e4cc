//! Groups and the forge's teams in pull requests, and pull requests that change the rules.

use crate::support::forge::{Flavor, Stance, Team};
use crate::support::organisation::Organisation;
use crate::support::tofu::{NETWORK, workspace};
use crate::support::*;

fn config(members: &str, count: u32) -> String {
    format!(
        "approval:
  owners: owners
  groups: {{security: [{members}], owners: [third]}}
  rules:
    - {{name: policies, match: {{paths: ['sys/policies/**']}}, require: {{from: security, count: {count}}}}}
    - {{name: no-transit, match: {{field: type, equals: transit}}, deny: Use the shared one.}}
"
    )
}

fn adding(name: &str) -> impl FnOnce(&Project) {
    let (file, manifest) = (format!("{name}.yaml"), policy(name, "read"));
    move |files| _ = files.write(&file, manifest)
}

fn has(team: &Team, policy: &str) -> bool {
    team.vault.has(&format!("sys/policies/acl/{policy}"))
}

#[test]
fn only_active_members_of_a_team_count_and_the_request_says_who_is_still_needed() {
    for flavor in [Flavor::GitHub, Flavor::GitLab] {
        let team = Team::new(flavor, &config("'@acme/security'", 2));
        team.add_team("security", &["second", "third", "reader", "reviewer-bot"]);
        team.world().teams.get_mut("security").unwrap().insert("invited".into(), false);
        let pull = team.propose(adding("p"));
        for user in ["reviewer", "invited", "reader", "second"] {
            team.review(pull, user, Stance::Approve);
        }
        team.plan(pull).exits(0);
        team.assert_comment(
            pull,
            "plan",
            "**1 more from `security`** (`@acme/security`), besides `second`",
        );
        assert!(!team.status(&team.head(pull)).starts_with("success"));
        team.review(pull, "third", Stance::Approve);
        team.plan(pull).exits(0);
        assert_eq!(team.status(&team.head(pull)), "success: Approved by second, third");
        team.merge_and_apply(pull).exits(0);
        assert!(has(&team, "p"));
        assert_hidden(&[forge::world::TEAMS_TOKEN], &team.transcript.borrow());
    }
}

#[test]
fn a_team_that_cannot_be_read_holds_the_change_until_it_can() {
    for flavor in [Flavor::GitHub, Flavor::GitLab] {
        let team = Team::new(flavor, &config("'@acme/security'", 1));
        let pull = team.propose(adding("p"));
        team.approve(pull);
        team.merge_and_apply(pull).exits(3).says("COUNTERSIGN_TEAMS_TOKEN is not set");
        team.add_team("another", &["reviewer"]);
        team.apply().exits(3).says("the team `@acme/security` cannot be read");
        team.add_team("security", &["reviewer"]);
        team.run(team.push_job().set("COUNTERSIGN_TEAMS_TOKEN", forge::world::TOKEN)).exits(3);
        assert!(!has(&team, "p"));
        team.apply().exits(0);
        assert!(has(&team, "p"));
    }
}

#[test]
fn a_pull_request_that_loosens_a_rule_is_judged_by_the_old_rule_too() {
    let loosenings = [
        ("[second]", "[second, reviewer]"),
        ("'sys/policies/**'", "nothing"),
        ("    - {name: policies", "#"),
    ];
    for (from, to) in loosenings {
        let team = Team::new(Flavor::GitHub, &config("second", 1));
        team.start_from(adding("first"));
        let pull = team.propose(|files| adding("p")(files.edit("countersign.yaml", from, to)));
        team.approve(pull);
        team.review(pull, "third", Stance::Approve);
        team.merge_and_apply(pull).exits(3).says("1 from `security`");
        assert!(!has(&team, "p"));

        // The rule is still in force for later pull requests.
        let later = team.propose(adding("q"));
        team.approve(later);
        team.merge_and_apply(later).exits(3);
        assert!(!has(&team, "q"));
        team.command(later, "second", &format!("/countersign approve {}", team.held_id(later)))
            .exits(0);
        assert!(has(&team, "p") && has(&team, "q"));
    }
}

#[test]
fn the_owners_lift_a_denial_and_the_denied_change_runs_only_after_that() {
    let team = Team::new(Flavor::GitHub, &config("second", 1));
    team.start_from(adding("first"));
    let lift = |files: &Project| _ = files.edit("countersign.yaml", "    - {name: no-transit", "#");
    let both = team.open(|files| lift(files.write("transit.yaml", mount("transit", "transit"))));
    team.plan(both).exits(1).says("in force until the change to it has been applied");

    // The denied change is merged anyway. It does not stand in the way of the change to the rule.
    team.push_to_main(|files| _ = files.write("transit.yaml", mount("transit", "transit")));
    team.apply().exits(1);
    let pull = team.propose(lift);
    team.approve(pull);
    team.plan(pull).exits(0);
    assert!(team.status(&team.head(pull)).contains("1 from owners for approval"));
    team.review(pull, "third", Stance::Approve);
    team.merge_and_apply(pull);
    team.apply().exits(0);
    assert!(team.vault.has("sys/mounts/transit"));
}

#[test]
fn a_rule_of_one_environment_holds_only_there() {
    let rules = "approval: {rules: [{name: prod, match: {names: ['**']}, require: {from: ops}}]}";
    let all = Organisation::new(
        Flavor::GitHub,
        &format!(
            "approval: {{groups: {{ops: [second]}}}}\nenvironments: {{dev: {{}}, prod: {{after: dev, {rules}}}}}"
        ),
    );
    let pull = all.propose(adding("p"));
    all.comment(pull, "approval").says("1 from `ops`");
    all.approve(pull);
    all.merge(pull, "squash");
    assert_eq!((all.apply_all(), all.having("sys/policies/acl/p")), (vec![0, 3], vec!["dev"]));
    assert_eq!(
        all.command(pull, "second", &format!("/countersign approve {}", all.held_id(pull))),
        [0, 0]
    );
    assert_eq!(all.having("sys/policies/acl/p"), ["dev", "prod"]);
}

#[test]
fn jobs_that_each_plan_a_part_ask_for_the_same_groups() {
    let team = Team::new(
        Flavor::GitHub,
        "approval: {groups: {net: [second]}, rules: [{name: net, match: {workspaces: [net]}, require: {from: net}}]}",
    );
    let pull = team.open(|files| {
        _ = files
            .module("net", NETWORK)
            .declare(workspace("net", "vars: {cidr: a}") + &policy("p", "read"));
    });
    let run = |target| team.plan_job(pull).run(&["ci", "--target", target]).exits(0);
    _ = ["net", "vault"].map(run);
    team.assert_comment(pull, "approval", "1 from `net`");
    team.approve(pull);
    run("vault");
    assert!(team.status(&team.head(pull)).starts_with("pending"));
    team.review(pull, "second", Stance::Approve);
    run("vault");
    assert!(team.status(&team.head(pull)).starts_with("success"));
    team.merge(pull, "squash");
    _ = ["vault", "net"].map(|target| team.push_job().run(&["ci", "--target", target]).exits(0));
    assert_eq!(team.push_job().output("net", "cidr"), "a");
}
