//! Reaching Vault: addresses, TLS, proxies, logins, retries, and what each refusal says.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use ed25519_dalek::{Signer, SigningKey};

use crate::support::postgres::Postgres;
use crate::support::server::{Proxy, Response, Server};
use crate::support::*;

#[test]
fn each_refusal_says_what_it_is() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    project.declare(policy("p", "read")).apply().exits(0);
    project.change("read", "list");
    project
        .set("VAULT_TOKEN", &vault.token_with("# none"))
        .apply()
        .exits(1)
        .says("permission denied: the token lacks `update`");
    project
        .set("VAULT_TOKEN", "no-such-token")
        .apply()
        .exits(1)
        .says("invalid or expired")
        .lacks("no-such-token");
    project.set("VAULT_TOKEN", "").apply().exits(1).says("there is no Vault token");
    project.set("VAULT_ADDR", "").apply().exits(1).says("address is not set");
    project
        .set("VAULT_ADDR", &format!("http://127.0.0.1:{}", free_port()))
        .apply()
        .exits(1)
        .says("unreachable");

    vault.post("sys/seal", json!({}));
    project
        .set("VAULT_ADDR", &vault.proxy.url)
        .set("VAULT_TOKEN", &vault.token)
        .apply()
        .exits(1)
        .says("is sealed");
}

#[test]
fn another_cluster_is_refused_until_the_state_is_rebound() {
    let (vault, other) = (Vault::start(), Vault::start());
    let project = Project::on(&vault);
    project.declare(policy("p", "read")).apply().exits(0);
    project.change("read", "list");
    project
        .set("VAULT_ADDR", &other.proxy.url)
        .set("VAULT_TOKEN", &other.token)
        .apply()
        .exits(1)
        .says("another Vault cluster");
    assert_eq!(other.writes(), [""; 0]);
    project.run(&["state", "rebind"]).exits(0);
    project.apply().exits(0);
}

