//! The manifest format on a real Vault: fields, templates, order, failures and the gate.

use crate::support::server::Response;
use crate::support::vault::assert_before;
use crate::support::*;

const EVERY_SHAPE: &str = r#"
path: sys/policies/acl/reporting
data:
  policy: |
    path "reports/*" { capabilities = ["read"] }
---
path: sys/mounts/flat
data: {type: kv}
---
name: ci-token
path: auth/token/create
data: {policies: [reporting], ttl: 2h}
---
name: stored-token
path: flat/ci
dependencies: [ci-token]
data:
  token: <ci-token:client_token>
---
path: sys/mounts/crypto
data: {type: transit, description: Keys}
---
path: crypto/keys/ledger
dependencies: [sys/mounts/crypto]
data: {type: chacha20-poly1305}
---
path: sys/auth/approle
data: {type: approle}
---
path: auth/approle/role/reporter
dependencies: [sys/auth/approle]
data: {policies: [reporting], secret_id_ttl: 2h, secret_id_num_uses: 5}
---
path: auth/approle/role/reporter/secret-id
dependencies: [auth/approle/role/reporter]
data: {}
---
path: sys/mounts/reports
data: {type: kv, options: {version: "2"}}
---
path: reports/data/login
dependencies: [sys/mounts/reports, auth/approle/role/reporter/secret-id]
data:
  data:
    id: <auth/approle/role/reporter/secret-id:secret_id>
---
path: sys/mounts/db
data: {type: database}
---
path: db/config/main
dependencies: [sys/mounts/db]
data:
  plugin_name: postgresql-database-plugin
  connection_url: postgresql://{{username}}:{{password}}@127.0.0.1:1/main
  username: admin
  password: first-password
  allowed_roles: [reader]
  verify_connection: false
---
path: db/roles/reader
dependencies: [db/config/main]
data:
  db_name: main
  creation_statements:
    - CREATE USER "{{name}}" PASSWORD '{{password}}';
  default_ttl: 2h
---
path: identity/entity/name/batch
data: {policies: [reporting]}
---
path: identity/group/name/analysts
data: {type: internal, policies: [reporting]}
"#;

#[test]
fn every_shape_applies_and_a_second_apply_sends_no_write() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    project
        .declare(EVERY_SHAPE)
        .run(&["plan", "--detailed-exitcode"])
        .exits(2)
        .says("16 to create");
    assert!(vault.proxy.take().is_empty(), "a plan sends nothing");
    project.apply().exits(0).says("16 applied");

    let token = vault.text("flat/ci", "/token");
    let secret_id = vault.text("reports/data/login", "/data/id");
    assert_eq!(
        vault.post("auth/token/lookup", json!({"token": token}))["data"]["policies"],
        json!(["default", "reporting"])
    );
    vault.post("auth/approle/login", json!({"role_id": vault.text("auth/approle/role/reporter/role-id", "/role_id"), "secret_id": secret_id}));
    assert_eq!(vault.text("crypto/keys/ledger", "/type"), "chacha20-poly1305");
    assert_eq!(vault.get("db/roles/reader")["default_ttl"], 7200);
    assert_eq!(vault.get("identity/group/name/analysts")["policies"], json!(["reporting"]));

    let writes_so_far = (vault.writes().len(), project.log().len());
    assert_eq!(writes_so_far.0, 16);
    project.apply().exits(0).says("nothing to apply");
    assert_eq!((vault.writes().len(), project.log().len()), (0, writes_so_far.1));
    project.assert_settled();
    assert_eq!(project.condition("vault", "Ready"), "True Succeeded");
}

