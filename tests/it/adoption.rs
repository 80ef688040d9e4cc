//! Getting in, and out: `import`, `--unmanaged`, `deletion_policy` and the gitops plugin's state.

use sha2::{Digest, Sha256};

use crate::support::postgres::Postgres;
use crate::support::*;

fn fill_in(project: &Project, manifests: &str) {
    for variable in
        manifests.split_whitespace().filter(|word| word.starts_with("COUNTERSIGN_SECRET_"))
    {
        let value = [
            ("DATABASE", postgres::PASSWORD),
            ("LDAP", corpus::BIND_PASSWORD),
            ("", "user-password-canary"),
        ]
        .into_iter()
        .find(|(part, _)| variable.contains(part))
        .unwrap()
        .1;
        project.set(variable.trim_end_matches([',', ';']), value);
    }
}

/// Everything that the manifests name, as the server has it, less what each server chooses for itself.
fn configuration(vault: &Vault, manifests: &str) -> Vec<(String, Value)> {
    let paths = manifests
        .lines()
        .filter_map(|line| line.strip_prefix("path: "))
        .filter(|path| !path.ends_with("-alias"));
    let read = |path: &str| {
        let mut object = vault.get(if path.starts_with("sys/audit") { "sys/audit" } else { path });
        let fields = object.as_object_mut().unwrap_or_else(|| panic!("{path} is missing"));
        fields.retain(|name, _| {
            ![
                "id",
                "uuid",
                "accessor",
                "keys",
                "modify_index",
                "last_vault_rotation",
                "signature_bits",
            ]
            .contains(&name.as_str())
                && !name.ends_with("_time")
        });
        if path.starts_with("sys/policies/") {
            // OpenBao counts and dates the writes of each policy.
            fields.retain(|name, _| name != "version" && name != "modified");
        }
        for (name, value) in fields {
            match name.as_str() {
                "aliases" => {
                    *value = value
                        .as_array()
                        .unwrap()
                        .iter()
                        .map(|alias| json!([alias["name"], alias["mount_path"]]))
                        .collect();
                }
                "alias" => *value = json!([value["name"], value["mount_path"]]),
                _ if name.ends_with("_ids") => *value = json!(value.as_array().map_or(0, Vec::len)),
                _ if value.is_array() => {
                    value.as_array_mut().unwrap().sort_by_key(Value::to_string);
                }
                _ => {}
            }
        }
        // Unset is unset, however it is spelt; and old names only repeat the new ones.
        object.as_object_mut().unwrap().retain(|name, value| {
            !([json!(null), json!([]), json!({})].contains(value)
                || (path.starts_with("auth/")
                    && path.contains("/role/")
                    && ["policies", "ttl"].contains(&name.as_str())))
        });
        (path.to_owned(), object)
    };
    paths.map(read).collect()
}