#[test]
fn settings_are_read_as_vaults_own_cli_reads_them() {
    let vault = Vault::start();
    let project = Project::new();
    let applies = |name: &str| {
        project.write(&format!("{name}.yaml"), policy(name, "read")).apply().exits(0);
        assert!(vault.has(&format!("sys/policies/acl/{name}")));
    };
    std::fs::write(project.home.path().join(".vault-token"), format!("{}\n", vault.token)).unwrap();
    project.write("countersign.yaml", format!("vault: {{address: '{}/'}}", vault.address));
    applies("from-config");

    let closed = format!("http://127.0.0.1:{}", free_port());
    project
        .set("VAULT_ADDR", &closed)
        .set("VAULT_TOKEN", "wrong")
        .set("BAO_ADDR", &vault.address)
        .set("STRONGHOLD_TOKEN", &vault.token);
    applies("from-forks");

    project
        .set("BAO_ADDR", "")
        .set("VAULT_PROXY_ADDR", &vault.proxy.url)
        .set("VAULT_HEADERS", r#"{"X-Team": "a"}"#);
    applies("through-proxy");
    assert!(
        vault.proxy.take().iter().all(|request| request.uri.to_string().starts_with(&closed)
            && request.header("x-team") == "a")
    );
}

#[test]
fn tls_takes_a_private_ca_a_server_name_and_a_client_certificate() {
    let (issuer, project) = (Vault::start(), Project::new());
    issuer.post("sys/mounts/pki", json!({"type": "pki"}));
    let ca = issuer.post(
        "pki/root/generate/internal",
        json!({"common_name": "Test CA", "key_type": "ec", "ttl": "2h"}),
    );
    issuer.post("pki/roles/any", json!({"allow_any_name": true, "key_type": "ec", "ttl": "1h"}));
    let issued = issuer.post("pki/issue/any", json!({"common_name": "vault.test"}));
    let file = |name: &str, content: &str| {
        let path = project.home.path().join(name);
        std::fs::write(&path, content).unwrap();
        path.display().to_string()
    };
    let pem = |name, reply: &Value, field| file(name, reply["data"][field].as_str().unwrap());
    let ca = pem("ca.pem", &ca, "certificate");
    let cert = pem("cert.pem", &issued, "certificate");
    let key = pem("key.pem", &issued, "private_key");
    let port = free_port();
    let listener = json!({"address": format!("127.0.0.1:{port}"), "tls_cert_file": cert, "tls_key_file": key, "tls_client_ca_file": ca, "tls_require_and_verify_client_cert": true});
    let vault = Vault::start_with(&[
        "-config",
        &file("listener.json", &json!({"listener": [{"tcp": listener}]}).to_string()),
    ]);

    project
        .declare(policy("p", "read"))
        .set("VAULT_ADDR", &format!("https://127.0.0.1:{port}"))
        .set("VAULT_TOKEN", &vault.token)
        .set("VAULT_MAX_RETRIES", "0");
    project.apply().exits(1).says("certificate");
    project.set("VAULT_CACERT", &ca).apply().exits(1).says("not valid for name");
    project.set("VAULT_TLS_SERVER_NAME", "vault.test").apply().exits(1);
    project.set("VAULT_CLIENT_CERT", &cert).apply().exits(1).says("set both");
    project.set("VAULT_CLIENT_KEY", &key).apply().exits(0);
    project
        .set("VAULT_CACERT", "")
        .set("VAULT_TLS_SERVER_NAME", "")
        .set("VAULT_SKIP_VERIFY", "true")
        .change("read", "list")
        .apply()
        .exits(0);
    assert!(vault.text("sys/policies/acl/p", "/policy").contains("list"));
}

#[test]
fn independent_resources_run_at_once_within_the_bound_on_kept_connections() {
    let vault = Vault::start();
    let (now, most) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
    let seen = most.clone();
    vault.proxy.intercept(move |_, pass| {
        seen.fetch_max(now.fetch_add(1, SeqCst) + 1, SeqCst);
        std::thread::sleep(Duration::from_millis(30));
        let response = pass();
        now.fetch_sub(1, SeqCst);
        response
    });
    let project = Project::on(&vault);
    project
        .write("countersign.yaml", "vault: {concurrency: 4}")
        .declare((0..40).map(|n| policy(&format!("p{n}"), "read")).collect::<String>())
        .apply()
        .exits(0);
    assert_eq!(most.load(SeqCst), 4);
    assert!(
        vault.proxy.take().iter().map(|request| request.peer).collect::<HashSet<_>>().len() <= 12
    );
}

#[test]
fn a_busy_server_and_a_standby_are_waited_for_and_followed() {
    let vault = Vault::start();
    let (tries, active) = (AtomicUsize::new(0), vault.address.clone());
    vault.proxy.intercept(move |request, pass| {
        match (request.method.as_str(), tries.fetch_add(1, SeqCst)) {
            ("POST", 1) => Response::json(429, json!({"errors": ["rate limit quota exceeded"]})),
            ("POST", 2) => Response::json(412, json!({"errors": []})),
            ("POST", _) => {
                Response::bytes(307, "").with("location", format!("{active}{}", request.path()))
            }
            _ => pass(),
        }
    });
    let project = Project::on(&vault);
    project.declare("path: auth/token/create\ndata: {}").apply().exits(0);
    assert_eq!(vault.count("auth/token/accessors"), 2, "the root token and one more");
}

#[test]
fn a_request_that_meets_a_changing_rate_limit_quota_is_sent_again() {
    let vault = Vault::start();
    let tries = AtomicUsize::new(0);
    vault.proxy.intercept(move |request, pass| {
        // Vault answers so only for a moment, so the proxy stands in for it.
        if request.path().ends_with("/create") && tries.fetch_add(1, SeqCst) == 0 {
            return Response::json(500, json!({"errors": ["store is stopped"]}));
        }
        pass()
    });
    let project = Project::on(&vault);
    project.declare("path: auth/token/create\ndata: {}").apply().exits(0);
    assert_eq!(vault.writes(), ["POST auth/token/create"; 2]);
    assert_eq!(vault.count("auth/token/accessors"), 2, "the root token and one more");
}

#[test]
fn an_update_of_a_static_role_that_meets_vaults_rotation_timer_is_sent_again() {
    let (vault, database) = (Vault::start(), Postgres::start());
    vault.post("sys/mounts/db", json!({"type": "database"}));
    vault.post(
        "db/config/pg",
        json!({"plugin_name": "postgresql-database-plugin", "connection_url": database.url(), "username": "admin", "password": postgres::PASSWORD, "allowed_roles": "*"}),
    );
    let role = |period: &str| {
        mount("db", "database")
            + &format!(
                "---\npath: db/static-roles/app\ndependencies: [sys/mounts/db]\ndata: {{db_name: pg, username: static, rotation_period: {period}}}\n"
            )
    };
    let project = Project::on(&vault);
    project.declare(role("2h")).apply().exits(0);
    let password = vault.text("db/static-creds/app", "/password");

    let tries = AtomicUsize::new(0);
    vault.proxy.intercept(move |request, pass| {
        // Vault stores the role before it fails. It does so only for a moment, so the proxy stands in for it.
        let response = pass();
        if request.method == "POST" && tries.fetch_add(1, SeqCst) == 0 {
            return Response::json(
                500,
                json!({"errors": ["1 error occurred:\n\t* queue is empty\n\n"]}),
            );
        }
        response
    });
    vault.proxy.take();
    project.declare(role("1h")).apply().exits(0);
    assert_eq!(vault.writes(), ["POST db/static-roles/app"; 2]);
    assert_eq!(vault.get("db/static-roles/app")["rotation_period"], 3600);
    assert_eq!(vault.text("db/static-creds/app", "/password"), password);
}

#[test]
fn a_plugins_error_that_only_quotes_the_rate_limiters_words_is_not_retried() {
    let vault = Vault::start();
    vault.proxy.intercept(|request, pass| {
        let response = pass();
        if request.path().ends_with("/create") {
            let error = "1 error occurred:\n\t* cannot save the lease: store is stopped\n\n";
            return Response::json(500, json!({"errors": [error]}));
        }
        response
    });
    let project = Project::on(&vault);
    project.declare("path: auth/token/create\ndata: {}").apply().exits(1).says("store is stopped");
    assert_eq!(vault.writes(), ["POST auth/token/create"]);
}

#[test]
fn a_request_that_cannot_be_repeated_is_never_sent_twice_on_a_guess() {
    let vault = Vault::start();
    vault.proxy.intercept(|request, pass| {
        let response = pass();
        if request.path().ends_with("/create") {
            std::thread::sleep(Duration::from_secs(30));
        }
        response
    });
    let project = Project::on(&vault);
    project
        .set("VAULT_CLIENT_TIMEOUT", "3s")
        .declare("name: token\npath: auth/token/create\nrevision: 0\ndata: {}\n")
        .apply()
        .exits(1)
        .says("outcome unknown");
    vault.proxy.pass_all();
    project
        .set("VAULT_CLIENT_TIMEOUT", "")
        .write("other.yaml", policy("p", "read"))
        .apply()
        .exits(1)
        .says("state settle token --retry")
        .says("created sys/policies/acl/p");
    assert_eq!(vault.count("auth/token/accessors"), 2);

    project.run(&["state", "settle", "token", "--retry"]).exits(0);
    project.apply().exits(0);
    assert_eq!(vault.count("auth/token/accessors"), 3);

    vault.proxy.intercept(
        |request, pass| if request.method == "POST" { Response::bytes(504, "") } else { pass() },
    );
    project.change("revision: 0", "revision: 1").apply().exits(1).says("outcome unknown");
    project.run(&["state", "settle", "token", "--done"]).exits(0);
    project.apply().exits(0).says("nothing to apply");
}

#[test]
fn a_path_cannot_reach_the_query_or_another_path() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    project
        .declare("path: secret/data/a b%2F..%3Fx=1\\..\\é\ndata: {data: {a: b}}")
        .apply()
        .exits(0);
    assert_eq!(vault.get("secret/metadata?list=true")["keys"], json!(["a b%2F..%3Fx=1\\..\\é"]));
}

