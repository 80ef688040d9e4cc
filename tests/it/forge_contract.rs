//! One suite for every forge: the fakes of GitHub and GitLab, and a real Gitea.

use crate::support::forge::{Flavor, Stance, Team};
use crate::support::*;

const TOKEN_AND_COPY: &str = "name: token\npath: auth/token/create\ndata: {}\n---\npath: secret/data/copy\ndependencies: [token]\ndata: {data: {token: <token:client_token>, literal: literal-canary}}\n";

fn from_pull_request_to_vault(team: &Team) {
    let pull = team.open(|files| _ = files.write("policy.yaml", policy("p", "read")));
    team.say(pull, "reader", "<!-- countersign:plan project=default -->\nA forgery.");
    team.plan(pull).exits(0);
    team.assert_comment(pull, "plan", "1 to create");

    // The target moves on. What it added is not this pull request's deletion.
    team.start_from(|files| _ = files.write("theirs.yaml", policy("theirs", "read")));
    team.push(pull, |files| _ = files.write("policy.yaml", "path: [broken"));
    team.plan(pull).exits(1);
    team.assert_comment(pull, "plan", "the plan failed");
    assert!(team.status(&team.head(pull)).starts_with("failure"));
    team.push(pull, |files| {
        _ = files.write("policy.yaml", policy("p", "list")).write("token.yaml", TOKEN_AND_COPY);
    });
    team.plan(pull).exits(0).lacks("delete").lacks("behind");
    team.assert_comment(pull, "plan", "3 to create");
    assert_eq!((team.comments(pull, "plan").len(), team.comments(pull, "approval").len()), (1, 0));
    assert_eq!(team.status(&team.head(pull)), "success: No approval is needed");
    assert!(!team.vault.has("sys/policies/acl/p"));

    team.merge(pull, "merge");
    team.apply().exits(0);
    assert!(team.vault.text("sys/policies/acl/p", "/policy").contains("list"));
    team.assert_comment(pull, "result", "3 applied");
    Project::cloned(&team.url, "main").assert_settled();

    let token = team.vault.text("secret/data/copy", "/data/token");
    let state = Project::cloned(&team.url, "countersign-state");
    state.git(&["fetch", "--quiet", "--unshallow", "origin", "countersign-state"]);
    let published = [
        team.comments(pull, "").concat(),
        team.transcript.borrow().clone(),
        every_object(&state.dir, "HEAD"),
    ]
    .concat();
    assert_hidden(
        &[
            &token,
            "literal-canary",
            &team.vault.token,
            &team.plan_key,
            &team.laptop.var("COUNTERSIGN_STATE_KEY"),
            forge::world::TOKEN,
        ],
        &published,
    );
}

fn an_approved_deletion_applies_however_it_is_merged(team: &Team) {
    let methods = ["merge", "squash", "rebase"];
    team.start_from(|files| {
        methods.map(|method| _ = files.write(&format!("{method}.yaml"), mount(method, "kv")))
    });
    for method in methods {
        let pull = team.propose(|files| _ = files.remove(&format!("{method}.yaml")));
        let waiting = if team.flavor == Flavor::GitLab {
            "none"
        } else {
            "pending: Needs approval: no approving review"
        };
        assert_eq!(team.status(&team.head(pull)), waiting);
        team.review(pull, "reviewer", Stance::RequestChanges);
        team.approve(pull);
        team.review(pull, "reviewer", Stance::Comment);
        team.plan(pull).exits(0);
        assert_eq!(team.status(&team.head(pull)), "success: Approved by reviewer");
        team.merge(pull, method);
        team.apply().exits(0);
        assert!(!team.vault.has(&format!("sys/mounts/{method}")));
        let entry = &team.laptop.log()[0];
        assert_eq!(
            [
                &entry["commit"],
                &entry["pull_requests"],
                &entry["approvers"],
                &entry["result"],
                &entry["override"]
            ],
            [
                &json!(team.sync()),
                &json!([pull]),
                &json!(["reviewer"]),
                &json!("applied"),
                &json!(false)
            ]
        );
    }
}

fn reviews_that_do_not_count_hold_and_one_step_releases(team: &Team) {
    team.start_from(|files| {
        _ = files.write("a.yaml", mount("a", "kv")).write("b.yaml", mount("b", "kv"));
    });
    let pull = team.propose(|files| _ = files.remove("a.yaml"));
    team.review(pull, "reader", Stance::Approve);
    team.approve(pull);
    team.review(pull, "reviewer", Stance::Dismissed);
    team.merge_and_apply(pull).exits(3).says("reader has no write access");
    let command = format!("/countersign approve {}", team.held_id(pull));
    for user in ["reader", "author"] {
        team.command(pull, user, &command).exits(3);
    }
    assert!(team.vault.has("sys/mounts/a"));
    team.command(pull, "reviewer", &command).exits(0);
    team.assert_comment(pull, "result", "approved by `reviewer`");
    assert!(!team.vault.has("sys/mounts/a"));

    let pull = team.propose(|files| _ = files.remove("b.yaml"));
    team.approve(pull);
    team.review(pull, "second", Stance::RequestChanges);
    team.merge_and_apply(pull).exits(3).says("second requested changes");
    team.run_by_hand("author", &team.held_id(pull)).exits(3).says("author is the author");
    assert!(team.vault.has("sys/mounts/b"));
    team.run_by_hand("second", &team.held_id(pull)).exits(0);
    assert!(!team.vault.has("sys/mounts/b"));
}

fn contract(flavor: Flavor) {
    let team = Team::new(flavor, "");
    from_pull_request_to_vault(&team);
    an_approved_deletion_applies_however_it_is_merged(&team);
    reviews_that_do_not_count_hold_and_one_step_releases(&team);
}

#[test]
fn on_github() {
    contract(Flavor::GitHub);
}

#[test]
fn on_gitlab() {
    contract(Flavor::GitLab);
}

#[test]
fn on_gitea() {
    contract(Flavor::Gitea);
}
