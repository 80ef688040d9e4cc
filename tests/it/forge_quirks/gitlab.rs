//! Statuses that are jobs, merges without a commit of their own, and notes that move.

use crate::support::forge::gitlab::CHILD_PIPELINE;
use crate::support::forge::{Flavor, Stance, Team};
use crate::support::server::Response;
use crate::support::*;

/// A merge request that deletes a mount, planned.
fn gated() -> (Team, u64) {
    let team = Team::new(Flavor::GitLab, "");
    team.start_from(|files| _ = files.declare(mount("a", "kv")));
    let pull = team.propose(|files| _ = files.declare(""));
    (team, pull)
}

#[test]
fn no_status_is_pending_and_a_job_can_fail_until_the_request_is_approved() {
    let (team, pull) = gated();
    let status = || team.status(&team.head(pull));
    let check = || team.plan_job(pull).run(&["ci", "--allow-empty", "--require-approval"]);
    check().exits(3).says("Needs approval: no approving review");
    assert_eq!(status(), "none");
    team.approve(pull);
    check().exits(0);
    assert_eq!(status(), "success: Approved by reviewer");
    team.review(pull, "reviewer", Stance::Dismissed);
    check().exits(3);
    assert!(status().starts_with("skipped: Needs approval"));

    // The second time, GitLab answers "Cannot transition".
    for _ in 0..2 {
        team.run(team.plan_job(pull).set("COUNTERSIGN_PENDING_STATUS", "true")).exits(0);
        assert!(status().starts_with("pending"));
    }
}

#[test]
fn a_status_is_sent_again_after_a_conflict_and_other_refusals_are_errors() {
    let (team, pull) = gated();
    team.approve(pull);
    let mut conflicts = 2;
    team.intercept(move |request, answer| {
        if request.method == "POST" && request.path().contains("/statuses/") && conflicts > 0 {
            conflicts -= 1;
            return Response::json(
                409,
                json!({"message": "Another update to this commit status is in progress"}),
            );
        }
        answer()
    });
    let in_child = team.plan_job(pull);
    in_child
        .set("CI_PIPELINE_SOURCE", "parent_pipeline")
        .set("CI_PIPELINE_ID", &CHILD_PIPELINE.to_string());
    team.run(&in_child).exits(0);
    assert_eq!(team.status(&team.head(pull)), "success: Approved by reviewer");

    team.review(pull, "reviewer", Stance::Dismissed);
    team.intercept(|request, answer| match request.path().contains("/statuses/") {
        true => Response::json(400, json!({"message": "target_url is blocked"})),
        false => answer(),
    });
    team.run(team.plan_job(pull).set("COUNTERSIGN_PENDING_STATUS", "true"))
        .exits(1)
        .says("target_url is blocked");
}

#[test]
fn a_request_that_was_rebased_for_its_merge_keeps_its_approval() {
    let (team, pull) = gated();
    team.approve(pull);
    team.push_to_main(|files| _ = files.write("README", "x"));
    team.merge(pull, "rebase");
    team.world().pulls.get_mut(&pull).unwrap().was_rebased = true;
    team.apply().exits(0);
    assert!(!team.vault.has("sys/mounts/a"));
}

#[test]
fn a_reply_voids_neither_an_approval_nor_a_command() {
    let (team, pull) = gated();
    team.approve(pull);
    team.world().touch_notes(pull);
    team.merge_and_apply(pull).exits(0);

    team.start_from(|files| _ = files.declare(mount("b", "kv")));
    let pull = team.propose(|files| _ = files.declare(""));
    team.merge_and_apply(pull).exits(3);
    team.say(pull, "reviewer", &format!("/countersign approve {}", team.held_id(pull)));
    team.world().touch_notes(pull);
    team.apply().exits(0);
    assert!(!team.vault.has("sys/mounts/a") && !team.vault.has("sys/mounts/b"));
}

#[test]
fn asking_for_the_review_again_does_not_clear_a_request_for_changes() {
    let (team, pull) = gated();
    team.review(pull, "second", Stance::RequestChanges);
    team.world().pulls.get_mut(&pull).unwrap().was_asked_again = true;
    team.approve(pull);
    team.plan(pull).exits(0).says("second requested changes");
    team.review(pull, "second", Stance::Approve);
    team.merge_and_apply(pull).exits(0);
    assert!(!team.vault.has("sys/mounts/a"));
}

#[test]
fn doctor_reads_the_push_rules() {
    let team = Team::new(Flavor::GitLab, "");
    let doctor = |rules: Value| {
        team.world().settings.insert("/push_rule".into(), rules);
        team.push_job().run(&["doctor"])
    };
    doctor(Value::Null).exits(0).lacks("push rule");
    doctor(json!({"reject_unsigned_commits": true}))
        .exits(1)
        .says("`reject_unsigned_commits` refuses");
    doctor(
        json!({"reject_unsigned_commits": null, "member_check": true, "author_email_regex": ""}),
    )
    .exits(0)
    .says("`state.committer`")
    .lacks("author_email");
}
