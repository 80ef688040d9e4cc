//! `countersign access`, and access tests in plans and applies.

use crate::support::forge::{Flavor, Stance, Team};
use crate::support::*;

const TEAMS: &str = r#"
{path: sys/auth/approle, data: {type: approle}}
---
apiVersion: countersign/v1
kind: Component
metadata: {name: team}
spec:
  parameters: {team: {}, also: {default: nothing, pattern: "[a-z/+]+"}}
  manifests:
    - path: sys/policies/acl/<var:team>
      data:
        policy: |
          path "teams/<var:team>/*" { capabilities = ["read"] }
          path "<var:also>" { capabilities = ["read"] }
    - {path: "auth/approle/role/<var:team>", data: {token_policies: ["<var:team>"]}}
    - apiVersion: countersign/v1
      kind: AccessTest
      metadata: {name: "<var:team>-is-isolated"}
      spec:
        tests: [{path: "teams/<var:team>/*", only: ["auth/approle/role/<var:team>"]}]
---
apiVersion: countersign/v1
kind: Use
metadata: {name: teams}
spec: {component: team, forEach: [{team: billing}, {team: search}]}
"#;

fn names(answer: &Value) -> Vec<&str> {
    answer["principals"]
        .as_array()
        .unwrap()
        .iter()
        .map(|own| own["name"].as_str().unwrap())
        .collect()
}

#[test]
fn a_failing_test_stops_every_change_to_access_and_nothing_else() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    project.declare(TEAMS).apply().exits(0);
    vault.writes();
    project
        .change("{team: search}", "{team: search, also: teams/+/db}")
        .write("kv.yaml", mount("kv", "kv"));
    let failure = "`auth/approle/role/search` has read on `teams/billing/db`, by the rule `teams/+/db` of the policy `search`";
    for command in [&["validate"][..], &["plan"], &["apply", "--auto-approve"]] {
        project.run(command).exits(1).says("billing-is-isolated").says(failure);
    }
    assert_eq!(vault.writes(), ["POST sys/mounts/kv"]);
}

#[test]
fn a_test_that_is_deleted_stays_in_force_until_the_owners_agree_and_one_that_goes_with_its_team_does_not()
 {
    let team =
        Team::new(Flavor::GitHub, "approval: {owners: security, groups: {security: [second]}}");
    team.start_from(|files| {
        _ = files.declare(TEAMS.replace("{team: search}", "{team: search}, {team: old}"));
    });
    let pull = team.propose(|files| _ = files.change(", {team: old}", ""));
    team.merge_and_apply(pull).exits(0);

    let drop_tests = |files: &Project| {
        _ = files.change(
            r#"[{path: "teams/<var:team>/*", only: ["auth/approle/role/<var:team>"]}]"#,
            r#"[{path: unused, only: []}]"#,
        );
    };
    let pull = team.open(|files| {
        drop_tests(files.change("{team: search}", "{team: search, also: teams/billing/db}"));
    });
    team.plan(pull).exits(1).says("`billing-is-isolated` as last applied fails");

    let pull = team.propose(drop_tests);
    team.approve(pull);
    team.merge_and_apply(pull).exits(3).says("1 from `security`");
    team.command(pull, "second", &format!("/countersign approve {}", team.held_id(pull))).exits(0);
    let pull = team.propose(|files| {
        _ = files.change("{team: search}", "{team: search, also: teams/billing/db}");
    });
    team.review(pull, "reviewer", Stance::Approve);
    team.merge_and_apply(pull).exits(0);
}

