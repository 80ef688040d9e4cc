//! The table of path kinds, row by row, on a real Vault.

use crate::support::vault::assert_before;
use crate::support::*;

#[test]
fn a_mount_is_tuned_and_removed_settings_are_reset() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    let manifests = "path: sys/mounts/flat\ndata: {type: kv, description: one, config: {default_lease_ttl: 1h}}\n---\npath: sys/auth/people\ndata: {type: userpass, config: {max_lease_ttl: 2h}}\n";
    project.declare(manifests).apply().exits(0);

    project
        .change("one, config: {default_lease_ttl: 1h}", "two")
        .change("2h", "3h")
        .run(&["plan"])
        .says("cleared on the server");
    project.apply().exits(0);
    let tuned = vault.get("sys/mounts/flat");
    assert_eq!(
        (&tuned["description"], &tuned["config"]["default_lease_ttl"]),
        (&json!("two"), &json!(0))
    );
    assert_eq!(vault.get("sys/auth/people")["config"]["max_lease_ttl"], 10800);
}

#[test]
fn a_kv_mount_is_upgraded_and_a_change_that_tuning_would_ignore_is_refused() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    project.declare("path: sys/mounts/flat\ndata: {type: kv, description: two}\n").apply().exits(0);
    vault.post("flat/kept", json!({"a": "b"}));

    project.change("type: kv,", "type: kv-v2,").apply().exits(0);
    wait_until("the upgrade ends", || vault.has("flat/data/kept"));
    for (from, to, field) in [
        ("kv-v2", "kv", "type"),
        ("kv-v2", "transit", "type"),
        ("two", "two, local: true", "local"),
        ("two", "two, max_lease_ttl: 1h", "max_lease_ttl"),
    ] {
        let before = project.read("main.yaml");
        project
            .change(from, to)
            .run(&["plan"])
            .exits(1)
            .says("main.yaml:1")
            .says(&format!("change to `{field}`"));
        project.declare(before);
    }
}

#[test]
fn an_existing_mount_is_adopted_and_one_of_another_type_is_left_alone() {
    let vault = Vault::start();
    vault.post("secret/data/kept", json!({"data": {"a": "b"}}));
    let project = Project::on(&vault);
    project.declare(mount("secret", "transit")).apply().exits(1).says("exists (type `kv-v2`)");
    // Reading or tuning this one would reach its parent.
    project
        .declare("path: sys/mounts/secret/inner\ndata: {type: kv-v2, description: wrong}")
        .apply()
        .exits(1)
        .says("already in use");
    project
        .declare("path: sys/mounts/secret\ndata: {type: kv-v2, description: ours}")
        .apply()
        .exits(0)
        .says("adopted")
        .lacks("deleted");
    assert_eq!(vault.text("sys/mounts/secret", "/description"), "ours");
    assert!(vault.has("secret/data/kept"));
}

#[test]
fn a_mount_that_keeps_its_name_is_remounted_with_its_contents() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    let manifests = "name: ca\npath: sys/mounts/old-ca\ndata: {type: pki}\n---\npath: old-ca/root/generate/internal\ndata: {common_name: Test, key_type: ec}\n---\n\
        name: login\npath: sys/auth/old-login\ndata: {type: approle}\n---\npath: auth/old-login/role/app\ndata: {}\n";
    project.declare(manifests).apply().exits(0);
    let certificate = vault.text("old-ca/cert/ca", "/certificate");
    let role_id = vault.text("auth/old-login/role/app/role-id", "/role_id");

    project
        .change("mounts/old-ca", "mounts/new-ca")
        .run(&["plan"])
        .exits(1)
        .says("still lies in old-ca/");
    project.change("old-", "new-");
    assert_eq!(
        project.changes(),
        [
            "rename auth/new-login/role/app",
            "update ca",
            "update login",
            "rename new-ca/root/generate/internal"
        ]
    );
    project.apply().exits(0);
    assert_eq!(
        (vault.text("new-ca/cert/ca", "/certificate"), vault.count("new-ca/issuers")),
        (certificate, 1)
    );
    assert_eq!(vault.text("auth/new-login/role/app/role-id", "/role_id"), role_id);
    project.assert_settled();
}

