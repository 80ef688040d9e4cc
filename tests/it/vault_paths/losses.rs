//! Nothing is lost that only Vault has, and no apply gets stuck.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::{at, auth, logged_in};
use crate::support::server::Response;
use crate::support::*;

fn alarms(project: &Project, name: &str) -> Vec<String> {
    serde_json::from_value(project.planned(name)["alarms"].take()).unwrap()
}

#[test]
fn the_settings_of_a_ca_are_merged_and_forgotten_and_its_name_is_not_used_twice() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    let ca = mount("pki", "pki")
        + &at(
            "pki/root/generate/internal",
            "common_name: a, key_type: ec, issuer_name: first, key_name: key",
        )
        + "name: ca\n";
    let settings = at("pki/issuer/first", "leaf_not_after_behavior: truncate")
        + "dependencies: [ca]\n"
        + &at("pki/key/key", "")
        + "dependencies: [ca]\n";
    let unnamed = mount("other", "pki")
        + &at("other/root/generate/internal", "common_name: a, key_type: ec")
        + &at("other/issuer/default", "leaf_not_after_behavior: truncate")
        + "dependencies: [other/root/generate/internal]\n";
    project.declare(ca.clone() + &settings + &unnamed).apply().exits(0);
    project
        .declare(ca.clone() + &settings)
        .run(&["plan"])
        .says("goes with its mount")
        .lacks("its key stay");
    project.approve().exits(0);
    assert_eq!(vault.text("pki/issuer/first", "/leaf_not_after_behavior"), "truncate");
    assert!(vault.has("pki/key/key"));
    project.declare(&ca).apply().exits(0).says("forgotten pki/issuer/first");
    assert!(vault.has("pki/issuer/first"));

    project
        .change("common_name: a", "common_name: b")
        .run(&["plan"])
        .exits(1)
        .says("main.yaml:6:")
        .says("the same `issuer_name`");
    project
        .declare(ca.clone() + "revision: 1\n")
        .run(&["plan", "--live"])
        .says("goes on issuing")
        .says("has this `issuer_name` already");
    project
        .declare(ca + &at("pki/issuer/missing", ""))
        .apply()
        .exits(1)
        .says("only changes settings");
}

#[test]
fn built_in_objects_and_objects_that_were_made_elsewhere_are_forgotten() {
    let vault = Vault::start();
    let group = vault.post("identity/group/name/g", json!({}))["data"]["id"].take();
    let project = Project::on(&vault);
    let client = at("identity/oidc/client/c", "key: default");
    let kept = at("identity/oidc/key/default", "rotation_period: 12h")
        + &at("identity/oidc/provider/default", "allowed_client_ids: ['*']")
        + &at(&format!("identity/group/id/{}", group.as_str().unwrap()), "policies: [a]");
    project.declare(client.clone() + &kept).apply().exits(0);
    project
        .declare(&client)
        .apply()
        .exits(0)
        .says("forgotten identity/oidc/key/default")
        .lacks("deleted");
    assert!(vault.has("identity/group/name/g"));
    project
        .change("key: default", "key: other")
        .run(&["plan"])
        .exits(1)
        .says("cannot make this change to `key`");
}

#[test]
fn a_mount_that_requires_check_and_set_takes_edits_repairs_and_outputs() {
    let vault = Vault::start();
    vault.post("secret/config", json!({"cas_required": true}));
    let project = Project::on(&vault);
    project.write("countersign.yaml", "secrets: {store: vault, mount: secret, prefix: outputs}");
    project.module("app", "output \"name\" { value = \"one\" }");
    let secrets = at("secret/data/plain", "data: {a: one}")
        + &at("secret/data/pinned", "data: {a: one}, options: {cas: 0}");
    project
        .declare(secrets + &tofu::workspace("app", "outputs: {secretName: app}"))
        .approve()
        .exits(0);
    project.edit("app/main.tf", "one", "two").change("a: one", "a: two").approve().exits(0);
    vault.post("secret/data/pinned", json!({"data": {"a": "by hand"}, "options": {"cas": 2}}));
    vault.call("DELETE", "secret/data/plain", Value::Null);
    project.run(&["refresh", "--all", "--repair"]).exits(0);
    for (path, pointer) in
        [("plain", "/data/a"), ("pinned", "/data/a"), ("outputs/app", "/data/name")]
    {
        assert_eq!(vault.text(&format!("secret/data/{path}"), pointer), "two");
    }
    // A version that the author has just written is a condition.
    project
        .change("a: two}, options: {cas: 0", "a: three}, options: {cas: 1")
        .apply()
        .exits(1)
        .says("did not match");
}

