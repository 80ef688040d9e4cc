//! An apply, a plan and an import report only what is so.

use super::{at, auth, logged_in};
use crate::support::server::Response;
use crate::support::*;

/// Makes the proxy answer each write to a path with `part` in it, and pass none of them on.
fn swallow(vault: &Vault, part: &'static str, status: u16, reply: Value) {
    vault.proxy.intercept(move |request, pass| {
        match request.method != "GET" && request.path().contains(part) {
            true if reply.is_null() => Response::bytes(status, ""),
            true => Response::json(status, reply.clone()),
            false => pass(),
        }
    });
}

#[test]
fn a_write_that_a_control_group_holds_back_fails_and_records_nothing() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    project.declare(policy("prod", "update")).apply().exits(0);
    let held =
        json!({"data": null, "wrap_info": {"token": "s.canary-wrapping-token", "accessor": "a"}});
    swallow(&vault, "/acl/", 200, held);
    let id = project.change("update", "read").plan_id();
    project.apply().exits(1).says("control group").lacks("updated").lacks("canary");
    assert_eq!(project.plan_id(), id);
    project.declare("").apply().exits(1).says("control group").lacks("deleted");
    vault.proxy.pass_all();
    project.declare(policy("prod", "read")).apply().exits(0);
    assert!(vault.text("sys/policies/acl/prod", "/policy").contains("read"));
}

#[test]
fn a_read_back_that_contradicts_the_write_is_a_failure_and_no_baseline() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    let manifests = |word: &str, ttl: &str| {
        [
            at("sys/policies/acl/lost", &format!("policy: '# {word}'")),
            at("auth/token/roles/lost-ttl", &format!("token_period: {ttl}")),
            at("auth/token/roles/lost-text", &format!("path_suffix: {word}")),
            at(
                "auth/token/roles/lost-list",
                if word == "one" { "allowed_policies: [admin]" } else { "" },
            ),
            at("secret/data/lost", &format!("data: {{key: canary-{word}}}")),
            at(&format!("sys/policies/acl/lost-{word}"), "policy: '# a'"),
        ]
        .map(|own| own + "ignore_failures: true\n")
        .concat()
    };
    project.declare(manifests("one", "1h")).apply().exits(0);
    swallow(&vault, "lost", 204, Value::Null);
    let run = project
        .declare(manifests("two", "2h"))
        .apply()
        .lacks("updated")
        .lacks("created")
        .lacks("canary");
    run.says("for `policy`")
        .says("for `token_period`")
        .says("for `path_suffix`")
        .says("for `allowed_policies`")
        .says("for `data.key`")
        .says("it is not there")
        .says("it is still there");
    vault.proxy.pass_all();
    assert_eq!(project.changes().len(), 7);
    project.apply().exits(0).says("7 applied");
    assert_eq!(project.drifted(), [""; 0]);
}

#[test]
fn an_edit_that_only_respells_a_value_is_no_contradiction() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    let after_ca = "dependencies: [pki/root/generate/internal]\n";
    let start = mount("pki", "pki")
        + &at("pki/root/generate/internal", "common_name: a, key_type: ec, issuer_name: x")
        + &at("pki/issuer/x", "usage: 'crl-signing,read-only', manual_chain: [self]")
        + after_ca
        + &at("identity/oidc/scope/s", r#"template: '{"a": 1}'"#)
        + &at("auth/token/roles/r", "token_period: 1s");
    project.declare(start).apply().exits(0);
    project.change(",read-only", "").change("[self]", "[x]").change("1s", "1500ms");
    project.change(r#"'{"a": 1}'"#, "eyJhIjogMX0=").apply().exits(0).says("3 applied");
    assert_eq!(project.drifted(), [""; 0]);
}

#[test]
fn a_reply_that_is_not_vaults_is_named() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    project.declare(policy("p", "read"));
    for (part, status) in [("seal-status", 200), ("seal-status", 404), ("/acl/", 200)] {
        vault.proxy.intercept(move |request, pass| match request.path().contains(part) {
            true => Response::bytes(status, "<h1>Sign in</h1>").with("content-type", "text/html"),
            false => pass(),
        });
        project.apply().exits(1).says("does not answer like Vault");
    }
    assert_eq!(project.changes(), ["create sys/policies/acl/p"]);
}

#[test]
fn a_cloud_role_loses_the_policy_that_the_comment_says_and_its_drift_is_seen() {
    if !is_isolated() {
        return;
    }
    let vault = Vault::start();
    let project = Project::on(&vault);
    let role = |more: &str| {
        auth("aws", "aws")
            + &at("auth/aws/role/ci", &format!("auth_type: ec2, bound_region: a, {more}"))
    };
    project.declare(role("token_policies: [admin]")).apply().exits(0);
    assert_eq!(
        project.declare(role("")).planned("auth/aws/role/ci")["access"]["policies_lost"],
        json!(["admin"])
    );
    project.apply().exits(0);
    assert_eq!(vault.get("auth/aws/role/ci")["token_policies"], json!([]));
    vault.post("auth/aws/role/ci", json!({"token_policies": "admin"}));
    assert_eq!(project.drifted(), ["auth/aws/role/ci"]);
    project.run(&["refresh", "--all", "--repair"]).exits(0);
    assert_eq!(vault.get("auth/aws/role/ci")["token_policies"], json!([]));
}