#[test]
fn an_alias_is_updated_and_deleted_through_its_id() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    let base = "name: people\npath: sys/auth/people\ndata: {type: userpass}\n---\nname: person\npath: identity/entity/name/person\ndata: {policies: [a]}\n---\n\
        name: team\npath: identity/group\ndata: {name: team, type: external}\n";
    let alias = |kind: &str, owner: &str| {
        format!(
            "---\nname: {kind}\npath: identity/{kind}\ndependencies: [people, {owner}]\ndata: {{name: first, canonical_id: <{owner}:id>, mount_accessor: <people:accessor>}}\n"
        )
    };
    project
        .declare(base.to_owned() + &alias("entity-alias", "person") + &alias("group-alias", "team"))
        .apply()
        .exits(0);
    let aliases = || {
        [
            vault.get("identity/entity/name/person")["aliases"][0].clone(),
            vault.get("identity/group/name/team")["alias"].clone(),
        ]
    };
    let before = aliases();

    // The entity's update answers without an id, which its alias still needs.
    project.change("name: first", "name: second").change("[a]", "[b]").apply().exits(0);
    for (before, after) in before.iter().zip(aliases()) {
        assert_eq!((&after["id"], &after["name"]), (&before["id"], &json!("second")));
    }

    project.run(&["state", "forget", "group-alias"]).exits(0);
    project.apply().exits(0).says("created group-alias");
    assert_eq!(aliases()[1]["id"], before[1]["id"], "an alias that exists is adopted");

    project.declare(base).apply().exits(0).says("deleted entity-alias");
    assert_eq!(
        (vault.count("identity/entity-alias/id"), vault.count("identity/group-alias/id")),
        (0, 0)
    );
    project.change("external", "internal").run(&["plan"]).exits(1).says("change to `type`");
}

#[test]
fn a_transit_key_is_edited_through_its_config() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    project.declare(mount("crypto", "transit") + "---\npath: crypto/keys/k\ndata: {auto_rotate_period: 24h, deletion_allowed: false}\n").apply().exits(0);
    project
        .change("auto_rotate_period: 24h", "type: aes256-gcm96, exportable: true")
        .apply()
        .exits(0);
    let key = vault.get("crypto/keys/k");
    assert_eq!(
        (&key["exportable"], &key["auto_rotate_period"], &key["latest_version"]),
        (&json!(true), &json!(0), &json!(1))
    );

    let applied = project.read("main.yaml");
    project
        .change("aes256-gcm96", "rsa-2048")
        .change("exportable: true", "exportable: false")
        .run(&["plan"])
        .exits(1)
        .says("change to `type`")
        .says("change to `exportable`");
    project
        .declare(mount("crypto", "transit"))
        .run(&["plan"])
        .exits(1)
        .says("deletion_allowed: false");
    project.declare(applied).change(", deletion_allowed: false", "").apply().exits(0);
    project.declare(mount("crypto", "transit")).apply().exits(3);
    project.approve().exits(0);
    assert!(!vault.has("crypto/keys/k"));
}

fn role(data: &str) -> String {
    format!(
        "path: sys/auth/approle\ndata: {{type: approle}}\n---\npath: auth/approle/role/r\ndata: {{{data}}}\n"
    )
}

#[test]
fn a_removed_field_is_cleared_or_reported_as_staying() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    project
        .declare(role("token_policies: [admin], token_ttl: 1h, token_type: batch, role_id: mine"))
        .apply()
        .exits(0);
    project
        .declare(role(""))
        .run(&["plan"])
        .says("- token_ttl: \"1h\"  # cleared on the server")
        .says("- token_type: \"batch\"  # cleared on the server")
        .says("- role_id: (sensitive)  # stays on the server");
    project.apply().exits(0);
    let found = vault.get("auth/approle/role/r");
    assert_eq!(
        (&found["token_policies"], &found["token_ttl"], &found["token_type"]),
        (&json!([]), &json!(0), &json!("default"))
    );
    assert_eq!(vault.text("auth/approle/role/r/role-id", "/role_id"), "mine");
}