#[test]
fn an_import_changes_nothing_where_it_came_from_and_rebuilds_it_elsewhere() {
    let (vault, database) = (Vault::start(), Postgres::start());
    let origin = Project::on(&vault);
    corpus::declare(&origin, &database);
    origin.apply().exits(0);
    vault.post("auth/userpass/users/visitor", json!({"password": "user-password-canary"}));
    vault.post("auth/userpass/login/visitor", json!({"password": "user-password-canary"}));
    let unmanaged = origin.run(&["refresh", "--unmanaged", "--format", "json"]).exits(0).json();
    assert_eq!(
        unmanaged["unmanaged"]["objects"]
            .as_array()
            .unwrap()
            .iter()
            .map(|object| &object["path"])
            .collect::<Vec<_>>(),
        ["auth/userpass/users/visitor", "sys/mounts/secret"]
    );

    let project = Project::on(&vault);
    vault.proxy.take();
    let manifests = project.run(&["import"]).exits(0).says("path: rabbitmq/roles/app").stdout;
    let requests = vault.proxy.take();
    assert!(requests.iter().all(|request| {
        request.method == "GET"
            && !["/v1/kv1/", "/v1/kv2/data", "/v1/kv2/metadata"]
                .iter()
                .any(|start| request.path().starts_with(start))
    }));
    assert_hidden(&[corpus::KV_CANARY, postgres::PASSWORD], &manifests);
    let tidy = "---\npath: pki/roles/web-0\ndependencies:\n- sys/mounts/pki\ndata:\n  allow_localhost: false\n  allow_subdomains: true\n  allowed_domains:\n  - b.test\n  - a.test\n  key_usage:\n  - DigitalSignature\n  max_ttl: 1h\n---";
    for expected in [
        tidy,
        "# FILL IN: `password` is a credential",
        "mount_accessor: <sys/auth/userpass:accessor>",
        "- database/config/pg\n",
        "- sys/policies/acl/team-0\n",
    ] {
        assert!(manifests.contains(expected), "{expected} is not in {manifests}");
    }
    assert!(!manifests.contains("entity_") || !manifests.contains("name/entity_"));
    project.declare(&manifests).run(&["validate"]).exits(0).lacks("warning");
    project.apply().exits(1).says("COUNTERSIGN_SECRET_DATABASE_CONFIG_PG__PASSWORD");
    fill_in(&project, &manifests);
    let live = project.run(&["plan", "--live", "--format", "json"]).exits(0).json();
    assert!(
        live["findings"].as_array().unwrap().iter().all(|finding| finding["kind"] == "exists"),
        "{:#}",
        live["findings"]
    );

    let keys = || {
        ["transit/keys/key-0", "auth/approle/role/app-0/role-id", "ssh/config/ca", "pki/cert/ca"]
            .map(|path| vault.get(path).to_string())
            .concat()
            + &vault.text("database/static-creds/static", "/password")
    };
    let (keys_before, before) = (keys(), configuration(&vault, &manifests));
    project.apply().exits(0);
    assert_eq!((keys(), project.drifted(), origin.drifted()), (keys_before, vec![], vec![]));
    assert_eq!(configuration(&vault, &manifests), before);

    let empty = Vault::start();
    let rebuilt = Project::on(&empty);
    fill_in(rebuilt.declare(&manifests), &manifests);
    rebuilt.apply().exits(0);
    for (rebuilt, original) in configuration(&empty, &manifests).into_iter().zip(before) {
        assert_eq!(rebuilt, original);
    }
    assert_eq!(rebuilt.run(&["import", "/"]).exits(0).stdout, manifests);
}

fn lockout(threshold: &str) -> Value {
    json!({"user_lockout_config": {"lockout_threshold": threshold, "lockout_duration": "5m"}})
}

/// A Vault with settings that read back differently from how they are written.
fn vault_with_awkward_settings() -> Vault {
    let vault = Vault::start();
    for (path, kind) in [
        ("auth/userpass", "userpass"),
        ("auth/approle", "approle"),
        ("auth/github", "github"),
        ("mounts/transit", "transit"),
        ("mounts/ssh", "ssh"),
    ] {
        vault.post(&format!("sys/{path}"), json!({"type": kind}));
    }
    let accessor = vault.text("sys/mounts/auth/userpass", "/accessor");
    for (path, body) in [
        ("sys/auth/userpass/tune", lockout("9")),
        ("sys/auth/token/tune", json!({"default_lease_ttl": "2h"})),
        ("auth/approle/role/old", json!({"local_secret_ids": true})),
        ("auth/github/map/teams/ops", json!({"value": "default"})),
        ("transit/keys/k", json!({})),
        ("transit/keys/k/rotate", json!({})),
        ("transit/keys/k/rotate", json!({})),
        (
            "transit/keys/k/config",
            json!({"min_decryption_version": 2, "min_encryption_version": 3}),
        ),
        ("transit/cache-config", json!({"size": 100})),
        ("ssh/roles/otp", json!({"key_type": "otp", "default_user": "u"})),
        ("ssh/config/zeroaddress", json!({"roles": ["otp"]})),
        ("sys/quotas/config", json!({"enable_rate_limit_response_headers": true})),
        (
            "sys/config/cors",
            json!({"allowed_origins": ["http://127.0.0.1"], "allowed_headers": ["X-A"]}),
        ),
        ("identity/oidc/assignment/a", json!({})),
        ("identity/oidc/client/c", json!({"assignments": ["a"]})),
        (
            "sys/policies/acl/own",
            json!({"policy": format!("path \"a/{{{{identity.entity.aliases.{accessor}.name}}}}\" {{ capabilities = [\"read\"] }}")}),
        ),
    ] {
        vault.post(path, body);
    }
    let client = vault.get("identity/oidc/client/c");
    vault.post("identity/oidc/provider/p", json!({"allowed_client_ids": [client["client_id"]]}));
    vault
}

