//! `pause` and `resume`, from the command line and from a comment.

use super::{APP, DENY, deny_by_hand, is_denied, sleep};
use crate::support::forge::{Flavor, Team};
use crate::support::organisation::{Organisation, TWO};
use crate::support::tofu::workspace;
use crate::support::*;

const REPAIRS: &str = "vault: {refresh: {interval: 1m, mode: apply}}";

#[test]
fn under_a_pause_a_hand_edit_survives_a_repair_an_edit_and_a_shared_plan_id() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    project.write("countersign.yaml", format!("{REPAIRS}\napproval: {{vault: manual}}"));
    project.declare(policy("app", "read") + &policy("other", "read")).approve().exits(0);
    deny_by_hand(&vault);
    project.run(&["refresh", "--all"]).exits(3);
    let shared = project
        .declare(policy("app", "read") + &policy("other", "list"))
        .run(&["apply", "--format", "json"])
        .exits(3)
        .json();
    assert_eq!(shared["held"].as_array().unwrap().len(), 2);

    project.run(&["pause", APP, "--reason", "incident 42"]).exits(0).says("paused by operator");
    assert_eq!(project.condition("vault", "Paused"), "True Paused");
    project
        .run(&["apply", "--approve", shared["release_id"].as_str().unwrap()])
        .exits(3)
        .says("updated sys/policies/acl/other")
        .says("incident 42");
    project.run(&["refresh", "--all", "--repair"]).exits(3).says("incident 42").lacks("--approve");
    project
        .declare(policy("app", "update") + &policy("other", "list"))
        .comment()
        .says("incident 42")
        .says("paused");
    assert_eq!(project.planned(APP)["paused"]["reason"], "incident 42");
    project.approve().exits(3).says("incident 42");
    assert_eq!(project.condition("vault", "Ready"), "False Paused");
    // Neither a new name nor a removal escapes the pause.
    project
        .change("path: sys/policies/acl/app", "name: new\npath: sys/policies/acl/app")
        .approve()
        .exits(3);
    project.declare(policy("other", "list")).approve().exits(3);
    assert!(is_denied(&vault));

    project.declare(policy("app", "update") + &policy("other", "list")).approve().exits(3);
    let resumed = project
        .run(&["resume"])
        .exits(0)
        .says("will be undone by the next apply")
        .says("main.yaml");
    assert!(is_denied(&vault) && resumed.stdout.contains(DENY));
    // The edit has kept its grant.
    project.apply().exits(0).says("it overwrote the hand edit of `policy`");
    assert_eq!(project.condition("vault", "Paused"), "False NotPaused");
}

#[test]
fn the_manifest_that_resume_prints_keeps_the_hand_edit_without_an_alarm() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    project.write("countersign.yaml", "edition: 2").declare(policy("app", "read")).apply().exits(0);
    project.run(&["pause", "--reason", "incident"]).exits(0);
    deny_by_hand(&vault);
    let resumed = project.run(&["resume"]).exits(0).stdout;
    let manifest =
        &resumed[resumed.find("\npath: ").unwrap()..resumed.find("The next apply").unwrap()];
    assert_eq!(project.declare(manifest).planned(APP)["alarms"], json!([]));
    project.apply().exits(0).lacks("overwrote");
    assert!(is_denied(&vault) && project.drifted().is_empty());
}

#[test]
fn a_pause_needs_a_known_name_and_a_reason_and_ends_by_itself() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    project
        .declare(policy("app", "read").replace("path: sys", "name: app\npath: sys"))
        .apply()
        .exits(0);
    for (args, why) in [
        (&["pause", "apq", "--reason", "x"][..], "did you mean `app`?"),
        (&["pause", "app"], "--reason"),
        (&["pause", "app", "--reason", " "], "a pause needs a reason"),
        (&["pause", "app", "--reason", "x", "--for", "soon"], "not a duration"),
        (&["resume", "app"], "nothing is paused"),
    ] {
        project.run(args).exits(1).says(why);
    }
    // A path stands for its resource, and manifests that do not load are no obstacle.
    project
        .write("broken.yaml", "path: [")
        .run(&["pause", APP, "--reason", "x", "--for", "3s"])
        .exits(0)
        .says("`app` is paused");
    project.remove("broken.yaml").change("read", "list").apply().exits(3);
    sleep(4.0);
    project.apply().exits(0).says("updated app");
}

#[test]
fn a_paused_workspace_waits_with_what_depends_on_it_and_nothing_else() {
    let project = Project::new();
    for name in ["net", "app", "free"] {
        project.module(name, project.file_module(name));
    }
    let all = |content: &str| {
        let vars = format!("vars: {{content: {content}}}");
        workspace("net", &vars)
            + &workspace("app", &format!("{vars}, dependsOn: [{{name: net}}]"))
            + &workspace("free", &vars)
    };
    project.declare(all("one")).apply().exits(0);
    project.run(&["pause", "net", "--reason", "migration"]).exits(0);
    std::fs::write(format!("{}/net", project.cloud()), "by hand").unwrap();
    project.declare(all("two")).apply().exits(3).says("migration").says("waits for `net`");
    assert_eq!(
        ["net", "app", "free"].map(|name| project.in_cloud(name).unwrap()),
        ["by hand", "one", "two"]
    );
    project
        .run(&["resume", "net"])
        .exits(0)
        .says("changed by hand net")
        .says("create local_file.it");
    project.apply().exits(0).says("it overwrote the hand edit of `local_file.it`");
}

