//! A Vault configuration over many engines, in the spellings that the server rewords most.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::postgres::{self, Postgres};
use super::{Project, Value, json};

pub const KV_CANARY: &str = "kv-value-canary";
pub const BIND_PASSWORD: &str = "ldap-bind-canary";
const PUBLIC_KEY: &str = "-----BEGIN PUBLIC KEY-----\nMFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAE61cpl+aDlBx74lxj8cYvjq8fOJsM\nVggqh2zw56euVrxbpMkriJdAKfQ40vseUpwl4Fjm0H1/SQ5ik5VIVf2qSQ==\n-----END PUBLIC KEY-----\n";

/// Declares it in `project`, and returns how many resources it has.
pub fn declare(project: &Project, database: &Postgres) -> usize {
    let mut documents = Vec::new();
    let mut add = |path: &str, data: Value| documents.push(json!({"path": path, "data": data}));
    for (path, kind) in [
        ("kv1", "kv"),
        ("kv2", "kv-v2"),
        ("transit", "transit"),
        ("ssh", "ssh"),
        ("database", "database"),
        ("rabbitmq", "rabbitmq"),
    ] {
        add(
            &format!("sys/mounts/{path}"),
            json!({"type": kind, "description": format!("The {path} engine")}),
        );
    }
    add(
        "sys/mounts/pki",
        json!({"type": "pki", "config": {"max_lease_ttl": "3650d", "default_lease_ttl": "3600", "audit_non_hmac_request_keys": ["common_name"]}}),
    );
    add("sys/mounts/transit/tune", json!({"default_lease_ttl": "2h"}));
    for kind in ["approle", "userpass", "jwt", "kubernetes", "ldap"] {
        add(&format!("sys/auth/{kind}"), json!({"type": kind, "config": {"max_lease_ttl": "24h"}}));
    }
    add("sys/audit/file", json!({"type": "file", "options": {"file_path": "discard"}}));
    add(
        "sys/policies/password/strong",
        json!({"policy": "length = 24\nrule \"charset\" {\n  charset = \"abcdefghijklmnop0123456789\"\n}\n"}),
    );
    add("sys/quotas/rate-limit/pki", json!({"path": "pki", "rate": "10000", "interval": "1s"}));
    add("kv2/config", json!({"max_versions": "5", "delete_version_after": "30d"}));
    add("auth/jwt/config", json!({"jwt_validation_pubkeys": PUBLIC_KEY, "bound_issuer": "ci"}));
    add(
        "auth/kubernetes/config",
        json!({"kubernetes_host": "https://127.0.0.1:1", "disable_local_ca_jwt": "true", "kubernetes_ca_cert": CERTIFICATE}),
    );
    add(
        "auth/ldap/config",
        json!({"url": "ldap://127.0.0.1:1", "userattr": "UID", "userdn": "ou=People,dc=test", "binddn": "cn=Vault", "bindpass": "<secret:ldap.password>", "request_timeout": "1m"}),
    );
    add(
        "pki/root/generate/internal",
        json!({"common_name": "Test Root", "key_type": "ec", "ttl": "8760h"}),
    );
    add(
        "pki/config/urls",
        json!({"issuing_certificates": "http://127.0.0.1:1/ca", "crl_distribution_points": "http://127.0.0.1:1/a,http://127.0.0.1:1/b"}),
    );
    add("pki/config/crl", json!({"expiry": "2d"}));
    add("ssh/config/ca", json!({"generate_signing_key": true, "key_type": "ssh-ed25519"}));
    add("rabbitmq/config/lease", json!({"ttl": "1h", "max_ttl": 7200}));
    add("rabbitmq/roles/app", json!({"tags": "management"}));
    add(
        "database/config/pg",
        json!({"plugin_name": "postgresql-database-plugin", "connection_url": database.url(), "username": "admin", "password": "<secret:pg.password>", "allowed_roles": "role-0, role-1,role-2,role-3,static", "max_open_connections": "3"}),
    );
    add("identity/oidc/key/main", json!({"rotation_period": "12h", "allowed_client_ids": "*"}));
    for n in 0..4 {
        let ttl = [json!("1h"), json!(3600), json!("3600"), json!("60m")][n].clone();
        let policies = [
            json!("Team-0, team-1"),
            json!(["team-1", "Team-0"]),
            json!("team-2"),
            json!(["team-3"]),
        ][n]
            .clone();
        let text =
            format!("path \"kv2/data/team-{n}/*\" {{\n  capabilities = [\"read\", \"list\"]\n}}\n");
        add(&format!("sys/policies/acl/Team-{n}"), json!({"policy": text}));
        add(
            &format!("sys/policies/acl/encoded-{n}"),
            json!({"policy": BASE64_STANDARD.encode(&text)}),
        );
        add(
            &format!("auth/approle/role/App-{n}"),
            json!({(if n % 2 == 0 { "policies" } else { "token_policies" }): policies, "token_ttl": ttl, "secret_id_num_uses": "10", "token_bound_cidrs": "10.0.0.1/32,10.1.0.0/16", "bind_secret_id": "true"}),
        );
        add(
            &format!("auth/userpass/users/User-{n}"),
            json!({"password": "<secret:users.password>", "token_policies": policies, "token_max_ttl": ttl}),
        );
        add(
            &format!("auth/jwt/role/job-{n}"),
            json!({"role_type": "jwt", "user_claim": "sub", "bound_audiences": "b,a", "bound_claims": {"ref": "main"}, "token_policies": policies, "token_ttl": ttl}),
        );
        add(
            &format!("auth/kubernetes/role/pod-{n}"),
            json!({"bound_service_account_names": "app,worker", "bound_service_account_namespaces": "*", "audience": "vault", "token_policies": policies, "ttl": ttl}),
        );
        add(&format!("auth/ldap/groups/Group-{n}"), json!({"policies": policies}));
        add(
            &format!("auth/ldap/users/person-{n}"),
            json!({"groups": ["b", "a"], "policies": policies}),
        );
        add(
            &format!("auth/token/roles/issuer-{n}"),
            json!({"allowed_policies": policies, "orphan": "true", "token_period": ttl}),
        );
        add(
            &format!("kv1/app/{n}"),
            json!({"value": KV_CANARY, "number": n, "nested": {"list": [1, "2"]}}),
        );
        add(
            &format!("kv2/data/app/{n}"),
            json!({"data": {"value": KV_CANARY, "big": 9_007_199_254_740_993_u64, "ttl": "1h"}}),
        );
        add(
            &format!("kv2/metadata/app/{n}"),
            json!({"max_versions": "3", "custom_metadata": {"owner": "team"}}),
        );
        add(
            &format!("transit/keys/key-{n}"),
            json!({"type": (["aes256-gcm96", "ed25519", "chacha20-poly1305", "ecdsa-p256"][n]), "auto_rotate_period": "30d"}),
        );
        add(
            &format!("pki/roles/web-{n}"),
            json!({"allowed_domains": "b.test,a.test", "allow_subdomains": "true", "allow_localhost": false, "max_ttl": ttl, "key_usage": "DigitalSignature"}),
        );
        add(
            &format!("ssh/roles/login-{n}"),
            json!({"key_type": "ca", "allow_user_certificates": true, "allowed_users": "b,a", "ttl": ttl, "default_extensions": {"permit-pty": ""}}),
        );
        add(
            &format!("identity/entity/name/Person-{n}"),
            json!({"policies": policies, "metadata": {"team": "a"}}),
        );
    }
    add("transit/keys/key-0/config", json!({"deletion_allowed": "true"}));
    add("auth/approle/role/App-0/secret-id", json!({}));
    add("auth/token/create-orphan", json!({"policies": ["team-0"], "ttl": "1h"}));

    let mut after = |path: &str, name: &str, sources: &[&str], data: Value| {
        documents.push(json!({"path": path, "name": name, "dependencies": sources, "data": data}));
    };
    for n in 0..4 {
        let person = format!("identity/entity/name/Person-{n}");
        let role = format!("database/roles/role-{n}");
        after(
            &role,
            &role,
            &["database/config/pg"],
            json!({"db_name": "pg", "default_ttl": "1h", "creation_statements": "CREATE ROLE \"{{name}}\" LOGIN PASSWORD '{{password}}'; GRANT CONNECT, TEMP ON DATABASE postgres TO \"{{name}}\";"}),
        );
        after(
            &format!("identity/group/name/group-{n}"),
            &format!("group-{n}"),
            &[&person],
            json!({"policies": "Team-1,team-0", "member_entity_ids": [format!("<{person}:id>")]}),
        );
        after(
            "identity/entity-alias",
            &format!("alias-{n}"),
            &[&person, "sys/auth/userpass"],
            json!({"name": format!("user-{n}"), "canonical_id": format!("<{person}:id>"), "mount_accessor": "<sys/auth/userpass:accessor>"}),
        );
    }
    after(
        "database/static-roles/static",
        "static",
        &["database/config/pg"],
        json!({"db_name": "pg", "username": "static", "rotation_period": "1d"}),
    );
    after(
        "identity/oidc/role/app",
        "oidc-role",
        &["identity/oidc/key/main"],
        json!({"key": "main", "ttl": "1h"}),
    );
    after(
        "identity/group/name/outside",
        "outside",
        &[],
        json!({"type": "external", "policies": ["team-2"]}),
    );
    after(
        "identity/group-alias",
        "outside-alias",
        &["outside", "sys/auth/ldap"],
        json!({"name": "Ops", "canonical_id": "<outside:id>", "mount_accessor": "<sys/auth/ldap:accessor>"}),
    );
    documents.push(json!({"path": "database/creds/role-0", "method": "GET", "dependencies": ["database/roles/role-0"]}));
    documents
        .iter_mut()
        .filter(|document| document["path"] == "sys/quotas/rate-limit/pki")
        .for_each(|quota| quota["dependencies"] = json!(["sys/mounts/pki"]));
    documents.retain(|document| {
        !(super::vault::is_openbao() && document.to_string().contains("auth/ldap"))
    });

    project
        .set("COUNTERSIGN_SECRET_PG__PASSWORD", postgres::PASSWORD)
        .set("COUNTERSIGN_SECRET_LDAP__PASSWORD", BIND_PASSWORD)
        .set("COUNTERSIGN_SECRET_USERS__PASSWORD", "user-password-canary");
    project
        .declare(documents.iter().map(|document| format!("---\n{document}\n")).collect::<String>());
    documents.len()
}