#[test]
fn a_lost_reply_makes_no_second_version_or_alias() {
    let vault = Vault::start();
    let seen = [AtomicUsize::new(0), AtomicUsize::new(0)];
    vault.proxy.intercept(move |request, pass| {
        let (reply, at) = (
            pass(),
            ["/v1/secret/data/a", "/v1/identity/group-alias"]
                .iter()
                .position(|path| *path == request.path()),
        );
        match at
            .filter(|at| request.method == "POST" && seen[*at].fetch_add(1, Ordering::SeqCst) == 0)
        {
            Some(_) => {
                Response::json(500, json!({"errors": ["leadership lost while committing log"]}))
            }
            None => reply,
        }
    });
    let alias = at(
        "identity/group-alias",
        "name: a, canonical_id: '<g:id>', mount_accessor: '<sys/auth/jwt:accessor>'",
    ) + "dependencies: [g, sys/auth/jwt]\n";
    let project = Project::on(&vault);
    project.declare(
        auth("jwt", "jwt")
            + &at("identity/group/name/g", "type: external")
            + "name: g\n"
            + &alias
            + &at("secret/data/a", "data: {a: b}"),
    );
    project.apply().exits(0);
    assert_eq!(
        (
            vault.get("secret/metadata/a")["current_version"].take(),
            vault.count("identity/group-alias/id")
        ),
        (json!(1), 1)
    );
}

#[test]
fn what_a_revert_does_not_bring_back_is_irreversible_and_edition_2_gates_it() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    let method = auth("a", "approle") + "name: method\n";
    let ended = [
        "auth/a/role/r",
        "identity/entity/name/e",
        "identity/group/name/g",
        "identity/oidc/client/c",
    ];
    project
        .declare(method.clone() + &ended.map(|path| at(path, "")).concat() + &policy("p", "read"))
        .apply()
        .exits(0);
    let requests = [
        "sys/leases/revoke-prefix/a",
        "auth/token/revoke-accessor",
        "sys/storage/raft/remove-peer",
        "sys/unheard-of",
    ];
    project
        .declare(method.replace("auth/a", "auth/b") + &requests.map(|path| at(path, "")).concat());
    let changes = project.plan()["changes"].take();
    for change in changes.as_array().unwrap() {
        let is_policy = change["name"] == "sys/policies/acl/p";
        assert_eq!(
            (change["alarms"] == json!(["irreversible"]), &change["gated"]),
            (!is_policy, &json!(false)),
            "{change}"
        );
    }
    project.comment().says("a revert does not bring back");
    assert_eq!(project.write("countersign.yaml", "edition: 2").planned("method")["gated"], true);
}

#[test]
fn removing_or_narrowing_what_the_apply_logs_in_with_raises_own_login() {
    let vault = Vault::start();
    let project = logged_in(&vault, json!({}));
    let rights = at(
        "sys/policies/acl/ci",
        r#"policy: 'path "*" { capabilities = ["create", "read", "update", "delete", "list", "sudo"] }'"#,
    );
    let (role, other) = (
        at("auth/approle/role/ci", "token_policies: [ci]"),
        at("auth/approle/role/other", "token_policies: [ci]"),
    );
    let all = auth("approle", "approle")
        + "name: method\n"
        + &rights
        + &role
        + &other
        + &policy("p", "read");
    project.declare(&all).apply().exits(0);
    // A plan has no credentials.
    project.set("VAULT_SECRET_ID", "").set("VAULT_ROLE_ID", "");
    for (from, to, name, is_own) in [
        (rights.as_str(), "", "sys/policies/acl/ci", true),
        (", \"sudo\"", "", "sys/policies/acl/ci", true),
        ("\"sudo\"", "\"sudo\", \"patch\"", "sys/policies/acl/ci", false),
        (&policy("p", "read"), "", "sys/policies/acl/p", false),
        (&role, "", "auth/approle/role/ci", true),
        (&other, "", "auth/approle/role/other", false),
        ("[ci]", "[]", "auth/approle/role/ci", true),
        ("[ci]", "[]", "auth/approle/role/other", false),
        ("[ci]", "[ci], secret_id_bound_cidrs: [10.0.0.0/8]", "auth/approle/role/ci", true),
        ("[ci]", "[ci], token_ttl: 2h", "auth/approle/role/ci", false),
        ("[ci]", "[ci], token_max_ttl: 1s", "auth/approle/role/ci", true),
        ("[ci]", "[ci], token_num_uses: 1", "auth/approle/role/ci", true),
        ("auth/approle", "auth/moved", "method", true),
        (&all, "", "method", true),
    ] {
        let raised = alarms(project.declare(all.replace(from, to)), name);
        assert_eq!(raised.contains(&"own_login".into()), is_own, "{name} with {from} as {to}");
    }
    for (path, data, is_own) in [
        ("auth/approle/role/ci/policies", "token_policies: [p]", true),
        ("auth/approle/role/ci/policies", "token_policies: [ci]", false),
        ("auth/approle/role/ci/token-bound-cidrs", "token_bound_cidrs: [10.0.0.0/8]", true),
        ("identity/mfa/login-enforcement/e", "auth_method_types: [approle]", true),
        ("auth/approle/role/ci/policies", "token_policies: [CI]", false),
        (
            "identity/mfa/login-enforcement/e",
            "auth_method_accessors: [auth_approle_0123abcd]",
            true,
        ),
        ("identity/mfa/login-enforcement/e", "auth_method_types: [userpass]", false),
    ] {
        let raised = alarms(project.declare(all.clone() + &at(path, data)), path);
        assert_eq!(raised.contains(&"own_login".into()), is_own, "{path} with {data}");
    }
    let list = at("auth/approle/role/other/policies", "token_policies: [p]");
    project.declare(all.clone() + &list).run(&["plan"]).says("loses the policy ci");
    project.declare(all.replace(&rights, "")).comment().says("the apply logs in with it");

    // A token that the job is given counts too.
    let given = Project::on(&vault);
    let token = vault.post("auth/token/create", json!({"policies": ["ci"]}));
    given
        .set("VAULT_TOKEN", token["auth"]["client_token"].as_str().unwrap())
        .declare(&rights)
        .apply()
        .exits(0);
    assert_eq!(alarms(given.declare(""), "sys/policies/acl/ci"), ["own_login"]);
}

