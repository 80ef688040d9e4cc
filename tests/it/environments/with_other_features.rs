//! Environments together with refresh, many jobs, artifact state and other projects.

use crate::support::forge::Flavor;
use crate::support::organisation::{Organisation, TWO};
use crate::support::tofu::{NETWORK, workspace_of};
use crate::support::*;

const P: &str = "sys/policies/acl/p";

/// With the policy `p` applied, and `config` merged afterwards.
fn due_for_a_check(config: &str) -> Organisation {
    let all = Organisation::new(Flavor::GitHub, TWO);
    all.start_from(|files| _ = files.declare(policy("p", "read")));
    all.push_to_main(|files| {
        _ = files.write("countersign.yaml", format!("state: {{store: git}}\n{config}"));
    });
    all
}

#[test]
fn each_environment_has_its_own_drift_issue_and_repairs_while_it_waits() {
    let all = due_for_a_check(
        "environments: {dev: {vault: {refresh: {interval: 1h}}}, prod: {after: dev, vault: {refresh: {interval: 1h, mode: apply}}}}",
    );
    all.push_to_main(|files| _ = files.write("more.yaml", policy("q", "read")));
    all.names.iter().for_each(|name| _ = all.vault(name).post(P, json!({"policy": "# by hand"})));
    all.on_schedule("prod").exits(3).says("waits for `dev`");
    assert!(all.vault("prod").text(P, "/policy").contains("read"));
    assert_eq!(all.having("sys/policies/acl/q"), [""; 0]);

    all.on_schedule("dev").exits(0).says("1 drifted");
    all.on_schedule("prod").exits(0);
    let open = Vec::from_iter(all.issues().into_iter().filter(|(.., is_open)| *is_open));
    assert!(
        matches!(&open[..], [(_, text, _)] if text.contains("by hand") && text.contains("--env dev")),
        "{open:#?}"
    );
    assert_eq!(all.having("sys/policies/acl/q"), ["dev", "prod"]);
}

#[test]
fn a_held_repair_in_dev_does_not_stop_prod_and_is_released_on_the_issue() {
    let all = due_for_a_check(
        "environments: {dev: {approval: {vault: manual}, vault: {refresh: {interval: 1h, mode: apply}}}, prod: {after: dev}}",
    );
    all.vault("dev").post(P, json!({"policy": "# by hand"}));
    all.on_schedule("dev").exits(3);
    all.push_to_main(|files| {
        _ = files.write("more.yaml", policy("q", "read") + "environments: [prod]");
    });
    assert_eq!(all.apply_all(), [3, 0]);
    let [(number, text, _)] = all.issues().try_into().unwrap();
    let id = &text.split_once("/countersign approve ").unwrap().1[..32];
    let payload = json!({"action": "created", "issue": {"number": number}, "comment": {"id": all.say(number, "reviewer", &format!("/countersign approve {id}"))}});
    for name in &all.names {
        all.run(
            &all.narrow(all.apply_job("main", "issue_comment", "reviewer", payload.clone()), name),
        )
        .exits(0);
    }
    assert!(all.vault("dev").text(P, "/policy").contains("read"));
}