fn pauses_by_comment(flavor: Flavor) {
    let team = Team::new(flavor, &format!("{REPAIRS}\napproval: {{approvers: [reviewer]}}"));
    let first = team.propose(|laptop| _ = laptop.declare(policy("app", "read")));
    team.merge_and_apply(first).exits(0);
    let pause = format!("/countersign pause {APP} --reason it's incident 42");
    for (user, command, why) in [
        ("second", &*pause, "is not among `approvers`"),
        ("reviewer", "/countersign pause nothing --reason x", "no resource or Workspace `nothing`"),
        ("reviewer", "/countersign pause", "needs a reason"),
        ("reviewer", "/countersign puase --reason x", "did you mean `pause`?"),
        ("reviewer", "/countersign resume --reason over vault", "put the names before"),
    ] {
        team.command(first, user, command).exits(i32::from(flavor != Flavor::GitLab));
        team.assert_comment(first, "reply", why);
    }
    team.command(first, "reviewer", &pause).exits(0);
    team.assert_comment(first, "reply", "paused `sys/policies/acl/app`");
    assert_eq!(team.laptop.log()[0]["actor"], "reviewer");

    deny_by_hand(&team.vault);
    team.laptop.run(&["refresh", "--all"]).exits(3);
    let edit =
        team.propose(|laptop| _ = laptop.declare(policy("app", "list") + &policy("other", "read")));
    team.assert_comment(edit, "plan", "it's incident 42");
    team.merge_and_apply(edit).exits(3);
    team.assert_comment(edit, "result", "it's incident 42");
    team.on_schedule().exits(3);
    assert!(team.open_issue("drift").unwrap().1.contains("it's incident 42"));
    assert!(is_denied(&team.vault) && team.vault.has("sys/policies/acl/other"));

    team.command(first, "reviewer", "/countersign resume").exits(3);
    team.assert_comment(first, "reply", DENY);
    assert!(is_denied(&team.vault), "the run that shows what will be undone does not undo it");
    team.apply().exits(0);
    team.assert_comment(edit, "result", "that was overwritten");
    assert!(!is_denied(&team.vault));
    assert_eq!(team.comments(first, "reply").len(), 7, "no command counts twice");

    // One job reads both comments, some time after they were written.
    team.say(edit, "reviewer", &pause);
    team.say(edit, "reviewer", "/countersign resume");
    sleep(1.0);
    team.apply().exits(0);
    team.assert_comment(edit, "reply", "resumed");
}

#[test]
fn comments_pause_and_resume_on_github() {
    pauses_by_comment(Flavor::GitHub);
}

#[test]
fn comments_pause_and_resume_on_gitlab() {
    pauses_by_comment(Flavor::GitLab);
}

#[test]
fn comments_pause_and_resume_on_gitea() {
    pauses_by_comment(Flavor::Gitea);
}

#[test]
fn one_comment_pauses_every_environment_and_a_pause_keeps_no_later_one_waiting() {
    let all = Organisation::new(Flavor::GitHub, TWO);
    let pull = all.propose(|laptop| _ = laptop.declare(policy("app", "read")));
    all.merge(pull, "squash");
    assert_eq!(all.apply_all(), [0, 0]);
    all.laptop.run(&["pause", "--reason", "x"]).exits(1).says("--env");
    assert_eq!(all.command(pull, "reviewer", "/countersign pause --reason x --env test"), [1, 1]);
    assert_eq!(
        all.command(pull, "reviewer", &format!("/countersign pause {APP} --reason x")),
        [0, 0]
    );
    assert_eq!(
        all.command(pull, "reviewer", &format!("/countersign resume {APP} --env prod")),
        [0, 0]
    );
    deny_by_hand(all.vault("dev"));
    all.push_to_main(|laptop| _ = laptop.declare(policy("app", "list")));
    assert_eq!(all.apply_all(), [3, 0]);
    assert!(is_denied(all.vault("dev")) && all.vault("prod").text(APP, "/policy").contains("list"));
}

#[test]
fn a_mount_does_not_move_while_something_in_it_is_paused() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    let at = |path: &str| {
        format!(
            "name: kv\npath: sys/mounts/{path}\ndata: {{type: kv}}\n---\nname: x\npath: {path}/x\ndata: {{a: b}}\n"
        )
    };
    project.declare(at("old")).apply().exits(0);
    project.run(&["pause", "x", "--reason", "incident"]).exits(0);
    project.declare(at("new")).approve().exits(3).says("incident");
    assert_eq!(vault.text("old/x", "/a"), "b");
    project.run(&["resume"]).exits(0);
    project.apply().exits(0);
    assert_eq!(vault.text("new/x", "/a"), "b");
}

#[test]
fn resume_says_what_will_undo_a_hand_edit_first() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    project.declare(policy("app", "read")).apply().exits(0);
    deny_by_hand(&vault);
    let adopted = format!("path: {APP}\ndata: {{policy: '{}'}}", DENY);
    for (manifests, fate) in [
        (policy("app", "read"), "next_change"),
        (policy("app", "list"), "next_apply"),
        (policy("other", "list"), "next_apply"),
        (adopted, "nothing"),
    ] {
        project.run(&["pause", APP, "--reason", "incident"]).exits(0);
        let resumed =
            project.declare(manifests).run(&["resume", "--format", "json"]).exits(0).json();
        assert_eq!(resumed["drift"][0]["undone_by"], fate);
    }
    project.run(&["pause", APP, "--reason", "one"]).exits(0);
    project.run(&["pause", "--reason", "all"]).exits(0);
    project
        .run(&["resume", APP])
        .exits(0)
        .says("Still in force")
        .lacks("Nothing was changed by hand");
}