#[test]
fn clearing_one_spelling_of_a_field_does_not_undo_the_other() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    for (data, expected) in [
        ("token_policies: [a]", json!(["a"])),
        ("policies: \"b,c\"", json!(["b", "c"])),
        ("", json!([])),
    ] {
        project.declare(role(data)).apply().exits(0);
        assert_eq!(vault.get("auth/approle/role/r")["token_policies"], expected, "{data}");
    }
}

#[test]
fn an_entitys_removed_fields_are_cleared() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    project.declare("path: identity/entity/name/e\ndata: {policies: [a], metadata: {team: x}, disabled: true}").approve().exits(0);
    project
        .declare("path: identity/entity/name/e\ndata: {}")
        .apply()
        .exits(0)
        .lacks("still has a value");
    let entity = vault.get("identity/entity/name/e");
    assert_eq!(
        (&entity["policies"], &entity["metadata"]["team"], &entity["disabled"]),
        (&json!([]), &Value::Null, &json!(false))
    );
}

#[test]
fn an_unchanged_credential_is_not_sent_again() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    let user = "---\npath: sys/auth/people\ndata: {type: userpass}\n---\npath: auth/people/users/u\nrevision: 0\ndata: {password: declared-password, token_ttl: 1h}\n";
    let connection = "---\npath: db/config/c\ndata:\n  plugin_name: postgresql-database-plugin\n  connection_url: postgresql://{{username}}:{{password}}@127.0.0.1:1/x\n  \
        username: first-user\n  password: database-password\n  verify_connection: false\n  allowed_roles: [one]\n";
    project.declare(mount("db", "database") + user + connection).apply().exits(0);
    let logs_in = |password| {
        vault.call("POST", "auth/people/login/u", json!({"password": password})).0 == 200
    };
    let sent_password = || {
        vault
            .proxy
            .take()
            .iter()
            .rfind(|request| request.method == "POST" && request.path() == "/v1/db/config/c")
            .unwrap()
            .json()["password"]
            .clone()
    };
    vault.post("auth/people/users/u/password", json!({"password": "rotated-password"}));

    project.change("1h", "2h").change("[one]", "[two]").apply().exits(0);
    assert!(logs_in("rotated-password"));
    assert_eq!(
        (sent_password(), &vault.get("db/config/c")["allowed_roles"]),
        (Value::Null, &json!(["two"]))
    );

    project
        .change("revision: 0", "revision: 1")
        .change("first-user", "other-user")
        .apply()
        .exits(0);
    assert!(logs_in("declared-password"));
    assert_eq!(sent_password(), "database-password");
}

#[test]
fn a_changed_path_creates_the_new_before_it_deletes_the_old() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    project
        .declare(
            policy("old", "read")
                + "name: p\n---\nname: s\npath: secret/data/old\ndata: {data: {a: b}}\n",
        )
        .apply()
        .exits(0);
    vault.writes();

    assert_eq!(project.change("old", "new").changes(), ["replace p", "replace s"]);
    project.apply().exits(3).says("replaced p").says("held: replace s");
    assert_eq!(vault.writes(), ["POST sys/policies/acl/new", "DELETE sys/policies/acl/old"]);

    // The deletion fails once. The old secret is not lost track of, and the approval still counts.
    vault.proxy.intercept(|request, pass| {
        if request.method == "DELETE" {
            server::Response::json(403, json!({"errors": ["permission denied"]}))
        } else {
            pass()
        }
    });
    project.approve().exits(1);
    vault.proxy.pass_all();
    assert_eq!(project.changes(), ["delete s"]);
    project.apply().exits(0);
    assert_before(&vault.writes(), "POST secret/data/new", "DELETE secret/data/old");
    assert!(vault.has("secret/data/new") && !vault.has("secret/data/old"));
    project.assert_settled();
}