const CERTIFICATE: &str = "-----BEGIN CERTIFICATE-----\nMIIBdjCCARugAwIBAgIUBHfI6oCakpldIrg1BwlhY3sgJWswCgYIKoZIzj0EAwIw\nDzENMAsGA1UEAwwEdGVzdDAgFw0yNjEyMjUxMjA3MzJaGA8yMTI2MTIwMTEyMDcz\nMlowDzENMAsGA1UEAwwEdGVzdDBZMBMGByqGSM49AgEGCCqGSM49AwEHA0IABOtX\nKZfmg5Qce+JcY/HGL46vHzibDFYIKods8Oenrla8W6TJK4iXQCn0ONL7HlKcJeBY\n5tB9f0kOYpOVSFX9qkmjUzBRMB0GA1UdDgQWBBS4hcbwADsHT26xbLWJRJPZSuar\nqzAfBgNVHSMEGDAWgBS4hcbwADsHT26xbLWJRJPZSuarqzAPBgNVHRMBAf8EBTAD\nAQH/MAoGCCqGSM49BAMCA0kAMEYCIQDYKZu0uOtdx1UYCAkJF0Mn2dMzm9qtdoCH\nYWTqXYt3oQIhALwtyg977nIGsVUjXyTJoVrZWnOtN8HA551embrI1pSP\n-----END CERTIFICATE-----\n";
