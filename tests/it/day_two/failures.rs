//! The issue about a failed apply, `/countersign retry`, and pull requests beside a failed Workspace.

use crate::support::forge::{Flavor, Team};
use crate::support::tofu::workspace;
use crate::support::*;

fn one_issue_until_it_is_mended(flavor: Flavor) {
    let team = Team::new(flavor, "");
    let pull = team.propose(|laptop| {
        _ = laptop.declare("name: secret\npath: later/a\ndata: {a: value-canary}\n");
    });
    team.merge_and_apply(pull).exits(1);
    let (issue, body) = team.open_issue("failure").unwrap();
    assert!(
        body.contains("**`secret` failed**, from pull request 1 by `author`")
            && body.contains("no route"),
        "{body}"
    );
    assert_eq!(team.assignee(issue).as_deref(), Some("author"));
    if flavor != Flavor::GitLab {
        team.command_on_issue(issue, "reader", "/countersign retry")
            .exits(1)
            .says("has no write access");
    }
    team.command_on_issue(issue, "author", "/countersign retry").exits(1).says("no route");
    assert!(
        team.open_issue("failure")
            .is_some_and(|(number, body)| number == issue && body.contains("pull request 1"))
    );
    team.vault.post("sys/mounts/later", json!({"type": "kv"}));
    team.command_on_issue(issue, "author", "/countersign retry").exits(0);
    assert_eq!((team.issues().len(), team.open_issue("failure")), (1, None));
    team.assert_comment(pull, "result", "1 applied");
}

#[test]
fn a_failed_apply_has_one_issue_on_github() {
    one_issue_until_it_is_mended(Flavor::GitHub);
}

#[test]
fn a_failed_apply_has_one_issue_on_gitlab() {
    one_issue_until_it_is_mended(Flavor::GitLab);
}

#[test]
fn a_failed_apply_has_one_issue_on_gitea() {
    one_issue_until_it_is_mended(Flavor::Gitea);
}

#[test]
fn a_job_that_fails_as_a_whole_has_an_issue_even_if_its_author_cannot_be_assigned() {
    let team = Team::new(Flavor::GitHub, "");
    let pull = team.open_as("reader", |laptop| _ = laptop.declare(policy("app", "read")));
    team.merge(pull, "squash");
    team.run(team.push_job().set("VAULT_TOKEN", "")).exits(1);
    let (issue, body) = team.open_issue("failure").unwrap();
    assert!(
        body.contains("**The job failed**, from pull request 1 by `reader`")
            && team.assignee(issue).is_none(),
        "{body}"
    );
    team.push_job().run(&["ci", "--target", "vault"]).exits(0);
    assert!(team.open_issue("failure").is_some(), "a job with a target has not seen everything");
    let open = team.open(|laptop| _ = laptop.write("README", "x"));
    team.command(open, "author", "/countersign retry").exits(1).says("is not merged");
    team.command(pull, "author", "/countersign retry").exits(0);
    assert_eq!(team.open_issue("failure"), None);
}

#[test]
fn a_failed_workspace_turns_only_its_own_pull_requests_red() {
    let team = Team::new(Flavor::GitHub, "");
    let needed = team.laptop.home.path().join("needed");
    std::fs::write(&needed, "x").unwrap();
    let module = format!(
        "data \"local_file\" \"it\" {{\n  filename = \"{}\"\n}}\nresource \"terraform_data\" \"it\" {{}}\n",
        needed.display()
    );
    let broken =
        team.propose(|laptop| _ = laptop.module("app", &module).declare(workspace("app", "")));
    std::fs::remove_file(&needed).unwrap();
    team.merge_and_apply(broken).exits(1);

    let unrelated =
        team.open_as("second", |laptop| _ = laptop.write("policy.yaml", policy("app", "read")));
    team.plan(unrelated).exits(0).says("failing since an earlier merge");
    assert_eq!(team.status(&team.head(unrelated)), "success: No approval is needed");
    let own = team.open(|laptop| _ = laptop.module("app", module + "# edited\n"));
    team.plan(own).exits(1);
    team.merge_and_apply(unrelated).exits(1);
    team.assert_comment(unrelated, "result", "### Countersign: 1 applied\n");
    team.assert_comment(unrelated, "result", "failing since an earlier merge");
    let body = team.open_issue("failure").unwrap().1;
    assert!(body.contains("by `author`") && !body.contains("second"), "{body}");
}