#[test]
fn a_get_runs_at_apply_once_for_each_revision_and_is_never_deleted() {
    let vault = Vault::start();
    vault.post("secret/data/theirs", json!({"data": {"a": "b"}}));
    let project = Project::on(&vault);
    let reads = || {
        vault
            .proxy
            .take()
            .iter()
            .filter(|request| request.path() == "/v1/secret/data/theirs")
            .map(|request| (request.method.clone(), request.body.len()))
            .collect::<Vec<_>>()
    };
    assert_eq!(
        project
            .declare("path: secret/data/theirs\nmethod: GET\nrevision: 0\ndata: {ignored: true}\n")
            .changes(),
        ["read secret/data/theirs"]
    );
    project.apply().exits(0);
    project.apply().exits(0);
    assert_eq!(reads(), [("GET".to_owned(), 0)]);
    project.change("revision: 0", "revision: 1").apply().exits(0);
    assert_eq!(reads().len(), 1);

    assert_eq!(project.declare("").changes(), ["forget secret/data/theirs"]);
    project.apply().exits(0);
    assert!(reads().is_empty() && vault.has("secret/data/theirs"));
}

#[test]
fn removing_kv_metadata_keeps_the_secret() {
    let vault = Vault::start();
    vault.post("secret/data/app", json!({"data": {"a": "b"}}));
    let project = Project::on(&vault);
    project.declare("path: secret/metadata/app\ndata: {max_versions: 3}").apply().exits(0);
    project.declare("").apply().exits(0).says("forgotten");
    assert!(vault.has("secret/data/app"));
}

#[test]
fn what_can_only_be_made_anew_is_a_gated_replacement() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    let log = project.home.path().join("audit").display().to_string();
    let audit = format!(
        "---\npath: sys/audit/file\ndata: {{type: file, options: {{file_path: {log}-1}}}}\n"
    );
    let cas = "---\npath: shell/config/ca\nrevision: 0\ndata: {key_type: ed25519}\n---\npath: certs/root/generate/internal\nrevision: 0\ndata: {common_name: Test, key_type: ec}\n";
    project.declare(mount("shell", "ssh") + &mount("certs", "pki") + &audit + cas).apply().exits(0);
    let key = vault.text("shell/config/ca", "/public_key");

    project.change("audit-1", "audit-2").change("revision: 0", "revision: 1");
    assert_eq!(
        project.changes(),
        [
            "replace certs/root/generate/internal",
            "replace shell/config/ca",
            "replace sys/audit/file"
        ]
    );
    project.apply().exits(3);
    assert_eq!(
        (vault.text("shell/config/ca", "/public_key"), vault.count("certs/issuers")),
        (key.clone(), 1)
    );
    project.approve().exits(0);
    assert_ne!(vault.text("shell/config/ca", "/public_key"), key);
    assert_eq!(vault.get("sys/audit")["file/"]["options"]["file_path"], format!("{log}-2"));
}

#[test]
fn a_rotated_secret_that_would_replace_something_is_held_too() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    let path = |name: &str| project.home.path().join(name).display().to_string();
    project
        .set("COUNTERSIGN_SECRET_LOG__PATH", &path("one"))
        .declare(
            "path: sys/audit/file\ndata: {type: file, options: {file_path: <secret:log.path>}}",
        )
        .apply()
        .exits(0);
    let held = project
        .set("COUNTERSIGN_SECRET_LOG__PATH", &path("two"))
        .run(&["apply", "--format", "json"])
        .exits(3)
        .json();
    assert_eq!(vault.get("sys/audit")["file/"]["options"]["file_path"], path("one"));
    project.run(&["apply", "--approve", held["release_id"].as_str().unwrap()]).exits(0);
    assert_eq!(vault.get("sys/audit")["file/"]["options"]["file_path"], path("two"));
}