#[test]
fn removing_everything_goes_children_first_and_forgets_what_lives_on() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    project.declare(EVERY_SHAPE).apply().exits(0);
    let secrets = [
        vault.text("flat/ci", "/token"),
        vault.text("reports/data/login", "/data/id"),
        "first-password".into(),
    ];
    project.run(&["state", "show"]).exits(0);
    vault.writes();

    project
        .declare("")
        .run(&["apply"])
        .exits(1)
        .says("no manifest was found")
        .says("--allow-empty");
    project.approve().exits(0).says("forgotten ci-token").says("deleted crypto/keys/ledger");
    let writes = vault.writes();
    for (child, parent) in [
        ("db/roles/reader", "db/config/main"),
        ("sys/mounts/db", "db/config/main"),
        ("flat/ci", "sys/mounts/flat"),
        ("auth/approle/role/reporter", "sys/auth/approle"),
    ] {
        assert_before(&writes, &format!("DELETE {child}"), &format!("DELETE {parent}"));
    }
    assert!(!vault.has("sys/mounts/db") && !vault.has("identity/entity/name/batch"));
    project.assert_settled();
    assert_hidden(&secrets.each_ref().map(String::as_str), &project.transcript.borrow());
}

#[test]
fn templates_keep_types_at_any_depth_and_search_data_auth_and_the_read_back() {
    let vault = Vault::start();
    vault.post("sys/policies/acl/aaa", json!({"policy": "# none"}));
    let project = Project::on(&vault);
    let manifests = r#"
name: token
path: auth/token/create
data: {policies: [aaa], ttl: 720h}
---
name: listing
method: get
path: sys/policies/acl/?list=true
data: {}
---
name: people
path: sys/auth/people
data: {type: userpass}
---
path: sys/mounts/flat
data: {type: kv}
---
path: flat/all
dependencies: [token, listing, people]
data:
  nested: [{seconds: <token:lease_duration>}, [<token:renewable>]]
  list: <token:token_policies>
  first: <listing:keys.0>
  nothing: <token:metadata>
  accessor: <people:accessor>
  markup: <a:b>x</a:b>
"#;
    project.declare(manifests).apply().exits(0);
    let accessor = vault.text("sys/auth/people", "/accessor");
    let expected = json!({"nested": [{"seconds": 2_592_000}, [true]], "list": ["aaa", "default"], "first": "aaa", "nothing": null, "accessor": accessor, "markup": "<a:b>x</a:b>"});
    assert_eq!(vault.get("flat/all"), expected);
    vault.writes();
    project.apply().exits(0);
    assert_eq!(vault.writes(), [""; 0], "a number must not change by being stored");

    project
        .change("keys.0", "kesy.0")
        .apply()
        .exits(1)
        .says("main.yaml:23:10")
        .says("has no `kesy.0`");
}

#[test]
fn a_revision_applies_again_and_what_reads_the_reply_follows() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    let manifests = "name: token\npath: auth/token/create\nrevision: 0\ndata: {}\n---\nname: copy\npath: secret/data/copy\ndependencies: [token]\ndata: {data: {token: <token:client_token>}}\n";
    project.declare(manifests).apply().exits(0);
    let first = vault.text("secret/data/copy", "/data/token");

    let plan = project.change("revision: 0", "revision: 1").plan();
    assert_eq!(
        (
            &plan["changes"][0]["name"],
            &plan["changes"][0]["follow_up"],
            &plan["changes"][0]["fingerprint"]
        ),
        (&json!("copy"), &json!(true), &Value::Null)
    );
    project.run(&["plan"]).says("(known after apply)");
    project.apply().exits(0).says("updated token").says("updated copy");
    assert_ne!(vault.text("secret/data/copy", "/data/token"), first);
}

#[test]
fn a_secret_comes_from_the_environment_and_a_rotation_is_sent_once() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    project.declare(
        policy("other", "read")
            + "---\npath: secret/data/app\ndata: {data: {key: <secret:app-secrets.ssh-key.pub>}}\n",
    );
    project
        .apply()
        .exits(1)
        .says("main.yaml:10")
        .says("set COUNTERSIGN_SECRET_APP_SECRETS__SSH_KEY_PUB");
    assert_eq!(vault.writes(), [""; 0]);

    for value in ["first-value", "second-value"] {
        project.set("COUNTERSIGN_SECRET_APP_SECRETS__SSH_KEY_PUB", value).apply().exits(0);
        project.apply().exits(0).says("nothing to apply");
        assert_eq!(vault.text("secret/data/app", "/data/key"), value);
    }
    assert_eq!(vault.get("secret/data/app")["metadata"]["version"], 2);
    assert_hidden(&["first-value", "second-value"], &project.transcript.borrow());
}

