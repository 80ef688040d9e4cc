//! Where OpenBao differs from Vault. Each story runs on a Vault behind a proxy that answers as OpenBao does,
//! or on OpenBao itself if `scripts/check-server` names it.

use std::collections::BTreeMap;
use std::sync::Mutex;

use crate::support::server::{Request, Response};
use crate::support::*;
use crate::vault_paths::{at, auth};

/// A server that acts as OpenBao through its proxy, by `imitation` if it is Vault.
fn start(
    imitation: impl Fn(&Request, &dyn Fn() -> Response) -> Response + Send + Sync + 'static,
) -> Vault {
    let server = Vault::start();
    if !vault::is_openbao() {
        server.proxy.intercept(imitation);
    }
    server
}

/// Sends a request as a person would, through the proxy.
fn by_hand(server: &Vault, method: &str, path: &str, body: Value) -> Value {
    let request =
        http().request(method.parse().unwrap(), format!("{}/v1/{path}", server.proxy.url));
    let request = request.header("X-Vault-Token", &server.token);
    let reply = if body.is_null() { request } else { request.json(&body) }.send().unwrap();
    reply.json::<Value>().unwrap_or_default()["data"].take()
}

fn edited(reply: Response, edit: impl FnOnce(&mut Value)) -> Response {
    let Ok(mut body) = serde_json::from_slice(&reply.body) else { return reply };
    edit(&mut body);
    Response::json(reply.status, body)
}

#[test]
fn a_made_up_token_fails_the_doctor() {
    let server = start(|_, pass| match pass() {
        reply if reply.status == 403 => {
            Response::json(403, json!({"errors": ["permission denied"]}))
        }
        reply => reply,
    });
    let project = Project::on(&server);
    project
        .declare(policy("p", "read"))
        .set("VAULT_TOKEN", "s.made-up")
        .run(&["doctor"])
        .exits(1)
        .says("the token is invalid");
    let bare =
        server.post("auth/token/create", json!({"policies": ["p"], "no_default_policy": true}));
    project
        .set("VAULT_TOKEN", bare["auth"]["client_token"].as_str().unwrap())
        .run(&["doctor"])
        .says("logged in");
}

#[test]
fn a_list_with_a_pagination_limit_is_read_to_its_end() {
    let server = start(|request, pass| {
        edited(pass(), |reply| {
            let after = request.query().remove("after").unwrap_or_default();
            if let Some(keys) = reply.pointer_mut("/data/keys").and_then(Value::as_array_mut) {
                keys.retain(|key| key.as_str().unwrap() > after.as_str());
                keys.truncate(2);
            }
        })
    });
    server.post("sys/auth/approle", json!({"type": "approle"}));
    (0..6).for_each(|n| _ = server.post(&format!("auth/approle/role/r{n}"), json!({})));
    let rule = |more: &str| {
        format!(
            "path \"*\" {{\ncapabilities = [\"read\", \"list\", \"create\", \"update\"]\n{more}\n}}"
        )
    };
    let project = Project::on(&server);
    project.set(
        "VAULT_TOKEN",
        &server.token_with(&rule(if vault::is_openbao() { "pagination_limit = 2" } else { "" })),
    );
    assert_eq!(
        project
            .run(&["import", "auth/approle"])
            .exits(0)
            .stdout
            .matches("path: auth/approle/role/")
            .count(),
        6
    );
    let listing = "---\nname: roles\npath: auth/approle/role?list=true\nmethod: GET\n";
    project
        .declare(
            at("secret/data/last", "data: {name: '<roles:keys.5>'}")
                + "dependencies: [roles]\n"
                + listing,
        )
        .apply()
        .exits(0);
    assert_eq!(server.text("secret/data/last", "/data/name"), "r5");
}