const MAY_WRITE: &str = r#"path "sys/policies/acl/*" { capabilities = ["read", "update"] }"#;

/// Sets up a JWT role, and returns a token that it takes.
pub fn jwt_login(vault: &Vault, audience: &str) -> String {
    let key = SigningKey::from_bytes(&[7; 32]);
    let spki = [
        hex::decode("302a300506032b6570032100").unwrap().as_slice(),
        key.verifying_key().as_bytes(),
    ]
    .concat();
    let pem = format!(
        "-----BEGIN PUBLIC KEY-----\n{}\n-----END PUBLIC KEY-----\n",
        BASE64_STANDARD.encode(spki)
    );
    vault.post("sys/policies/acl/ci", json!({"policy": MAY_WRITE}));
    vault.post("sys/auth/jwt", json!({"type": "jwt"}));
    vault.post(
        "auth/jwt/config",
        json!({"jwt_validation_pubkeys": [pem], "jwt_supported_algs": ["EdDSA"]}),
    );
    let role = json!({"role_type": "jwt", "user_claim": "sub", "bound_audiences": [audience], "bound_claims": {"ref": "refs/heads/main"}, "token_policies": ["ci"]});
    vault.post("auth/jwt/role/apply", role);
    let now = jiff::Timestamp::now().as_second();
    let parts = [
        json!({"alg": "EdDSA"}),
        json!({"sub": "job", "aud": audience, "ref": "refs/heads/main", "nbf": now - 5, "exp": now + 3600}),
    ];
    let signed = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(key.sign(signed.as_bytes()).to_bytes()))
}