#[test]
fn a_plugins_version_is_part_of_its_identity() {
    let plugins = tempfile::tempdir().unwrap();
    let folder = plugins.path().canonicalize().unwrap();
    let vault = Vault::start_with(&[&format!("-dev-plugin-dir={}", folder.display())]);
    std::fs::write(folder.join("demo"), "").unwrap();
    let fields = format!("command: demo, sha256: {}", "a".repeat(64));
    let version = |name: &str, number: &str| {
        at(
            "sys/plugins/catalog/secret/demo",
            &format!("{fields}, version: {number}, env: [API_KEY=canary-key]"),
        ) + &format!("name: {name}\n")
    };
    vault.post(
        "sys/plugins/catalog/secret/demo",
        json!({"command": "demo", "sha256": "a".repeat(64)}),
    );
    let there = || {
        ["", "?version=1.0.0", "?version=2.0.0", "?version=3.0.0"]
            .map(|query| vault.has(&format!("sys/plugins/catalog/secret/demo{query}")))
    };
    let project = Project::on(&vault);
    project
        .declare(version("old", "1.0.0") + &version("new", "v1.0.0"))
        .run(&["validate"])
        .exits(1)
        .says("the same object");
    project
        .declare(version("old", "1.0.0") + &version("new", "v2.0.0"))
        .comment()
        .lacks("canary-key");
    project.apply().exits(0);
    assert_eq!((there(), project.drifted()), ([true, true, true, false], vec![]));
    project
        .run(&["import", "sys/plugins"])
        .exits(0)
        .says("version: v1.0.0")
        .says("version: v2.0.0");
    project.run(&["state", "show", "vault"]).exits(0).lacks("canary-key");
    project
        .declare(version("new", "v3.0.0"))
        .apply()
        .exits(0)
        .says("deleted old")
        .says("replaced new");
    assert_eq!(there(), [true, false, false, true]);
}

#[test]
fn the_value_after_a_secret_flag_is_hidden_by_render_and_import_and_warned_of() {
    let plugins = tempfile::tempdir().unwrap();
    let folder = plugins.path().canonicalize().unwrap();
    let vault = Vault::start_with(&[&format!("-dev-plugin-dir={}", folder.display())]);
    std::fs::write(folder.join("demo"), "").unwrap();
    let (path, project) = ("sys/plugins/catalog/secret/demo", Project::on(&vault));
    for flag in ["--token", "--db-pass", "-p"] {
        let args = ["--level", "verbose", flag, "canary"];
        vault.post(path, json!({"command": "demo", "sha256": "a".repeat(64), "args": args}));
        project.run(&["import", "sys/plugins"]).exits(0).lacks("canary").says("FILL IN: `args`");
        project.declare(at(path, &format!("command: demo, args: {}", json!(args))));
        project.run(&["validate"]).exits(0).says("`args` contains a literal password");
        for format in ["text", "json"] {
            project.run(&["render", "--format", format]).exits(0).lacks("canary").says("verbose");
        }
    }
    project.declare(at(path, "command: demo, args: [--token, '<secret:demo.token>']"));
    project.run(&["render"]).exits(0).says("<secret:demo.token>").lacks("literal password");
}

#[test]
fn what_dies_with_the_login_is_announced_and_is_no_success() {
    let vault = Vault::start();
    let project = logged_in(&vault, json!({}));
    let start = mount("pki", "pki")
        + &at("pki/root/generate/internal", "common_name: a, key_type: ec")
        + &at("auth/token/roles/child", "allowed_policies: [a]")
        + &at("auth/token/roles/orphan", "allowed_policies: [a], orphan: true")
        + &at(
            "pki/roles/leased",
            "allow_any_name: true, key_type: ec, ttl: 1h, generate_lease: true",
        )
        + &at("pki/roles/plain", "allow_any_name: true, key_type: ec, ttl: 1h")
        + &at("auth/token/create/orphan", "");
    project.declare(&start).apply().exits(0);
    for (path, dies) in [
        ("auth/token/create/child", true),
        ("auth/token/create", true),
        ("pki/issue/leased", true),
        ("cubbyhole/a", true),
        ("pki/issue/plain", false),
    ] {
        project.declare(
            start.clone()
                + &at(path, if !path.starts_with("auth") { "common_name: a" } else { "" }),
        );
        assert_eq!(
            project.planned(path)["notes"].to_string().contains("dies with"),
            dies,
            "{path}"
        );
        let run = project.apply().exits(i32::from(dies)).lacks("outcome unknown");
        assert_eq!(
            (run.all().contains("dies with"), project.changes().len()),
            (dies, usize::from(dies))
        );
    }
}
