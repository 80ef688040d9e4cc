//! `--only`: releasing a part of a plan.

use super::{APP, deny_by_hand, is_denied};
use crate::support::forge::{Flavor, Team};
use crate::support::*;

const CHAIN: &str = "---\nname: mount\npath: sys/mounts/kv\ndata: {type: kv}\n---\nname: secret\npath: kv/a\ndata: {a: b}\n";

#[test]
fn only_leaves_out_the_repair_that_shares_a_plan_id() {
    let team = Team::new(Flavor::GitHub, "approval: {vault: manual}");
    team.start_from(|laptop| _ = laptop.declare(policy("app", "read")));
    deny_by_hand(&team.vault);
    team.laptop.run(&["refresh", "--all", "--repair"]).exits(3);
    let pull = team.propose(|laptop| _ = laptop.write("chain.yaml", CHAIN));
    team.merge_and_apply(pull).exits(3);
    let approve = |user, only| {
        team.command(
            pull,
            user,
            &format!("/countersign approve {} --only {only}", team.held_id(pull)),
        )
    };
    for (user, only, why) in [
        ("reviewer", "secrt", "did you mean `secret`?"),
        ("reviewer", "secret", "`secret` depends on `mount`"),
        ("author", "mount", "is the author"),
    ] {
        approve(user, only).exits(3);
        team.assert_comment(pull, "reply", why);
    }
    assert!(!team.vault.has("sys/mounts/kv"));
    approve("reviewer", "mount secret").exits(3).says("2 applied, 1 held");
    assert!(is_denied(&team.vault) && team.vault.has("kv/a"));
    assert!(team.laptop.log()[0]["reason"].as_str().unwrap().ends_with("only mount, secret"));
    approve("reviewer", APP).exits(0);
    assert!(!is_denied(&team.vault));
}

#[test]
fn an_operator_releases_a_plan_in_parts_and_a_wrong_part_applies_nothing() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    project
        .write("countersign.yaml", "approval: {vault: manual}")
        .declare(policy("app", "read") + CHAIN);
    let only = |id: &str, names: &[&str]| {
        project.run(&[&["apply", "--allow-empty", "--approve", id, "--only"], names].concat())
    };
    let id = project.plan_id();
    project.run(&["apply", "--only", "mount"]).exits(1).says("--approve");
    only(&id, &["mount", "other"]).exits(1).says("no change to `other`");
    only(&id, &["secret"]).exits(1).says("`secret` depends on `mount`");
    assert_eq!(vault.writes(), [""; 0]);
    only(&id, &["mount"]).exits(3).says("1 applied, 2 held");
    only(&id, &["secret"]).exits(3).says("1 applied, 1 held");
    assert!(vault.has("kv/a") && !vault.has(APP));

    // A mount's deletion would take its contents along.
    let id = project.declare("").plan_id();
    only(&id, &["mount"]).exits(1).says("`mount` depends on `secret`");
    only(&id, &["vault"]).exits(0);
}