#[test]
fn a_resource_named_secret_keeps_the_formats_meaning() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    project.declare("name: secret\npath: identity/entity/name/e\ndata: {}\n---\npath: secret/data/x\ndependencies: [secret]\ndata: {data: {id: <secret:id>}}\n").apply().exits(0);
    assert_eq!(
        vault.text("secret/data/x", "/data/id"),
        vault.text("identity/entity/name/e", "/id")
    );
}

#[test]
fn a_404_or_405_on_delete_drops_the_entry() {
    let vault = Vault::start();
    vault.post("sys/mounts/gone", json!({"type": "kv"}));
    let project = Project::on(&vault);
    // Whatever the table says, a server may not support a DELETE.
    vault.proxy.intercept(|request, pass| {
        match request.method == "DELETE" && request.path().contains("acl") {
            true => Response::json(405, json!({"errors": ["unsupported operation"]})),
            false => pass(),
        }
    });
    project
        .declare(
            policy("p", "read")
                + "---\npath: gone/x\ndata: {a: b}\n---\npath: auth/token/tidy\ndata: {}\n",
        )
        .apply()
        .exits(0);
    vault.call("DELETE", "sys/mounts/gone", Value::Null);
    project
        .declare("")
        .approve()
        .exits(0)
        .says("it was gone already")
        .says("forgotten sys/policies/acl/p")
        .says("lives on");
    project.assert_settled();
}

#[test]
fn a_failure_stops_new_work_and_the_next_run_finishes() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    project.write("countersign.yaml", "vault: {concurrency: 1}");
    let later = policy("later", "read") + "dependencies: [sys/policies/acl/first]\n";
    project.declare(policy("first", "read") + &policy("broken", "nonsense") + &later);
    project
        .apply()
        .exits(1)
        .says("failed: create sys/policies/acl/broken")
        .says("skipped: create sys/policies/acl/later");
    assert!(!vault.has("sys/policies/acl/later"));
    assert_eq!(
        (project.condition("vault", "Ready"), &project.status("vault")["consecutiveFailures"]),
        ("False Failed".into(), &json!(1))
    );

    project.change("nonsense", "read").apply().exits(0);
    assert!(vault.has("sys/policies/acl/later"));
    assert_eq!(project.status("vault")["consecutiveFailures"], 0);
}

#[test]
fn an_ignored_failure_is_shown_holds_its_dependants_and_is_tried_again() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    let optional = "---\nname: optional\npath: later/x\nignore_failures: true\ndata: {a: b}\n";
    project.declare(
        policy("rest", "read")
            + optional
            + &policy("needs-it", "read")
            + "dependencies: [optional]\n",
    );
    project
        .apply()
        .exits(0)
        .says("failed (ignored): create optional")
        .says("skipped: create sys/policies/acl/needs-it");
    assert!(vault.has("sys/policies/acl/rest") && !vault.has("sys/policies/acl/needs-it"));
    assert!(project.status("vault")["failures"]["optional"].as_str().unwrap().contains("404"));

    vault.post("sys/mounts/later", json!({"type": "kv"}));
    project.apply().exits(0).says("created optional");
    assert!(vault.has("sys/policies/acl/needs-it"));
}