#[test]
fn a_ci_identity_logs_in_and_its_token_is_revoked_at_the_end() {
    let vault = Vault::start();
    let jwt = jwt_login(&vault, "vault");
    let issued = jwt.clone();
    let github = Server::start(move |request| {
        match (request.header("authorization"), request.query()["audience"].as_str()) {
            ("Bearer request-token", "vault") => Response::json(200, json!({"value": issued})),
            _ => Response::bytes(403, ""),
        }
    });
    let project = Project::on(&vault);
    project
        .set("VAULT_TOKEN", "")
        .write("countersign.yaml", "vault: {auth: {method: jwt, role: apply, audience: vault}}")
        .declare(policy("p", "read"));
    project.apply().exits(1).says("id-token: write");
    project
        .set("ACTIONS_ID_TOKEN_REQUEST_URL", &format!("{}/token?api-version=2", github.url))
        .set("ACTIONS_ID_TOKEN_REQUEST_TOKEN", "request-token")
        .apply()
        .exits(0);

    // GitLab hands the token over in a variable.
    project
        .set("ACTIONS_ID_TOKEN_REQUEST_URL", "")
        .set("VAULT_ID_TOKEN", &jwt)
        .change("read", "list")
        .apply()
        .exits(0);
    assert!(vault.text("sys/policies/acl/p", "/policy").contains("list"));
    assert_eq!(vault.count("auth/token/accessors"), 1, "only the root token is left");
    project
        .set("VAULT_ROLE", "other")
        .apply()
        .exits(1)
        .says("cannot log in")
        .says("could not be found");
    project
        .write("token.yaml", "path: auth/token/create\ndata: {}")
        .run(&["plan"])
        .says("dies with the run's login token");
    assert_hidden(&[&jwt], &project.transcript.borrow());
}

#[test]
fn an_approle_token_is_renewed_during_a_long_run() {
    let vault = Vault::start();
    vault.post("sys/policies/acl/ci", json!({"policy": MAY_WRITE}));
    vault.post("sys/auth/robots", json!({"type": "approle"}));
    vault.post("auth/robots/role/ci", json!({"token_policies": ["ci"], "token_ttl": "6s"}));
    let secret_id = vault.post("auth/robots/role/ci/secret-id", json!({}))["data"]["secret_id"]
        .as_str()
        .unwrap()
        .to_owned();
    let slow = Proxy::to(&vault.address);
    slow.intercept(|request, pass| {
        std::thread::sleep(Duration::from_secs(
            if request.method == "POST" && request.path().contains("/acl/") { 8 } else { 0 },
        ));
        pass()
    });
    let project = Project::new();
    project
        .write("countersign.yaml", "vault: {auth: {method: approle, mount: robots}}")
        .declare(policy("p", "read"));
    project
        .set("VAULT_ADDR", &slow.url)
        .set("VAULT_ROLE_ID", &vault.text("auth/robots/role/ci/role-id", "/role_id"))
        .set("VAULT_SECRET_ID", &secret_id)
        .apply()
        .exits(0);
    assert!(vault.has("sys/policies/acl/p"));
}
