//! What a job posts on GitHub: each kind of comment, the commit status, and the drift issue.

use super::recorder::Recorder;
use super::sample::*;
use crate::support::forge::Stance;
use crate::support::*;

#[test]
fn a_pull_request_is_planned_approved_and_applied() {
    let (recorder, team) = (Recorder::new("comments"), team(SERIAL));
    team.start_from(|files| _ = files.declare(BILLING.to_owned() + &mount("legacy", "kv")));
    let pull = team.open(|files| _ = widen_billing(files.declare(BILLING)));
    recorder.command("plan_job", &team.plan(pull));
    recorder.text("plan", &last_comment(&team, pull, "plan"));
    recorder.text("approval_request", &last_comment(&team, pull, "approval"));
    recorder.text("status_pending", &team.status(&team.head(pull)));

    team.review(pull, "second", Stance::RequestChanges);
    team.plan(pull).exits(0);
    recorder.text("status_changes_requested", &team.status(&team.head(pull)));

    team.review(pull, "second", Stance::Approve);
    team.push(pull, |files| _ = files.write("more.yaml", policy("more", "read")));
    team.plan(pull).exits(0);
    recorder.text("plan_after_a_push", &last_comment(&team, pull, "plan"));
    recorder.text("status_approved", &team.status(&team.head(pull)));

    recorder.command("apply_job", &team.merge_and_apply(pull));
    recorder.text("result_applied", &last_comment(&team, pull, "result"));
}

#[test]
fn a_held_change_is_posted_carried_over_and_released() {
    let (recorder, team) = (Recorder::new("comments"), team(SERIAL));
    team.start_from(|files| _ = files.declare(mount("a", "kv") + &mount("b", "kv")));
    let pull = team.propose(|files| _ = files.declare(mount("b", "kv") + BILLING));
    team.merge_and_apply(pull).exits(3);
    recorder.text("result_held", &last_comment(&team, pull, "result"));

    let command = format!("/countersign approve {}", team.held_id(pull));
    team.command(pull, "author", &command).exits(3);
    recorder.text("reply_to_the_author", &last_comment(&team, pull, "reply"));
    team.command(pull, "reviewer", &format!("/countersign approve {}", "0".repeat(32))).exits(3);
    recorder.text("reply_to_a_wrong_id", &last_comment(&team, pull, "reply"));

    let next = team.propose(|files| _ = files.declare(BILLING));
    recorder.text("plan_carried_over", &last_comment(&team, next, "plan"));
    recorder.text("approval_request_carried_over", &last_comment(&team, next, "approval"));

    team.command(pull, "reviewer", &command).exits(0);
    recorder.text("result_released", &last_comment(&team, pull, "result"));
}

#[test]
fn failures_are_posted() {
    let (recorder, team) = (Recorder::new("comments"), team(SERIAL));
    let pull = team.open(|files| _ = files.declare("path: a/b\nnamespce: x\ndata: {}\n"));
    team.plan(pull).exits(1);
    recorder.text("failure_to_plan", &last_comment(&team, pull, "plan"));
    recorder.text("status_failure", &team.status(&team.head(pull)));

    team.push(pull, |files| _ = files.declare(BILLING));
    team.plan(pull).exits(0);
    recorder.text("status_not_gated", &team.status(&team.head(pull)));
    team.merge(pull, "squash");
    team.run(team.push_job().set("VAULT_ADDR", "")).exits(1);
    recorder.text("failure_to_apply", &last_comment(&team, pull, "result"));

    refuse_writes(&team.vault, "roles/ci");
    team.apply().exits(1);
    recorder.text("result_failed", &last_comment(&team, pull, "result"));
}

#[test]
fn a_plan_of_workspaces_is_posted() {
    let (recorder, team) = (Recorder::new("comments"), team(SERIAL));
    let pull = team.propose(|files| {
        files.declare(
            server(files, "network", "approval: manual") + &server(files, "app", AFTER_NETWORK),
        );
    });
    recorder.text("plan_workspaces", &last_comment(&team, pull, "plan"));
    recorder.text("approval_request_workspaces", &last_comment(&team, pull, "approval"));
}

#[test]
fn the_drift_issue_is_opened_offers_a_repair_and_is_closed() {
    let (recorder, team) = (Recorder::new("comments"), team("approval: {vault: manual}"));
    let issue = || team.issues().pop().expect("a drift issue");
    team.start_from(|files| _ = files.declare(BILLING));
    team.vault.post("auth/token/roles/ci", json!({"token_period": "9h"}));
    // The state's clock cannot be wound, but a unit that gets its interval anew is due at once.
    let refresh_in_mode = |mode: &str| {
        let config = "state: {store: git}\napproval: {vault: manual}\n";
        team.laptop.write("countersign.yaml", config).refresh();
        let config = format!("{config}vault: {{refresh: {{interval: 1h, mode: {mode}}}}}");
        team.laptop.write("countersign.yaml", config).commit();
        team.laptop.git(&["push", "--quiet", "origin", "main"]);
        team.on_schedule()
    };
    refresh_in_mode("plan").exits(0);
    recorder.text("drift_issue", &issue().1);

    refresh_in_mode("apply").exits(3);
    let (number, body, _) = issue();
    recorder.text("drift_issue_held_repair", &body);

    let id = &body.split_once("/countersign approve ").expect("a held repair").1[..32];
    team.command_on_issue(number, "reviewer", &format!("/countersign approve {id}")).exits(0);
    recorder.text("drift_issue_closed", &issue().1);
}