#[test]
fn a_destructive_change_is_held_while_unrelated_ones_go_on() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    project
        .declare(
            mount("certs", "pki")
                + "---\npath: certs/roles/web\ndata: {allow_any_name: true}\n"
                + &policy("p", "read"),
        )
        .apply()
        .exits(0);

    let id = project.declare(policy("p", "list")).plan_id();
    project
        .run(&["apply", "--auto-approve"])
        .exits(3)
        .says(&format!("--approve {id}"))
        .says("waits for `sys/mounts/certs`");
    assert!(
        vault.has("certs/roles/web")
            && vault.text("sys/policies/acl/p", "/policy").contains("list")
    );
    assert_eq!(project.condition("vault", "AwaitingApproval"), "True ApprovalRequired");
    assert_eq!(project.status("vault")["lastPlan"]["id"], id);

    project
        .change("list", "sudo")
        .run(&["apply", "--approve", &"0".repeat(32)])
        .exits(3)
        .says("PlanChangedSinceApproval");
    assert!(
        vault.has("sys/mounts/certs")
            && !vault.text("sys/policies/acl/p", "/policy").contains("sudo"),
        "a wrong id applies nothing"
    );

    // The id that the reviewers saw still works after the ungated part has gone ahead.
    project.run(&["apply", "--approve", &id, "--reason", "unused"]).exits(0);
    assert!(!vault.has("sys/mounts/certs"));
    let entry = &project.log()[0];
    assert_eq!(
        (&entry["override"], &entry["reason"], &entry["approvers"]),
        (&json!(true), &json!("unused"), &json!(["operator"]))
    );
    project.run(&["apply", "--approve", &id]).exits(1).says("nothing was applied");
}

#[test]
fn loosening_the_gate_is_itself_gated() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    project
        .write("countersign.yaml", "approval: {vault: manual}")
        .declare(mount("a", "kv"))
        .apply()
        .exits(3);
    project.approve().exits(0);

    project.write("countersign.yaml", "approval: {vault: auto}").declare(policy("p", "read"));
    assert_eq!(
        project.changes(),
        ["delete sys/mounts/a", "create sys/policies/acl/p", "update approval"]
    );
    project.apply().exits(3);
    project.apply().exits(3);
    assert!(vault.has("sys/mounts/a") && !vault.has("sys/policies/acl/p"));
    project.approve().exits(0);
    project.declare(mount("b", "kv")).apply().exits(0);
    project.declare(policy("p", "read")).apply().exits(0).says("deleted sys/mounts/b");
}

#[test]
fn a_target_brings_in_what_it_depends_on_and_nothing_else() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    project.declare(
        mount("flat", "kv") + "---\npath: flat/x\ndata: {a: b}\n" + &policy("other", "read"),
    );
    project.run(&["apply", "--target", "flat/y"]).exits(1).says("did you mean `flat/x`?");
    project.run(&["apply", "--target", "flat/x"]).exits(0);
    assert_eq!(vault.writes(), ["POST sys/mounts/flat", "POST flat/x"]);
    assert_eq!(project.changes(), ["create sys/policies/acl/other"]);
}

#[test]
fn diffs_go_by_field_and_line_and_masked_values_still_show_that_they_changed() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    project.declare(policy("p", "read") + "---\npath: secret/data/app\ndata: {data: {kept: same-value, changed: first-value}}\n").apply().exits(0);
    project.change("first-value", "other-value").change("\"read\"", "\"list\"");
    for format in ["text", "markdown"] {
        project
            .run(&["plan", "--format", format])
            .exits(0)
            .says("+ data.changed: (sensitive)")
            .lacks("data.kept")
            .says("-     capabilities = [\"read\"]")
            .lacks("- path \"apps")
            .lacks("\u{1b}");
    }
    project.plan();
    project.run(&["state", "show"]).says("masked:");
    assert_hidden(&["first-value", "other-value", "same-value"], &project.transcript.borrow());
}

#[test]
fn a_value_that_the_server_echoes_is_hidden() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    project
        .set("COUNTERSIGN_SECRET_A__B", "Echoed-Canary")
        .declare("path: auth/token/roles/r\ndata: {token_type: <secret:a.b>}\n");
    project.apply().exits(1).says("(sensitive)").lacks("Echoed-Canary");
    project.run(&["status"]).says("(sensitive)").lacks("Echoed-Canary");
}
