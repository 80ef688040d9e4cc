//! A pull request has one plan comment, one approval request and one result comment.

use crate::support::forge::{Flavor, Stance};
use crate::support::organisation::{Organisation, THREE, TWO};
use crate::support::*;

const P: &str = "sys/policies/acl/p";

fn one_review_carries_a_change_to_prod(flavor: Flavor) {
    let all = Organisation::new(flavor, &format!("approval: {{vault: manual}}\n{THREE}"));
    let pull = all.propose(|files| _ = files.declare(policy("p", "read")));
    let plan = all.comment(pull, "plan").says("in all environments").lacks("Differences");
    assert_eq!(plan.stdout.matches("```diff").count(), 1);
    all.comment(pull, "approval").says(P);
    all.approve(pull);
    all.plan(pull).exits(0);
    assert_eq!(all.status(&all.head(pull)), "success: Approved by reviewer");
    all.merge(pull, "squash");

    all.vault("staging").proxy.intercept(|request, pass| match request.method.as_str() {
        "GET" => pass(),
        _ => server::Response::json(400, json!({"errors": ["not today"]})),
    });
    assert_eq!(all.apply_all(), [0, 1, 3]);
    assert_eq!(all.having(P), ["dev"]);
    all.comment(pull, "result")
        .says("failed in `staging`")
        .says("not today")
        .says("`prod` waits for `staging`");

    all.vault("staging").proxy.pass_all();
    assert_eq!(all.apply_all(), [0, 0, 0]);
    assert_eq!(all.having(P), ["dev", "staging", "prod"]);
    let result = all.comment(pull, "result").lacks("not today").lacks("waits");
    for name in &all.names {
        let row =
            result.stdout.lines().find(|line| line.contains(&all.vault(name).proxy.url)).unwrap();
        assert!(
            row.contains(name) && row.contains("1 applied") && row.contains("reviewer"),
            "{}",
            result.stdout
        );
    }
    assert_eq!(all.comments(pull, "").len(), 3);
}

#[test]
fn one_review_carries_a_change_to_prod_on_github() {
    one_review_carries_a_change_to_prod(Flavor::GitHub);
}

#[test]
fn one_review_carries_a_change_to_prod_on_gitlab() {
    one_review_carries_a_change_to_prod(Flavor::GitLab);
}

#[test]
fn one_review_carries_a_change_to_prod_on_gitea() {
    one_review_carries_a_change_to_prod(Flavor::Gitea);
}

#[test]
fn what_differs_in_prod_stands_out() {
    let project = Project::new();
    project.write(
        "countersign.yaml",
        format!(
            "variables: {{ttl: 1h}}\n{}",
            THREE.replace("after: staging", "after: staging, variables: {ttl: 9h}")
        ),
    );
    project.declare(
        "path: auth/token/roles/r\ndata: {allowed_policies: [a], token_period: '<var:ttl>'}\n"
            .to_owned()
            + &policy_on("p", "<var:environment>/*", "read")
            + &policy("debug", "list")
            + "environments: [dev]",
    );
    let comment = project
        .comment()
        .says("**`prod` differs** from `dev`, `staging` in `token_period`: `auth/token/roles/r`")
        .says("<b>different in prod</b>")
        .says("**Only in** `dev`: `sys/policies/acl/debug`")
        .says("Each environment has its own name in place of `dev`");
    assert_eq!(comment.stdout.matches("```diff").count(), 4);
}

#[test]
fn a_review_covers_what_each_environment_was_shown_and_meets_each_ones_own_settings() {
    let config = "variables: {right: read}\napproval: {vault: manual}\nenvironments: {dev: {}, prod: {after: dev, approval: {required: 2}}}";
    let all = Organisation::new(Flavor::GitHub, config);
    let pull = all.propose(|files| _ = files.declare(policy("p", "<var:right>")));
    all.approve(pull);
    all.plan(pull).exits(0);
    assert!(
        all.status(&all.head(pull)).starts_with("pending")
            && all.status(&all.head(pull)).contains("(in prod)")
    );
    all.review(pull, "second", Stance::Approve);
    all.merge(pull, "merge");
    // After the review, someone changes what prod alone would get.
    all.push_to_main(|files| {
        _ = files.edit("countersign.yaml", "after: dev", "after: dev, variables: {right: list}");
    });
    assert_eq!(all.apply_all(), [0, 3]);
    assert_eq!(all.having(P), ["dev"]);

    // A push that alters only prod's change voids the review.
    all.approve_in("prod").exits(0);
    let pull = all.propose(|files| _ = files.write("q.yaml", policy("q", "<var:right>")));
    all.approve(pull);
    all.review(pull, "second", Stance::Approve);
    all.push(pull, |files| _ = files.edit("countersign.yaml", "right: list", "right: delete"));
    all.plan(pull).exits(0);
    all.merge(pull, "merge");
    assert_eq!(all.apply_all(), [3, 3]);
    assert_eq!(all.having("sys/policies/acl/q"), [""; 0]);
}