#[test]
fn many_jobs_in_several_environments_still_have_one_conversation() {
    let all = Organisation::new(Flavor::GitHub, TWO);
    let workspace = |name: &str| {
        workspace_of(
            name,
            "source: ./module",
            "approval: manual, vars: {cidr: '<var:environment>'}",
        )
    };
    let pull = all.open(|files| {
        _ = files.module("module", NETWORK).declare(workspace("a") + &workspace("b"));
    });
    let matrix =
        all.plan_job(pull).run(&["graph", "--format", "matrix", "--env", "prod"]).exits(0).json();
    assert_eq!(matrix["all"]["target"], json!(["a", "b"]));
    let plan = |args: &[&str]| all.plan_job(pull).run(&[&["ci"], args].concat()).exits(0);
    plan(&["--target", "a"]);
    plan(&["--target", "b", "--env", "dev"]);
    assert_eq!(all.comments(pull, "approval"), [""; 0]);
    plan(&["--target", "b", "--env", "prod"]);
    all.comment(pull, "plan").lacks("Not planned");
    all.approve(pull);
    all.merge(pull, "squash");

    let apply = |name, args: &[&str]| all.job_of(name).run(&[&["ci"], args].concat());
    for target in ["a", "b"] {
        apply("dev", &["--target", target]).exits(0);
    }
    // Only the job without a target can tell that nothing is left.
    apply("prod", &["--target", "a"]).exits(3).says("only a part");
    apply("dev", &[]).exits(0);
    for target in ["a", "b"] {
        apply("prod", &["--target", target]).exits(0);
    }
    assert_eq!(all.comment(pull, "result").stdout.matches("| 2 applied |").count(), 2);
    assert_eq!(all.comments(pull, "").len(), 3);
    all.sync();
    all.laptop.assert_settled();
}

#[test]
fn environments_keep_their_order_with_artifact_state() {
    for flavor in [Flavor::GitHub, Flavor::GitLab] {
        let all =
            Organisation::without_state(flavor, &format!("state: {{store: artifact}}\n{TWO}"));
        all.names.iter().for_each(|name| _ = all.job_of(name).run(&["state", "init"]).exits(0));
        let pull = all.propose(|files| _ = files.declare(policy("p", "read")));
        all.merge(pull, "squash");
        all.apply("prod").exits(3).says("waits for `dev`");
        assert_eq!(all.apply_all(), [0, 0]);
        assert_eq!(all.having(P), ["dev", "prod"]);
        all.comment(pull, "result").lacks("waits");
        all.names.iter().for_each(|name| _ = all.on_schedule(name).exits(0));
    }
}

#[test]
fn two_environments_on_one_vault_cannot_manage_the_same_object() {
    let all = Organisation::new(Flavor::GitHub, TWO);
    all.laptop
        .set("VAULT_ADDR_PROD", &all.vault("dev").proxy.url)
        .set("VAULT_TOKEN_PROD", &all.vault("dev").token);
    all.start_from(|files| _ = files.declare(policy("<var:environment>", "read")));
    all.push_to_main(|files| _ = files.write("more.yaml", policy("shared", "read")));
    all.apply("dev").exits(0);
    all.apply("prod").exits(1).says("would overwrite sys/policies/acl/shared");
}

#[test]
fn a_document_that_leaves_an_environment_is_removed_there_alone() {
    let all = Organisation::new(Flavor::GitHub, TWO);
    all.start_from(|files| {
        _ = files.declare(policy("q", "read")).write("p.yaml", policy("p", "read"));
    });
    all.push_to_main(|files| {
        _ = files.write("p.yaml", policy("p", "read") + "environments: [prod]");
    });
    assert_eq!(all.apply_all(), [0, 0]);
    assert_eq!(all.having(P), ["prod"]);
}

#[test]
fn resources_are_handed_between_projects_in_each_environment() {
    let all = Organisation::new(Flavor::GitHub, TWO);
    all.start_from(|files| {
        _ = files.declare(policy("q", "read")).write("team/main.yaml", mount("team", "kv"));
    });
    all.push_to_main(|files| {
        _ = files
            .write("team/countersign.yaml", format!("name: team\nstate: {{store: git}}\n{TWO}"));
    });
    for name in &all.names {
        all.vault(name).writes();
        all.run_in(name, &["-C", "team", "state", "init"]).exits(0);
        all.run_in(name, &["apply"]).exits(3).says("state take").says(&format!("--env {name}"));
        all.run_in(name, &["-C", "team", "state", "take", "--from", "."]).exits(0);
        all.run_in(name, &["apply"]).exits(0);
        all.run_in(name, &["-C", "team", "apply"]).exits(0);
        assert_eq!(all.vault(name).writes(), [""; 0]);
    }
}