/// Makes the mount `plugin` look like one of a type that no table knows.
fn with_plugin(vault: &Vault) {
    vault.proxy.intercept(|request, pass| {
        let Some(path) = request.path().strip_prefix("/v1/plugin/") else {
            return if request.path().contains("mounts/plugin") {
                Response::json(200, json!({"data": {"path": "plugin/", "type": "vendor"}}))
            } else {
                pass()
            };
        };
        let methods = match path {
            "things/a" => json!({"get": {}, "post": {}, "delete": {}}),
            "config" => json!({"get": {}, "post": {}}),
            _ => json!({"post": {}}),
        };
        match (request.method.as_str(), path) {
            ("GET", "secretive") => Response::json(403, json!({"errors": ["permission denied"]})),
            ("GET", _) if request.query().contains_key("help") => {
                Response::json(200, json!({"openapi": {"paths": {format!("/{path}"): methods}}}))
            }
            ("GET", _) => Response::json(200, json!({"data": {}})),
            ("POST", "mint" | "secretive") => Response::bytes(502, ""),
            _ => Response::bytes(204, ""),
        }
    });
}

#[test]
fn an_unknown_path_is_what_the_server_says_and_otherwise_the_worse() {
    let vault = Vault::start();
    with_plugin(&vault);
    let project = Project::on(&vault);
    let plugin = mount("plugin", "vendor");
    let known = plugin.clone()
        + &at("plugin/things/a", "")
        + &at("plugin/config", "token: '<secret:a.b>', region: a")
        + &at("plugin/poke", "")
        + &at("plugin/rotate-root", "");
    project
        .set("COUNTERSIGN_SECRET_A__B", "canary")
        .declare(&known)
        .run(&["plan"])
        .says("does not know this path");
    project.apply().exits(0);
    project.declare(&plugin).run(&["plan"]).says("may lose what only Vault has");
    assert_eq!(
        project.changes(),
        [
            "forget plugin/config",
            "forget plugin/poke",
            "forget plugin/rotate-root",
            "delete plugin/things/a"
        ]
    );
    assert_eq!(project.planned("plugin/things/a")["destructive"], true);
    assert_eq!(
        project.declare(known.replace("region: a", "region: b")).planned("plugin/config")["destructive"],
        true
    );
    assert_eq!(
        project.declare(known.clone() + &at("plugin/purge-all", "")).planned("plugin/purge-all")["destructive"],
        true
    );

    for path in ["plugin/mint", "plugin/secretive"] {
        vault.writes();
        project.declare(known.clone() + &at(path, "")).apply().exits(1).says("outcome unknown");
        assert_eq!(vault.writes(), [format!("POST {path}")]);
        project.run(&["state", "settle", path, "--retry"]).exits(0);
    }
}