#[test]
fn an_environment_that_was_stopped_keeps_the_review_for_the_commit_that_mends_the_first() {
    let all = Organisation::new(Flavor::GitHub, &format!("edition: 2\n{TWO}"));
    all.start_from(|files| _ = files.declare(mount("old", "kv") + &policy("p", "read")));
    let first = all.propose(|files| {
        _ = files
            .declare(policy("p", "read"))
            .write("broken.yaml", "path: nowhere/a\nenvironments: [dev]\ndata: {}");
    });
    all.approve(first);
    all.merge(first, "squash");
    assert_eq!(all.apply_all(), [1, 3]);
    assert!(all.vault("prod").has("sys/mounts/old"));
    let second = all.propose(|files| _ = files.remove("broken.yaml"));
    all.merge(second, "squash");
    assert_eq!(all.apply_all(), [0, 0]);
    assert_eq!(all.having("sys/mounts/old"), [""; 0]);
    all.comment(first, "result")
        .says(&all.vault("prod").proxy.url)
        .lacks("waits")
        .lacks("failed")
        .says("| deleted | `sys/mounts/old` | `dev`, `prod` |");

    // Nothing of this merge is ever applied.
    let third = all.propose(|files| {
        _ = files.write("broken.yaml", "path: nowhere/a\nenvironments: [dev]\ndata: {}");
    });
    all.merge(third, "squash");
    assert_eq!(all.apply_all(), [1, 3]);
    all.merge(all.propose(|files| _ = files.remove("broken.yaml")), "squash");
    assert_eq!(all.apply_all(), [0, 0]);
    all.comment(third, "result").lacks("waits").says("a later commit");
}

fn a_command_promotes(flavor: Flavor) {
    let all =
        Organisation::new(flavor, "environments: {dev: {}, prod: {after: dev, promotion: manual}}");
    all.start_from(|files| _ = files.declare(mount("old", "kv")));
    let pull = all.propose(|files| _ = files.declare(policy("p", "read")));
    all.comment(pull, "plan").says("`prod` also waits until a reviewer comments");
    all.approve(pull);
    all.merge(pull, "squash");
    assert_eq!(all.apply_all(), [0, 3]);
    assert_eq!((all.having(P), all.having("sys/mounts/old")), (vec!["dev"], vec!["prod"]));
    all.comment(pull, "result").says("Held in `prod`").says("waits for promotion");

    let command = format!("/countersign approve {}", all.held_id(pull));
    for user in ["author", "reader"] {
        assert_eq!(all.command(pull, user, &command), [0, 3]);
    }
    assert_eq!(all.having(P), ["dev"]);
    let replies = all.comments(pull, "reply").len();
    assert_eq!(all.command(pull, "reviewer", &command), [0, 0]);
    assert_eq!((all.having(P), all.having("sys/mounts/old")), (vec!["dev", "prod"], vec![]));
    all.comment(pull, "result").lacks("Held in");
    assert_eq!(
        (replies, all.comments(pull, "reply").len()),
        if flavor == Flavor::GitLab { (0, 0) } else { (2, 2) }
    );
}

#[test]
fn a_command_promotes_on_github() {
    a_command_promotes(Flavor::GitHub);
}

#[test]
fn a_command_promotes_on_gitlab() {
    a_command_promotes(Flavor::GitLab);
}

#[test]
fn a_command_promotes_on_gitea() {
    a_command_promotes(Flavor::Gitea);
}

#[test]
fn a_command_that_releases_dev_lets_prod_follow_and_releases_nothing_there() {
    let all = Organisation::new(
        Flavor::GitHub,
        "environments: {dev: {approval: {vault: manual}}, staging: {after: dev}, prod: {after: staging, approval: {vault: manual}}}",
    );
    let pull = all.propose(|files| _ = files.declare(policy("p", "read")));
    all.merge(pull, "squash");
    assert_eq!(all.apply_all(), [3, 3, 3]);
    assert_eq!(
        all.command(pull, "reviewer", &format!("/countersign approve {}", all.held_id(pull))),
        [0, 0, 3]
    );
    assert_eq!(all.having(P), ["dev", "staging"]);
    assert_eq!(all.comments(pull, "reply"), [""; 0]);

    all.command(pull, "reviewer", &format!("/countersign approve {}", "0".repeat(32)));
    all.comment(pull, "reply");
    assert_eq!(
        all.command(pull, "reviewer", &format!("/countersign approve {}", all.held_id(pull))),
        [0, 0, 0]
    );
}

#[test]
fn a_review_and_a_command_add_up_to_a_promotion() {
    let config = "environments: {dev: {}, prod: {after: dev, promotion: manual, approval: {vault: manual, required: 2}}}";
    let all = Organisation::new(Flavor::GitHub, config);
    let pull = all.propose(|files| _ = files.declare(policy("p", "read")));
    all.approve(pull);
    all.merge(pull, "squash");
    assert_eq!(all.apply_all(), [0, 3]);
    let command = format!("/countersign approve {}", all.held_id(pull));
    assert_eq!(all.command(pull, "reviewer", &command), [0, 3]);
    assert_eq!(all.command(pull, "second", &command), [0, 0]);
}

#[test]
fn changes_that_only_look_alike_are_not_called_the_same() {
    let project = Project::new();
    project.write(
        "countersign.yaml",
        "variables: {v: app}\nenvironments: {dev: {}, prod: {variables: {v: default}}}",
    );
    let secret = |name: &str, value: &str| {
        format!("---\npath: secret/data/{name}\ndata: {{data: {{a: '{value}'}}}}\n")
    };
    project
        .declare(policy("<var:v>", "read") + "name: named")
        .comment()
        .says("in its path")
        .says("Path: `sys/policies/acl/default`");
    project
        .declare(secret("a", "<var:v>"))
        .comment()
        .says("**`prod` differs** from `dev` in a hidden value")
        .lacks("in all environments");
    project.write("countersign.yaml", TWO);
    project
        .declare(secret("a", "one") + &secret("b", "one"))
        .comment()
        .says("and 1 more")
        .says("in all environments")
        .lacks("hidden");
    project
        .declare(secret("a", "one") + &secret("b", "two"))
        .comment()
        .says("Their hidden values differ");

    let role = "---\npath: auth/token/roles/r\ndata: {allowed_policies: ['<var:environment>']}";
    project
        .declare(policy("dev", "read") + &policy("prod", "delete") + role)
        .comment()
        .says("in `allowed_policies`: `auth/token/roles/r`");
}
