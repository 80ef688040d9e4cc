//! Which approvals apply and which hold, each checked against what is really in Vault or the cloud.

use crate::support::forge::{Flavor, Stance, Team};
use crate::support::server::Response;
use crate::support::tofu::{NETWORK, workspace};
use crate::support::*;

/// Each of the mounts is declared in a file of its own name.
fn team_with(config: &str, mounts: &[&str]) -> Team {
    let team = Team::new(Flavor::GitHub, config);
    team.start_from(|files| {
        for name in mounts.iter() {
            files.write(&format!("{name}.yaml"), mount(name, "kv"));
        }
    });
    team
}

fn deleting(name: &str) -> impl FnOnce(&Project) {
    let file = format!("{name}.yaml");
    move |files| _ = files.remove(&file)
}

fn mounted(team: &Team, name: &str) -> bool {
    team.vault.has(&format!("sys/mounts/{name}"))
}

fn approval(id: &str) -> String {
    format!("/countersign approve {id}")
}

#[test]
fn an_approval_survives_an_unrelated_merge_a_rebase_and_an_ungated_push() {
    let team = team_with("", &["a"]);
    let pull = team.propose(deleting("a"));
    let request = team.comments(pull, "approval");
    team.approve(pull);
    team.merge_and_apply(
        team.propose(|files| _ = files.write("other.yaml", policy("other", "read"))),
    )
    .exits(0);
    team.rebase(pull);
    team.plan(pull).exits(0);
    team.push(pull, |files| _ = files.write("more.yaml", policy("more", "read")));
    team.plan(pull).exits(0);
    team.assert_comment(pull, "plan", "- new: `sys/policies/acl/more`");
    assert_eq!(team.comments(pull, "approval"), request);
    team.merge_and_apply(pull).exits(0);
    assert!(!mounted(&team, "a"));
}

#[test]
fn a_skipped_run_is_made_up_for_even_while_githubs_index_lags() {
    let team = team_with("", &["a", "b"]);
    team.world().is_behind = true;
    let pulls = ["a", "b"].map(|name| team.propose(deleting(name)));
    for pull in pulls {
        team.approve(pull);
        team.merge(pull, "rebase");
    }
    team.apply().exits(0);
    assert!(!mounted(&team, "a") && !mounted(&team, "b"));
    for pull in pulls.iter() {
        team.assert_comment(*pull, "result", "2 applied");
    }
}

#[test]
fn an_approval_survives_a_partial_failure_and_is_spent_by_success() {
    let team = team_with("vault: {concurrency: 1}", &["a", "b"]);
    let pull = team.propose(|files| _ = files.remove("a.yaml").remove("b.yaml"));
    team.approve(pull);
    team.vault.proxy.intercept(|request, pass| {
        if request.path().ends_with("mounts/b") {
            Response::json(403, json!({"errors": []}))
        } else {
            pass()
        }
    });
    team.merge_and_apply(pull).exits(1);
    team.vault.proxy.pass_all();
    team.apply().exits(0);
    assert!(!mounted(&team, "a") && !mounted(&team, "b"));
    assert_eq!(team.laptop.log()[0]["pull_requests"], json!([pull]));

    // The very same deletion again, pushed directly.
    team.start_from(|files| _ = files.write("a.yaml", mount("a", "kv")));
    team.push_to_main(deleting("a"));
    team.apply().exits(3).says("pushed directly");
    assert!(mounted(&team, "a"));
}

