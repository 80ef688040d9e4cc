//! What Countersign knows of each path, checked against the server itself.

pub mod coverage;
mod imports;
mod losses;
mod recipes;
mod reports;
mod sweep;

use crate::support::*;

/// One manifest. `data` is the inside of a YAML flow mapping.
pub fn at(path: &str, data: &str) -> String {
    format!("---\npath: '{path}'\ndata: {{{data}}}\n")
}

pub fn auth(path: &str, kind: &str) -> String {
    at(&format!("sys/auth/{path}"), &format!("type: {kind}"))
}

/// A project that logs in with the AppRole role `ci`, whose fields are `role`, and whose policy `ci` allows everything.
pub fn logged_in(vault: &Vault, role: Value) -> Project {
    let all =
        r#"path "*" { capabilities = ["create", "read", "update", "delete", "list", "sudo"] }"#;
    vault.post("sys/policies/acl/ci", json!({"policy": all}));
    vault.post("sys/auth/approle", json!({"type": "approle"}));
    vault.post("auth/approle/role/ci", json!({"token_policies": ["ci"]}));
    vault.post("auth/approle/role/ci", role);
    let secret = vault.post("auth/approle/role/ci/secret-id", json!({}));
    let project = Project::on(vault);
    project.write("countersign.yaml", "vault: {auth: {method: approle}}").set("VAULT_TOKEN", "");
    project.set("VAULT_ROLE_ID", &vault.text("auth/approle/role/ci/role-id", "/role_id"));
    project.set("VAULT_SECRET_ID", secret["data"]["secret_id"].as_str().unwrap());
    project
}

/// The types of the server's built-in auth methods or secrets engines.
fn built_in(vault: &Vault, sort: &str) -> Vec<String> {
    let mut types: Vec<String> =
        serde_json::from_value(vault.get("sys/plugins/catalog")[sort].take()).unwrap();
    if sort == "secret" {
        types.extend(["database", "kv-v2"].map(str::to_owned));
    }
    types
}

/// The fields of the POST that `item` describes, in the OpenAPI document `whole`.
fn fields_of(whole: &Value, item: &Value) -> serde_json::Map<String, Value> {
    let schema = &item["post"]["requestBody"]["content"]["application/json"]["schema"];
    let named = schema["$ref"].as_str().and_then(|pointer| whole.pointer(&pointer[1..]));
    named.unwrap_or(schema)["properties"].as_object().cloned().unwrap_or_default()
}