#[test]
fn a_policys_version_is_no_drift_and_is_sent_where_it_is_required() {
    let version = Mutex::new(0);
    let server = start(move |request, pass| {
        let mut version = version.lock().unwrap();
        match request.method.as_str() {
            _ if !request.path().ends_with("/acl/p") => pass(),
            "POST" if request.json()["cas"] != *version => Response::json(
                400,
                json!({"errors": ["check-and-set parameter required for this call"]}),
            ),
            "POST" => {
                *version += 1;
                pass()
            }
            _ => edited(pass(), |reply| {
                if let Some(data) = reply["data"].as_object_mut() {
                    data.extend([
                        ("version".into(), json!(*version)),
                        ("modified".into(), json!(format!("at {version}"))),
                    ]);
                }
            }),
        }
    });
    let project = Project::on(&server);
    project
        .declare(at("sys/policies/acl/p", "policy: '# one', cas_required: true"))
        .apply()
        .exits(0);
    project.change("one", "two").apply().exits(0);
    by_hand(
        &server,
        "POST",
        "sys/policies/acl/p",
        json!({"policy": "# two", "cas_required": true, "cas": 2}),
    );
    assert_eq!(project.drifted(), [""; 0]);
    by_hand(
        &server,
        "POST",
        "sys/policies/acl/p",
        json!({"policy": "# by hand", "cas_required": true, "cas": 3}),
    );
    project.run(&["refresh", "--all", "--repair"]).exits(0);
    assert_eq!(server.text("sys/policies/acl/p", "/policy"), "# two");
}

/// An SSH mount with several CAs: the name of each by its id, and the default one's id.
fn ssh_issuers() -> impl Fn(&Request, &dyn Fn() -> Response) -> Response + Send + Sync {
    let state = Mutex::new((BTreeMap::<String, String>::new(), String::new()));
    move |request, pass| {
        let Some(path) = request.path().strip_prefix("/v1/ssh/") else { return pass() };
        let (issuers, default) = &mut *state.lock().unwrap();
        let named = path.rsplit('/').next().unwrap();
        let found = issuers
            .iter()
            .find(|(id, name)| *id == named || *name == named || (named == "ca" && *id == default));
        let mut id = found.map(|(id, _)| id.clone());
        match (request.method.as_str(), path) {
            ("GET", "issuers") => {
                return Response::json(
                    200,
                    json!({"data": {"keys": Vec::from_iter(issuers.keys())}}),
                );
            }
            ("DELETE", "config/ca") => issuers.clear(),
            ("DELETE", _) => issuers.retain(|own, _| Some(own) != id.as_ref()),
            ("POST", _) if !path.starts_with("issuer/") => {
                let new = id.insert(format!("id-{}", fastrand::u64(..))).clone();
                issuers.insert(new.clone(), named.into());
                *default = if named == "ca" { new } else { default.clone() };
            }
            _ => {}
        }
        match id.and_then(|id| issuers.get_key_value(&id)) {
            Some((id, name)) => {
                Response::json(200, json!({"data": {"issuer_id": id, "issuer_name": name}}))
            }
            None if request.method == "DELETE" => Response::bytes(204, ""),
            None => Response::json(400, json!({"errors": ["unable to find issuer for reference"]})),
        }
    }
}

#[test]
fn only_the_ssh_ca_that_a_resource_made_is_replaced_and_deleting_one_is_gated() {
    let server = start(ssh_issuers());
    let project = Project::on(&server);
    let ca = mount("ssh", "ssh") + &at("ssh/config/ca", "key_type: ssh-ed25519");
    project.declare(&ca).apply().exits(0);
    let first = by_hand(&server, "GET", "ssh/config/ca", Value::Null)["issuer_id"].take();
    let other = by_hand(
        &server,
        "POST",
        "ssh/issuers/import/old",
        json!({"generate_signing_key": true, "key_type": "ed25519"}),
    )["issuer_id"]
        .take();
    let has = |id: &Value| {
        by_hand(&server, "GET", "ssh/issuers?list=true", Value::Null)["keys"]
            .as_array()
            .unwrap()
            .contains(id)
    };
    let edited = ca.replace("ssh-ed25519", "ec");
    project.declare(edited.clone() + &at("ssh/issuer/old", "")).approve().exits(0);
    assert!(!has(&first) && has(&other));
    project.declare(edited).apply().exits(3);
    assert!(has(&other));
    project.approve().exits(0);
    assert!(!has(&other));
}