#[test]
fn an_undeclared_mount_is_asked_for_its_type() {
    let vault = Vault::start();
    vault.post("sys/mounts/flat", json!({"type": "kv"}));
    let project = Project::on(&vault);
    project.declare("path: flat/keys/k\ndata: {type: a, exportable: true}").apply().exits(0);
    project.change("type: a", "type: b").apply().exits(0);
    assert_eq!(
        vault.writes(),
        ["POST flat/keys/k", "POST flat/keys/k"],
        "it only looks like a transit key"
    );
}

#[test]
fn a_mount_is_not_deleted_from_under_a_declared_resource() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    let secret = "---\npath: flat/x\ndata: {a: b}\n";
    project.declare(mount("flat", "kv") + secret).apply().exits(0);
    project
        .declare(secret)
        .apply()
        .exits(1)
        .says("lies in `sys/mounts/flat`, which this change deletes");
    project.run(&["state", "forget", "sys/mounts/flat"]).exits(0);
    project.apply().exits(0).says("nothing to apply");
    assert!(vault.has("flat/x"));
}

#[test]
fn what_is_already_there_is_neither_taken_over_by_mistake_nor_upgraded() {
    let vault = Vault::start();
    vault.post("sys/mounts/flat", json!({"type": "kv"}));
    vault.post("sys/mounts/crypto", json!({"type": "transit"}));
    vault.post("crypto/keys/theirs", json!({"type": "ed25519"}));
    let project = Project::on(&vault);
    project.declare(mount("flat", "kv-v2")).apply().exits(1).says("exists (type `kv`)");
    project
        .declare("path: crypto/keys/theirs\ndata: {type: aes256-gcm96, exportable: true}")
        .apply()
        .exits(1)
        .says("another `type`");
    assert_eq!(project.change("theirs", "ours").changes(), ["create crypto/keys/ours"]);
    project.apply().exits(0);
    project.change("true", "false").run(&["plan"]).exits(1).says("change to `exportable`");
}

#[test]
fn a_request_that_destroys_is_gated() {
    let vault = Vault::start();
    vault.post("secret/data/app", json!({"data": {"a": "b"}}));
    let project = Project::on(&vault);
    project.declare("path: secret/destroy/app\ndata: {versions: [1]}").apply().exits(3);
    project.apply().exits(3);
    assert!(vault.has("secret/data/app"));
}

#[test]
fn a_null_clears_a_field() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    project.declare("path: auth/token/roles/r\ndata: {token_period: 1h}").apply().exits(0);
    project.change("1h", "null").apply().exits(0);
    assert_eq!(vault.get("auth/token/roles/r")["token_period"], 0);
}

#[test]
fn a_minimum_version_never_rotates_a_key_that_exists() {
    let vault = Vault::start();
    vault.post("sys/mounts/transit", json!({"type": "transit"}));
    vault.post("transit/keys/old", json!({}));
    let key = |name: &str| {
        format!(
            "---\npath: transit/keys/{name}\nignore_failures: true\ndata: {{min_decryption_version: 3, stray: 1}}\n"
        )
    };
    Project::on(&vault)
        .declare(mount("transit", "transit") + &key("old") + &key("new"))
        .apply()
        .exits(0);
    assert_eq!(
        ["old", "new"]
            .map(|name| vault.get(&format!("transit/keys/{name}"))["latest_version"].clone()),
        [1, 3]
    );
}

#[test]
fn lockout_settings_in_a_tune_are_checked_and_repaired() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    project.declare("path: sys/auth/up\ndata: {type: userpass}\n---\npath: sys/auth/up/tune\ndata: {user_lockout_config: {lockout_disable: 'True', lockout_treshold: 3}}");
    project.run(&["plan"]).exits(0).says("Vault ignores `lockout_treshold`");
    project.apply().exits(0);
    vault.post("sys/auth/up/tune", json!({"user_lockout_config": {"lockout_threshold": "9"}}));
    project.run(&["refresh", "--all", "--repair"]).exits(0);
    let tuned = vault.get("sys/auth/up/tune");
    assert_eq!(
        [&tuned["user_lockout_disable"], &tuned["user_lockout_threshold"]],
        [&json!(true), &json!(0)]
    );
}
