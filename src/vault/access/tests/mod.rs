//! Tests proofs and gains on small estates, without a server. `tests/it/proofs` holds them to a real Vault.

mod gains;
mod proofs;

/// The auth methods that every estate here has.
const METHODS: &str = "
{name: approle, path: sys/auth/approle, data: {type: approle}}
---
{name: userpass, path: sys/auth/userpass, data: {type: userpass}}
---
{name: jwt, path: sys/auth/jwt, data: {type: jwt}}
";

/// `rules` is like `kv/* read list; kv/x deny`.
fn policy(name: &str, rules: &str) -> String {
    let rule = |rule: &str| {
        let (path, capabilities) = rule.trim().split_once(' ').unwrap();
        format!(
            "path \"{path}\" {{ capabilities = {:?} }}\n",
            Vec::from_iter(capabilities.split(' '))
        )
    };
    let text: String = rules.split(';').filter(|rule| !rule.is_empty()).map(rule).collect();
    format!("---\n{{path: sys/policies/acl/{name}, data: {{policy: {:?}}}}}\n", text + "#")
}

/// A resource named `name`. It depends on each resource that a template in `data` reads.
fn resource(name: &str, path: &str, data: &str) -> String {
    let sources = data.split('<').skip(1).filter_map(|rest| rest.split(':').next());
    let sources = Vec::from_iter(std::collections::BTreeSet::from_iter(sources));
    format!("---\n{{name: {name}, path: {path}, dependencies: {sources:?}, data: {{{data}}}}}\n")
}

fn role(name: &str, policies: &str) -> String {
    resource(name, &format!("auth/approle/role/{name}"), &format!("token_policies: [{policies}]"))
}

fn group(name: &str, data: &str) -> String {
    resource(name, &format!("identity/group/name/{name}"), data)
}

/// The user `name`, whose logins belong to the entity `name-entity`.
fn person(name: &str, policies: &str) -> String {
    let alias = format!(
        "name: {name}, mount_accessor: <userpass:accessor>, canonical_id: <{name}-entity:id>"
    );
    resource(
        name,
        &format!("auth/userpass/users/{name}"),
        &format!("password: p, token_policies: [{policies}]"),
    ) + &resource(
        &format!("{name}-entity"),
        &format!("identity/entity/name/{name}"),
        "policies: []",
    ) + &resource(&format!("{name}-alias"), "identity/entity-alias", &alias)
}