#[test]
fn reviews_that_do_not_count_hold_with_their_reason() {
    type Reviews = &'static [(&'static str, Stance)];
    const BOTH: [(&str, Stance); 2] = [("reviewer", Stance::Approve), ("second", Stance::Approve)];
    let cases: [(Reviews, &str); 7] = [
        (&[], "0 of 2 required approvals"),
        (&[("reviewer", Stance::Approve)], "1 of 2 required approvals"),
        (&[BOTH[0], ("author", Stance::Approve)], "author is the author"),
        (&[BOTH[0], ("reader", Stance::Approve)], "reader has no write access"),
        (&[BOTH[0], ("outsider", Stance::Approve)], "outsider is not among `approvers`"),
        (&[BOTH[0], BOTH[1], ("second", Stance::Dismissed)], "the review by second was dismissed"),
        (&[BOTH[0], BOTH[1], ("outsider", Stance::RequestChanges)], "outsider requested changes"),
    ];
    let team =
        team_with("approval: {required: 2, approvers: [author, reader, Reviewer, second]}", &["a"]);
    for (reviews, reason) in cases {
        let pull = team.propose(deleting("a"));
        for (user, stance) in reviews.iter() {
            team.review(pull, user, *stance);
        }
        team.merge_and_apply(pull).exits(3).says(reason);
        assert!(mounted(&team, "a"), "{reason}");
        team.start_from(|files| _ = files.write("a.yaml", mount("a", "kv")));
    }
}

#[test]
fn commands_count_once_for_each_person_towards_the_required_number() {
    let team =
        team_with("approval: {required: 2, approvers: [author, reader, Reviewer, second]}", &["a"]);
    let pull = team.propose(deleting("a"));
    team.merge_and_apply(pull).exits(3);
    let command = approval(&team.held_id(pull));
    team.command(pull, "reviewer", &command).exits(3).says("1 of 2");
    team.command(pull, "reviewer", &command).exits(3).says("1 of 2");
    team.command(pull, "second", &command).exits(0);
    assert!(!mounted(&team, "a"));
}

#[test]
fn an_approval_older_than_the_plan_holds() {
    let team = team_with("", &["a", "b"]);
    let pull = team.propose(deleting("a"));
    team.approve(pull);
    team.push(pull, deleting("b"));
    team.plan(pull).exits(0);
    assert!(team.status(&team.head(pull)).starts_with("pending"));
    team.merge_and_apply(pull).exits(3).says("the approval by reviewer is older than the plan");
    assert!(mounted(&team, "a") && mounted(&team, "b"));
}

#[test]
fn a_push_that_was_never_planned_is_not_what_was_approved() {
    let team = team_with("approval: {vault: manual}", &["a"]);
    let pull = team.propose(|files| _ = files.declare(policy("p", "read")));
    team.approve(pull);
    team.push(pull, |files| _ = files.change("read", "sudo"));
    team.merge_and_apply(pull)
        .exits(3)
        .says("PlanChangedSinceApproval: it differs from what was approved in policy");
    assert!(!team.vault.has("sys/policies/acl/p"));
}

#[test]
fn a_request_that_someone_else_posted_does_not_count() {
    let team = team_with("", &["a"]);
    let genuine = team.comments(team.propose(deleting("a")), "approval").remove(0);
    let pull = team.open(deleting("a"));
    team.say(pull, "author", &genuine);
    team.approve(pull);
    team.merge_and_apply(pull).exits(3).says("has no approval request");
    assert!(mounted(&team, "a"));
}

#[test]
fn a_gate_loosened_without_approval_still_holds() {
    let team = team_with("", &["a", "b"]);
    let first = team.propose(|files| {
        _ = files
            .write("countersign.yaml", "state: {store: git}\napproval: {vault: auto}")
            .remove("a.yaml");
    });
    team.merge_and_apply(first).exits(3);
    let second = team.propose(deleting("b"));
    team.assert_comment(second, "approval", "Carried over from earlier merges");
    team.merge_and_apply(second).exits(3);
    assert!(mounted(&team, "a") && mounted(&team, "b"));

    // What is held does not block an urgent fix.
    let fix = team.propose(|files| _ = files.declare(policy("fix", "read")));
    assert_eq!(team.status(&team.head(fix)), "success: No approval is needed");
    team.merge_and_apply(fix).exits(3);
    assert!(team.vault.has("sys/policies/acl/fix"));
}

#[test]
fn nobody_approves_their_own_change_through_another_pull_request() {
    for run_is_skipped in [false, true] {
        let team = team_with("", &["a"]);
        team.merge(team.propose(deleting("a")), "squash");
        if !run_is_skipped {
            team.apply().exits(3);
        }
        let other = team.open_as("second", |files| _ = files.declare(policy("p", "read")));
        team.plan(other).exits(0);
        team.review(other, "author", Stance::Approve);
        team.merge_and_apply(other).exits(3);
        assert!(mounted(&team, "a"));
    }
}