#[test]
fn settings_that_do_not_read_back_as_they_are_written_are_imported_and_rebuilt() {
    let vault = vault_with_awkward_settings();
    let client = vault.get("identity/oidc/client/c");
    let project = Project::on(&vault);
    let import = project
        .run(&["import"])
        .exits(0)
        .says("contains the accessor of `sys/auth/userpass`")
        .says("<identity/oidc/client/c:client_id>");
    let manifests = import.lacks(client["client_secret"].as_str().unwrap()).stdout;
    let settings = |vault: &Vault| {
        let paths = [
            "sys/auth/userpass/tune",
            "sys/auth/token/tune",
            "auth/approle/role/old",
            "auth/github/map/teams/ops",
            "transit/cache-config",
            "ssh/config/zeroaddress",
            "sys/quotas/config",
            "sys/config/cors",
        ];
        let key = vault.get("transit/keys/k");
        (
            paths.map(|path| vault.get(path)),
            ["latest_version", "min_encryption_version"].map(|field| key[field].clone()),
        )
    };
    let before = settings(&vault);
    project.declare(&manifests).apply().exits(0);
    assert_eq!((settings(&vault), vault.get("identity/oidc/client/c")), (before.clone(), client));

    let empty = Vault::start();
    let rebuilt = Project::on(&empty);
    rebuilt.declare(&manifests).apply().exits(0);
    assert_eq!(settings(&empty), before);
    assert_eq!(
        empty.get("identity/oidc/provider/p")["allowed_client_ids"][0],
        empty.get("identity/oidc/client/c")["client_id"]
    );

    vault.post("sys/auth/userpass/tune", lockout("50"));
    vault.post("sys/auth/approle/tune", lockout("50"));
    vault.post("auth/approle/role/old", json!({"token_ttl": 60}));
    project.run(&["refresh", "--all", "--repair"]).exits(0).says("token_ttl: 0  # as applied");
    assert_eq!((settings(&vault), project.drifted()), (before, vec![]));
    assert_eq!(vault.get("sys/auth/approle/tune")["user_lockout_threshold"], 0);
}

fn with_policies_and_a_key(vault: &Vault) -> Project {
    let project = Project::on(vault);
    project
        .declare(
            policy("team/a", "read")
                + &policy("teams", "read")
                + &mount("transit", "transit")
                + "---\npath: transit/keys/k\ndata: {}",
        )
        .apply()
        .exits(0);
    project
}

#[test]
fn an_import_takes_a_mount_or_a_folder() {
    let vault = Vault::start();
    let project = with_policies_and_a_key(&vault);
    let paths = |args: &[&str]| {
        project
            .run(&[&["import"], args].concat())
            .exits(0)
            .stdout
            .lines()
            .filter_map(|line| line.strip_prefix("path: ").map(str::to_owned))
            .collect::<Vec<_>>()
    };
    assert_eq!(paths(&["sys/policies/acl/team/"]), ["sys/policies/acl/team/a"]);
    assert_eq!(paths(&["transit"]), ["sys/mounts/transit", "transit/keys/k"]);
    assert_eq!(
        paths(&["sys/mounts/transit", "sys/policies/acl/teams"]),
        ["sys/policies/acl/teams", "sys/mounts/transit", "transit/keys/k"]
    );
}

#[test]
fn an_import_leaves_out_a_credential() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    let connection = json!({"plugin_name": "postgresql-database-plugin", "connection_url": "postgresql://127.0.0.1:1/a", "verify_connection": false, "extra": "-----BEGIN PRIVATE KEY-----\nkey-canary"});
    vault.post("sys/mounts/db", json!({"type": "database"}));
    vault.post("db/config/a", connection);
    project.run(&["import", "db"]).exits(0).says("`extra` is a credential").lacks("key-canary");
}

#[test]
fn an_import_says_what_it_could_not_take() {
    let vault = Vault::start();
    let project = with_policies_and_a_key(&vault);
    project.run(&["import", "secret/data/app"]).exits(1).says("nothing to import");
    project.run(&["import", "a/../b"]).exits(1).says("`..`");

    project
        .set("VAULT_TOKEN", &vault.token_with(&crate::live::read_only_policy()))
        .run(&["import"])
        .exits(0)
        .says("transit/keys/k");
    let narrow =
        vault.token_with("path \"sys/policies/acl/*\" { capabilities = [\"list\", \"read\"] }");
    project
        .set("VAULT_TOKEN", &narrow)
        .run(&["import"])
        .exits(1)
        .says("path: sys/policies/acl/teams")
        .says("`sys/mounts` is left out");
}