#[test]
fn the_history_answers_for_an_earlier_write() {
    let team = Team::new(Flavor::GitHub, "approval: {vault: manual}");
    let role = "{path: sys/auth/approle, data: {type: approle}}\n---\n{path: auth/approle/role/app, data: {token_policies: [p]}}\n";
    team.start_from(|files| _ = files.declare(role.to_owned() + &policy_on("p", "a/*", "read")));
    let mut serials = Vec::new();
    for (from, to, user) in [
        ("a/*", "pay/*", "reviewer"),
        ("[p]", "[p], token_ttl: 1h", "second"),
        ("pay/*", "b/*", "second"),
    ] {
        let pull = team.propose(|files| _ = files.change(from, to));
        team.review(pull, user, Stance::Approve);
        team.merge_and_apply(pull).exits(0);
        serials.push(team.laptop.log()[0]["serial"].to_string());
    }
    // Reading the history takes no key and no Vault.
    let auditor = Project::cloned(&team.url, "main");
    let at = |moment: &str| {
        auditor.run(&["access", "who", "pay/db", "--capability", "read", "--at", moment])
    };
    at(&serials[1])
        .exits(0)
        .says("auth/approle/role/app (role): read")
        .says("pull request 1, approved by reviewer");
    at(&serials[2]).exits(0).says("No declared principal has read on pay/db");
    at("2001-01-01").exits(1).says("the history has no such write");
    at("last week").exits(1).says("write a date like");
    auditor
        .run(&["access", "what", "auth/approle/role/app", "--at", &serials[0]])
        .exits(0)
        .says("pay/*: read (policy p)");
}

#[test]
fn freshly_imported_manifests_answer_as_vault_would() {
    let vault = Vault::start();
    vault.post(
        "sys/policies/acl/pay",
        json!({"policy": "path \"pay/*\" { capabilities = [\"read\"] }"}),
    );
    for kind in ["approle", "userpass"] {
        vault.post(&format!("sys/auth/{kind}"), json!({"type": kind}));
    }
    vault.post("auth/approle/role/payer", json!({"policies": ["pay"]}));
    vault.post("auth/approle/role/other", json!({}));
    vault.post("auth/userpass/users/ann", json!({"password": "password"}));
    let id = |path: &str, data| vault.post(path, data)["data"]["id"].clone();
    let ann = id("identity/entity", json!({"name": "Ann"}));
    id(
        "identity/entity-alias",
        json!({"name": "ann", "canonical_id": ann, "mount_accessor": vault.text("sys/auth/userpass", "/accessor")}),
    );
    let inner = id("identity/group", json!({"name": "inner", "member_entity_ids": [ann]}));
    id(
        "identity/group",
        json!({"name": "outer", "member_group_ids": [inner], "policies": ["pay"]}),
    );

    let project = Project::on(&vault);
    project.declare(project.run(&["import"]).exits(0).stdout);
    let answer = project
        .set("VAULT_ADDR", "")
        .run(&["access", "who", "pay/db", "--format", "json"])
        .exits(0)
        .json();
    let expected = [
        "auth/approle/role/payer",
        "auth/userpass/users/ann",
        "identity/entity/name/ann",
        "identity/group/name/inner",
        "identity/group/name/outer",
    ];
    assert_eq!((names(&answer), &answer["unknown"]), (expected.to_vec(), &json!([])), "{answer:#}");
}

#[test]
fn one_pull_request_adds_a_reader_and_lists_it_under_only_and_the_owners_approve_both() {
    let team =
        Team::new(Flavor::GitHub, "approval: {owners: security, groups: {security: [second]}}");
    team.start_from(|files| _ = files.declare(TEAMS));
    let pull = team.propose(|files| {
        files.write(
            "audit.yaml",
            "{path: auth/approle/role/audit, data: {token_policies: [billing]}}",
        );
        files.change("only: [", "only: [auth/approle/role/audit, ");
    });
    team.assert_comment(pull, "plan", "only: [auth/approle/role/audit, auth/approle/role/billing]");
    team.approve(pull);
    team.merge_and_apply(pull).exits(3).says("1 from `security`");
    assert!(!team.vault.has("auth/approle/role/audit"));
    team.command(pull, "second", &format!("/countersign approve {}", team.held_id(pull))).exits(0);
    assert!(team.vault.has("auth/approle/role/audit"));
}