#[test]
fn a_forge_that_cannot_be_reached_holds_and_the_next_run_reads_it() {
    let team = team_with("", &["a", "b"]);
    for (name, is_approved) in [("a", true), ("b", false)] {
        let pull = team.propose(|files| {
            _ = files.remove(&format!("{name}.yaml")).declare(policy(name, "read"));
        });
        if is_approved {
            team.approve(pull);
        }
        team.intercept(|_, _| Response::bytes(503, "").with("retry-after", 0));
        team.merge_and_apply(pull).exits(3).says("approvals could not be read");
        assert!(mounted(&team, name) && team.vault.has(&format!("sys/policies/acl/{name}")));
        team.pass_all();
        team.apply().exits(if is_approved { 0 } else { 3 });
        assert_eq!(mounted(&team, name), !is_approved);
    }
    team.command(2, "author", &approval(&team.held_id(2))).exits(3).says("author is the author");
}

#[test]
fn a_command_that_does_not_count_gets_a_reply_and_applies_nothing() {
    let team = team_with("", &["a"]);
    let pull = team.propose(deleting("a"));
    let id = team.laptop.plan_id();
    team.command(pull, "second", &approval(&id)).exits(1);
    team.assert_comment(pull, "reply", "only after the merge");
    team.merge_and_apply(pull).exits(3);
    assert_eq!(team.held_id(pull), id);

    let cases = [
        ("reviewer", approval(&id[1..]), "mistyped"),
        ("reviewer", format!("> {}", approval(&id)), "outside any quote"),
        ("reviewer", format!("```\n{}\n```", approval(&id)), "code block"),
        ("reader", approval(&id), "reader has no write access"),
        ("author", approval(&id), "author is the author"),
    ];
    for (user, body, reason) in cases {
        team.command(pull, user, &body).exits(3);
        team.assert_comment(pull, "reply", reason);
    }
    let edited = team.say(pull, "reviewer", "Looks fine");
    team.world().edit_note(edited, "reviewer", &approval(&id));
    team.on_schedule().exits(3);
    assert!(mounted(&team, "a"));

    // A command whose own run was skipped counts in the next.
    team.say(pull, "reviewer", &approval(&id));
    team.on_schedule().exits(0);
    assert!(!mounted(&team, "a"));
}

#[test]
fn a_rejected_plan_is_released_only_by_a_command() {
    let team = team_with("", &["a", "b"]);
    let pull = team.propose(deleting("a"));
    team.merge_and_apply(pull).exits(3);
    let id = team.held_id(pull);
    team.command(pull, "second", &format!("/countersign reject {id}"))
        .exits(3)
        .says("Rejected: second rejected it");
    assert_eq!(team.laptop.status("vault")["lastApply"]["result"], "Rejected");

    assert_eq!(team.laptop.log()[0]["reason"], format!("second rejected plan {id}"));

    // Neither a review of a later pull request nor the id of a later held plan releases it.
    let reviewed = team.propose(|files| _ = files.declare(policy("p", "read")));
    team.approve(reviewed);
    team.merge_and_apply(reviewed).exits(3);
    let later = team.propose(deleting("b"));
    team.merge_and_apply(later).exits(3);
    team.command(later, "reviewer", &approval(&team.held_id(later))).exits(3);
    assert!(mounted(&team, "a") && !mounted(&team, "b"));
    team.command(pull, "reviewer", &approval(&id)).exits(0);
    assert!(!mounted(&team, "a"));
}