#[test]
fn scan_is_a_capability_sealing_is_no_namespace_and_an_audit_device_is_sent_to_the_config() {
    let project = Project::new();
    let plan = project.declare(policy("p", "scan") + &at("sys/namespaces/a/b/seal", "")).plan();
    assert_eq!(plan["changes"][1]["access"]["paths"][0]["gains"], json!(["scan"]));
    assert_eq!(
        [&plan["changes"][0]["target"], &plan["changes"][0]["what"]],
        ["a/sys/namespaces/b/seal", "operation"]
    );

    let server = Vault::start();
    let refusal = json!({"errors": ["cannot enable audit device via API; use declarative, config-based audit device management instead"]});
    server.proxy.intercept(move |request, pass| {
        if request.path() == "/v1/sys/audit/a" {
            Response::json(400, refusal.clone())
        } else {
            pass()
        }
    });
    let project = Project::on(&server);
    project
        .declare(at("sys/audit/a", "type: file"))
        .apply()
        .exits(1)
        .says("an `audit` block")
        .lacks("correct the manifest");
}

#[test]
#[ignore = "needs OpenBao; scripts/check-server runs it"]
fn real_namespaces_are_rehearsed_applied_repaired_and_deleted() {
    let server = Vault::start();
    let project = Project::on(&server);
    let inside = |manifests: String| manifests.replace("---\n", "---\nnamespace: a/b\n");
    let all = at("sys/namespaces/a", "custom_metadata: {team: a}")
        + &at("sys/namespaces/a/b", "")
        + &inside(
            policy("p", "scan")
                + &mount("kv", "kv-v2")
                + &at("kv/data/s", "data: {a: b}")
                + &auth("approle", "approle")
                + &at("auth/approle/role/r", "token_policies: [p]"),
        );
    project.declare(&all).run(&["plan", "--rehearse"]).exits(0).says("Rehearsed 7 changes");
    project.apply().exits(0);
    assert!(server.has("a/b/kv/data/s") && !server.has("sys/policies/acl/p"));
    project.run(&["import"]).exits(0).says("`sys/namespaces/a` (namespace) is left out");
    server.post("a/b/auth/approle/role/r", json!({"token_policies": "admin"}));
    assert_eq!(project.drifted(), ["a/b/auth/approle/role/r"]);
    project.run(&["refresh", "--all", "--repair"]).exits(0);
    project.change("team: a", "team: b").apply().exits(0);
    assert_eq!(
        (server.text("sys/namespaces/a", "/custom_metadata/team"), project.drifted()),
        ("b".into(), vec![])
    );
    project.declare("").approve().exits(0);
    assert_eq!(server.count("sys/namespaces"), 0);
}

#[test]
#[ignore = "needs OpenBao; scripts/check-server runs it"]
fn a_real_control_group_holds_a_write_back() {
    let server = Vault::start();
    let project = Project::on(&server);
    project.declare(policy("prod", "update")).apply().exits(0);
    let guarded = r#"path "sys/policies/acl/prod" {
      capabilities = ["read", "update"]
      control_group = {
        ttl = "1h"
        factor "second" {
          controlled_capabilities = ["update"]
          identity {
            group_names = ["security"]
            approvals = 1
          }
        }
      }
    }"#;
    server.post("sys/policies/acl/guarded", json!({"policy": guarded}));
    server.post("sys/auth/userpass", json!({"type": "userpass"}));
    server.post("auth/userpass/users/ci", json!({"password": "p", "token_policies": "guarded"}));
    let login = server.post("auth/userpass/login/ci", json!({"password": "p"}));
    project.set("VAULT_TOKEN", login["auth"]["client_token"].as_str().unwrap());
    project.change("update", "read").apply().exits(1).says("control group");
    assert_eq!(project.changes(), ["update sys/policies/acl/prod"]);
}