#[test]
fn an_orphan_is_only_forgotten() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    let engine = mount("kv", "kv");
    let secret = "---\npath: kv/app\ndata: {a: b}\n";
    let token = "---\npath: auth/token/create\ndata: {}\n";
    project.declare(engine.clone() + secret + token).apply().exits(0);
    vault.proxy.take();
    let orphan = |manifest: &str| format!("{manifest}deletion_policy: orphan\n");
    project
        .declare(engine.clone() + &orphan(secret) + &orphan(token))
        .run(&["plan"])
        .says("+ (deletion_policy): \"orphan\"");
    project.apply().exits(0);
    project
        .declare("")
        .run(&["plan", "--allow-empty"])
        .exits(1)
        .says("would be lost with `sys/mounts/kv`");
    project.declare(orphan(&engine) + &orphan(secret)).apply().exits(0);
    assert_eq!(project.declare("").changes(), ["forget kv/app", "forget sys/mounts/kv"]);
    project.apply().exits(0);
    assert!(vault.writes().is_empty() && vault.has("kv/app"));
    project
        .declare(engine + "deletion_policy: keep")
        .run(&["validate"])
        .exits(1)
        .says("use one of delete, orphan");
}

#[test]
fn the_gitops_plugins_state_is_taken_in_and_nothing_is_made_again() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    let (mut records, mut manifests) = (json!({}), String::new());
    // As the plugin would apply and record it.
    let mut applied = |name: &str, path: &str, sent: Value, declared: Value| {
        let digest = Sha256::digest(
            json!({"data": sent, "revision": 0}).to_string().replace('<', "\\u003c"),
        );
        records[name] = json!({"data_digest": hex::encode(digest), "dependencies": null, "path": path, "response_data": vault.post(path, sent)["data"]});
        if !declared.is_null() {
            manifests += &format!(
                "---\n{}\n",
                json!({"name": name, "path": path, "data": declared, "dependencies": if name == "copy" { json!(["login"]) } else { json!([]) }})
            );
        }
        records[name]["response_data"].clone()
    };
    let mut same = |name: &str, path: &str, body: Value| applied(name, path, body.clone(), body);
    same("approle", "sys/auth/approle", json!({"type": "approle", "description": "a < b"}));
    same("pki", "sys/mounts/pki", json!({"type": "pki"}));
    same("role", "auth/approle/role/app", json!({"token_ttl": "1h", "policies": "B,a"}));
    same("token", "auth/token/create-orphan", json!({"ttl": "1h"}));
    let login = same("login", "auth/approle/role/app/secret-id", json!({}));
    applied(
        "copy",
        "secret/data/app",
        json!({"data": {"id": login["secret_id"]}}),
        json!({"data": {"id": "<login:secret_id>"}}),
    );
    applied(
        "ca",
        "pki/root/generate/internal",
        json!({"common_name": "Old", "key_type": "ec"}),
        json!({"common_name": "New", "key_type": "ec"}),
    );
    applied(
        "edited",
        "sys/policies/acl/edited",
        json!({"policy": "# old"}),
        json!({"policy": "# new"}),
    );
    applied("dropped", "sys/policies/acl/dropped", json!({"policy": "# old"}), Value::Null);
    project
        .declare(&manifests)
        .write("../plugin.json", json!({"resources": records}).to_string())
        .write("../other.json", "{\"secret\": \"file-canary\"}");
    project.run(&["state", "init"]).exits(0);

    let import = |file: &str| project.run(&["state", "import", file, "--from", "gitops-plugin"]);
    import("../other.json").exits(1).says("not a state file of the gitops plugin").lacks("canary");
    import("../plugin.json")
        .exits(0)
        .says("Imported 8 resources")
        .says("`ca` differs")
        .says("`dropped` is in no manifest");
    assert_eq!(project.changes(), ["update edited"]);
    project.apply().exits(0);
    assert_eq!(vault.writes(), ["POST sys/policies/acl/edited"]);
    import("../plugin.json").exits(0).says("Imported 0 resources");
    assert_eq!(project.drifted(), [""; 0]);

    project.declare(manifests + "---\npath: secret/data/second\ndependencies: [login]\ndata: {data: {id: <login:secret_id>}}").apply().exits(0);
    assert_eq!(vault.get("secret/data/second")["data"]["id"], login["secret_id"]);
    assert_hidden(
        &[login["secret_id"].as_str().unwrap()],
        &(project.run(&["state", "show"]).stdout + &project.transcript.borrow()),
    );
}