#[test]
fn a_merge_queue_gets_the_status_on_its_own_commit() {
    let team = team_with("", &["a"]);
    let pull = team.propose(deleting("a"));
    let comments = team.comments(pull, "");
    let in_queue = || {
        let job = team.plan_job(pull);
        let commit = job.var("GITHUB_SHA");
        let group = json!({"head_sha": commit, "head_ref": format!("refs/heads/gh-readonly-queue/main/pr-{pull}-{commit}"), "base_ref": "refs/heads/main"});
        job.set("GITHUB_EVENT_NAME", "merge_group")
            .write("../event.json", json!({"merge_group": group}).to_string());
        team.run(&job).exits(0);
        team.status(&commit)
    };
    assert!(in_queue().starts_with("failure: Needs approval"));
    team.approve(pull);
    assert_eq!(in_queue(), "success: Approved by reviewer");
    assert_eq!(team.comments(pull, ""), comments);
}

#[test]
fn infrastructure_that_moved_since_the_approval_holds_and_is_named() {
    let team = Team::new(Flavor::GitHub, "");
    let laptop = &team.laptop;
    team.start_from(|files| {
        _ = files
            .module("app", files.file_module("app"))
            .declare(workspace("app", "approval: manual, vars: {content: one}"));
    });
    let pull = team.propose(|files| _ = files.change("one", "two"));
    team.approve(pull);
    team.merge_and_apply(pull).exits(0);
    assert_eq!(laptop.in_cloud("app").as_deref(), Some("two"));

    let pull = team.propose(|files| _ = files.change("two", "three"));
    team.approve(pull);
    std::fs::remove_dir_all(laptop.cloud()).unwrap();
    team.merge_and_apply(pull)
        .exits(3)
        .says("PlanChangedSinceApproval: it differs from what was approved in local_file.it");
    assert_eq!(
        (laptop.in_cloud("app"), laptop.condition("app", "AwaitingApproval")),
        (None, "True PlanChangedSinceApproval".into())
    );
    team.command(pull, "reviewer", &approval(&team.held_id(pull))).exits(0);
    assert_eq!(laptop.in_cloud("app").as_deref(), Some("three"));
}

#[test]
fn a_provisional_child_is_never_approved_and_is_posted_once_it_is_real() {
    let team = Team::new(Flavor::GitHub, "");
    let child = workspace(
        "app",
        "approval: manual, varsFrom: [{workspaceOutputRef: {name: network, output: subnet_id}, varName: content, default: mock}]",
    );
    let pull = team.propose(|files| {
        _ = files
            .module("network", NETWORK)
            .module("app", files.file_module("app"))
            .declare(workspace("network", "approval: manual, vars: {cidr: a}") + &child);
    });
    assert!(!team.comments(pull, "approval")[0].contains("`app`"));
    team.merge_and_apply(pull).exits(3);
    let parents_id = team.held_id(pull);
    team.command(pull, "reviewer", &approval(&parents_id))
        .exits(3)
        .says("created network")
        .says("held: create app");
    assert_eq!(team.laptop.in_cloud("app"), None);

    let id = team.held_id(pull);
    team.command(pull, "reviewer", &approval(&parents_id))
        .exits(3)
        .says("no held plan has that id");
    team.command(pull, "author", &approval(&id)).exits(3).says("author is the author");
    team.command(pull, "reviewer", &approval(&id)).exits(0);
    assert_eq!(json!(team.laptop.in_cloud("app")), team.laptop.output("network", "subnet_id"));
}

#[test]
fn a_workspaces_approval_survives_a_failed_plan_and_a_failed_apply() {
    let team = Team::new(Flavor::GitHub, "");
    let laptop = &team.laptop;
    let second = format!(
        "resource \"terraform_data\" \"second\" {{\n  input = local_file.it.id\n  provisioner \"local-exec\" {{ command = \"test -e {}/ready\" }}\n}}\n",
        laptop.cloud()
    );
    let pull = team.propose(|files| {
        _ = files
            .module("app", files.file_module("app") + &second)
            .declare(workspace("app", "approval: manual"));
    });
    team.approve(pull);
    team.merge(pull, "squash");
    team.run(team.push_job().forbid_tofu()).exits(1);
    team.apply().exits(1).says("local-exec provisioner error");
    std::fs::write(format!("{}/ready", laptop.cloud()), "").unwrap();
    team.apply().exits(0);
    assert_eq!(laptop.condition("app", "Ready"), "True Succeeded");
}
