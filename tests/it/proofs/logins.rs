//! The chains through logins that the random estates lack, each tried in Vault.

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};

use super::estate::{Estate, rule, token_in};
use crate::support::*;

const ROLES: &str = r#"
{name: approle, path: sys/auth/approle, data: {type: approle}}
---
{name: jwt, path: sys/auth/jwt, data: {type: jwt}}
---
{path: sys/policies/acl/pay, data: {policy: 'path "kv/pay" { capabilities = ["read"] }'}}
---
{path: auth/approle/role/plain, data: {token_policies: [pay]}}
---
{path: auth/approle/role/limited, data: {token_policies: [pay], token_bound_cidrs: [127.0.0.0/8]}}
---
path: auth/approle/role/unbound
data: {token_policies: [pay], bind_secret_id: false, token_bound_cidrs: [127.0.0.0/8]}
---
path: auth/jwt/role/ci
data: {token_policies: [pay], role_type: jwt, user_claim: sub, bound_subject: ci}
"#;

/// The one path that each of the roles `r0`, `r1`, … may write, and whether that is enough to read `kv/pay`.
const DOORS: [(&str, bool); 6] = [
    ("auth/approle/role/plain/bind-secret-id", false),
    ("auth/approle/role/unbound/secret-id", false),
    ("auth/approle/role/unbound/custom-secret-id", false),
    ("auth/approle/role/unbound/role-id", true),
    ("auth/approle/role/limited/bind-secret-id", true),
    ("auth/jwt/config", true),
];

/// A JWT for the role `ci`, and the public key that signed it. Vault's transit engine holds the key.
fn own_jwt(vault: &Vault) -> (String, String) {
    vault.post("sys/mounts/transit", json!({"type": "transit"}));
    vault.post("transit/keys/own", json!({"type": "ecdsa-p256"}));
    let parts = [json!({"alg": "ES256"}), json!({"sub": "ci", "nbf": 1, "exp": u32::MAX})];
    let text = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let request = json!({"input": BASE64_STANDARD.encode(&text), "marshaling_algorithm": "jws"});
    let reply = vault.post("transit/sign/own", request);
    let signature = reply["data"]["signature"].as_str().unwrap().trim_start_matches("vault:v1:");
    (format!("{text}.{signature}"), vault.text("transit/keys/own", "/keys/1/public_key"))
}

/// Writes `path` with `token`, and then logs in. Returns the new token, unless Vault refuses the write.
fn through(vault: &Vault, path: &str, token: &str) -> Option<String> {
    let (role, setting) = path.rsplit_once('/').unwrap();
    let (body, login, credentials) = if setting == "config" {
        let (jwt, key) = own_jwt(vault);
        (
            json!({"jwt_validation_pubkeys": key}),
            "auth/jwt/login",
            json!({"role": "ci", "jwt": jwt}),
        )
    } else {
        let id = vault.text(&format!("{role}/role-id"), "/role_id");
        let body = json!({"role_id": id, "secret_id": "own", "bind_secret_id": false});
        (body, "auth/approle/login", json!({"role_id": id}))
    };
    let request = http().post(format!("{}/v1/{path}", vault.address));
    let status = request.header("X-Vault-Token", token).json(&body).send().unwrap().status();
    assert_ne!(status, 403, "{path}");
    status.is_success().then(|| token_in(&vault.post(login, credentials)))
}

#[test]
fn a_chain_fails_a_test_if_vault_allows_it_and_is_unknown_if_the_role_has_to_change_first() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    let holders = DOORS.iter().enumerate().flat_map(|(n, (path, _))| {
        [
            json!({"path": format!("sys/policies/acl/p{n}"), "data": {"policy": rule(path, &["update"])}}),
            json!({"path": format!("auth/approle/role/r{n}"), "data": {"token_policies": [format!("p{n}")]}}),
        ]
    });
    let holders: String = holders.map(|manifest| format!("---\n{manifest}\n")).collect();
    project.declare(format!("{ROLES}{holders}")).approve().exits(0);
    let estate = Estate { vault, project, tokens: Default::default() };
    let names = Vec::from_iter((0..DOORS.len()).map(|n| format!("auth/approle/role/r{n}")));
    let claims = names.iter().map(|who| json!({"who": who, "cannot": {"read": ["kv/pay"]}}));
    let verdicts = estate.verdicts(&Vec::from_iter(claims));

    for (((path, is_enough), name), failures) in DOORS.iter().zip(&names).zip(verdicts) {
        let [failure] = &failures[..] else { panic!("{path}: {failures:#?}") };
        assert!(failure.steps[0].contains(path), "{failure:#?}");
        assert_eq!(failure.is_unknown, !is_enough, "{failure:#?}");
        let gained = through(&estate.vault, path, &estate.log_in(name));
        let reads =
            |token: String| estate.capabilities(&token, &["kv/pay".into()])[0].contains("read");
        assert_eq!(gained.is_some_and(reads), *is_enough, "{path}");
    }
}
