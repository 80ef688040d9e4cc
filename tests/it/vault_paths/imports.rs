//! `import` drafts each object in a form that Vault takes, or names it.

use super::built_in;
use crate::support::*;

#[test]
fn an_import_has_mfa_clouds_directories_and_issuers_or_names_them() {
    if !is_isolated() {
        return;
    }
    let vault = Vault::start();
    for kind in ["aws", "ldap", "pki", "totp"] {
        vault.post(&format!("sys/mounts/{kind}"), json!({"type": kind}));
    }
    let method =
        vault.post("identity/mfa/method/totp", json!({"issuer": "a", "method_name": "phone"}));
    for (path, body) in [
        (
            "identity/mfa/login-enforcement/all",
            json!({"mfa_method_ids": [method["data"]["method_id"]], "auth_method_types": ["token"]}),
        ),
        ("sys/config/auditing/request-headers/x-team", json!({"hmac": true})),
        (
            "aws/config/root",
            json!({"access_key": "AKIACANARY", "secret_key": "canary-secret", "region": "eu-west-1"}),
        ),
        ("aws/roles/r", json!({"credential_type": "iam_user", "iam_groups": ["g"]})),
        ("ldap/config", json!({"binddn": "b", "bindpass": "canary-pass"})),
        (
            "ldap/static-role/s",
            json!({"username": "u", "rotation_period": "100h", "skip_import_rotation": true}),
        ),
        ("pki/root/generate/internal", json!({"common_name": "a", "key_type": "ec"})),
        (
            "pki/issuer/default",
            json!({"issuer_name": "first", "leaf_not_after_behavior": "permit"}),
        ),
        ("totp/keys/k", json!({"generate": true, "issuer": "a", "account_name": "a"})),
        ("identity/mfa/method/totp", json!({"issuer": "unnamed"})),
        ("pki/roles/web", json!({"allow_any_name": true})),
        ("pki/config/cluster", json!({"path": "http://127.0.0.1/v1/pki"})),
        ("pki/config/acme", json!({"enabled": true, "default_directory_policy": "role:web"})),
        ("sys/auth/gcp", json!({"type": "gcp"})),
        ("auth/gcp/role/g", json!({"type": "gce", "bound_labels": "a:b,c:d"})),
        ("sys/auth/radius", json!({"type": "radius"})),
        (
            "auth/radius/config",
            json!({"host": "127.0.0.1", "secret": "canary-r", "unregistered_user_policies": "a,b"}),
        ),
        ("sys/auth/ldap", json!({"type": "ldap"})),
        ("auth/ldap/config", json!({"userdn": "u"})),
        ("auth/ldap/groups/c%23-devs", json!({"policies": "a"})),
        ("auth/ldap/groups/who%3F", json!({"policies": "a"})),
        ("auth/ldap/groups/a%3Fb=c", json!({"policies": "a"})),
    ] {
        vault.post(path, body);
    }
    let project = Project::on(&vault);
    let run = project
        .run(&["import"])
        .exits(0)
        .lacks("canary-")
        .says("`totp/keys/k` (TOTP key) is left out")
        .says("without a `method_name`")
        .says("`auth/ldap/groups/a?b=c`");
    for expected in [
        "method_name: phone",
        "- <identity/mfa/method/totp/phone:id>",
        "request-headers/x-team",
        "path: aws/roles/r",
        "`secret_key` is a credential",
        "`access_key` is a credential",
        "- pki/config/cluster",
        "- pki/roles/web",
        "path: ldap/static-role/s",
        "path: pki/issuer/first",
        "groups/c#-devs",
        "groups/who?",
    ] {
        assert!(run.stdout.contains(expected), "{expected} is not in {}", run.stdout);
    }
    let without_credentials = run.stdout.lines().filter(|line| !line.contains("<secret:"));
    project.declare(Vec::from_iter(without_credentials).join("\n")).apply().exits(0);
    assert_eq!((vault.count("identity/mfa/method/totp"), vault.count("auth/ldap/groups")), (2, 3));
    assert_eq!(vault.text("aws/config/root", "/access_key"), "AKIACANARY");
    assert_eq!(project.drifted(), [""; 0]);
}

#[test]
fn an_import_reads_every_built_in_mount_that_has_no_settings_yet() {
    if !is_isolated() {
        return;
    }
    let vault = Vault::start();
    for (sort, table) in [("auth", "sys/auth"), ("secret", "sys/mounts")] {
        for kind in built_in(&vault, sort) {
            vault.call("POST", &format!("{table}/{kind}"), json!({"type": kind}));
        }
    }
    for (kind, body) in [
        (
            "duo",
            json!({"method_name": "d", "api_hostname": "localhost", "secret_key": "s", "integration_key": "i"}),
        ),
        (
            "okta",
            json!({"method_name": "o", "org_name": "example", "base_url": "localhost", "api_token": "t"}),
        ),
    ] {
        vault.post(&format!("identity/mfa/method/{kind}"), body);
    }
    let run = Project::on(&vault).run(&["import"]).exits(0).says("path: sys/mounts/ssh");
    run.says("org_name: example").says("api_hostname: localhost").says("would clear it or fail");
}