#[test]
fn a_test_counts_for_as_long_as_its_principal_is_in_vault() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    let role = "{path: auth/token/roles/bill, data: {allowed_policies: [p]}}\n---\n{apiVersion: countersign/v1, kind: AccessTest, metadata: {name: t}, spec: {tests: [{who: auth/token/roles/bill, cannot: {any: ['pay/*']}}]}}";
    project
        .declare(policy("p", "read"))
        .write("bill.yaml", role.replacen("{path", "{deletion_policy: orphan, path", 1))
        .apply()
        .exits(0);

    project
        .remove("bill.yaml")
        .change("apps/*", "pay/*")
        .apply()
        .exits(1)
        .says("is still in Vault");
    assert!(!vault.text("sys/policies/acl/p", "/policy").contains("pay"));
    // The role is not forgotten before the removal of its test is approved.
    project.change("pay/*", "apps/*").apply().exits(3);
    project.change("apps/*", "pay/*").apply().exits(1).says("is still in Vault");
    project.change("pay/*", "apps/*").approve().exits(0);
    project.assert_settled();
}

#[test]
fn what_a_plan_leaves_in_vault_counts_whatever_else_has_its_name_or_its_path() {
    let test = |item: &str| {
        format!(
            "---\n{{apiVersion: countersign/v1, kind: AccessTest, metadata: {{name: t}}, spec: {{tests: [{item}]}}}}\n"
        )
    };
    let role = |name: &str, path: &str, policy: &str| {
        format!(
            "---\n{{name: {name}, path: auth/token/roles/{path}, deletion_policy: orphan, data: {{allowed_policies: [{policy}]}}}}\n"
        )
    };
    let token = |name: &str, policy: &str| {
        format!("---\n{{name: {name}, path: auth/token/create, data: {{policies: [{policy}]}}}}\n")
    };
    let (cannot, audit) = (test("{who: x, cannot: {any: ['pay/*']}}"), role("a", "a", "default"));
    let only = |listed: &str| test(&format!("{{path: 'pay/*', only: [{listed}]}}"));
    let vault = Vault::start();
    for (before, after) in [
        (token("x", "p") + &token("y", "default") + &cannot, token("y", "default")),
        (role("x", "old", "p") + &cannot, role("x", "new", "p")),
        (role("x", "old", "p") + &audit + &only(""), audit.clone() + &only("a")),
    ] {
        let project = Project::on(&vault);
        project.declare(policy("p", "read")).write("more.yaml", before).approve().exits(0);
        project.write("more.yaml", after).change("apps/*", "pay/*");
        project.apply().exits(1).says("is still in Vault");
        assert!(!vault.text("sys/policies/acl/p", "/policy").contains("pay"));
    }
}

#[test]
fn a_policy_or_an_auth_method_can_get_a_new_path_under_a_test() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    project.declare(
        r#"{name: m, path: sys/auth/one, data: {type: approle}}
---
{name: p, path: sys/policies/acl/first, data: {policy: 'path "a/*" { capabilities = ["read"] }'}}
---
{name: r, path: auth/one/role/r, data: {token_policies: [first]}}
---
{apiVersion: countersign/v1, kind: AccessTest, metadata: {name: t}, spec: {tests: [{path: 'pay/*', only: []}]}}
"#,
    );
    project.approve().exits(0);
    for (old, new) in [("first", "second"), ("auth/one", "auth/two")] {
        project.declare(project.read("main.yaml").replace(old, new));
        project.run(&["plan"]).exits(0);
        project.approve().exits(0);
    }
    assert_eq!(vault.get("auth/two/role/r")["token_policies"], json!(["second"]));
}

#[test]
fn removing_the_principal_that_fails_a_new_test_mends_it() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    project
        .declare(policy("p", "read"))
        .write("role.yaml", "{path: auth/token/roles/r, data: {allowed_policies: [p]}}")
        .apply()
        .exits(0);
    project.write("test.yaml", "{apiVersion: countersign/v1, kind: AccessTest, metadata: {name: t}, spec: {tests: [{path: 'apps/*', only: []}]}}");
    project.write("kv.yaml", mount("kv", "kv")).apply().exits(1);
    project.remove("role.yaml").apply().exits(0);
    assert!(!vault.has("auth/token/roles/r"));
}
