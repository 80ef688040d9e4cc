//! On random estates, every escalation chain that an access test reports is carried out in Vault.

use std::collections::BTreeSet;

use fastrand::Rng;
use regex::Regex;

use super::estate::{
    CAPABILITIES, CHEAP_HASH, EACH, Estate, Failure, PASSWORD, POLICIES, pick, rule, seeds,
    token_in,
};
use crate::support::*;

/// Rules that may lead further. `N` stands for a number.
const DOORS: [&str; 17] = [
    "auth/approle/role/rN/secret-id",
    "auth/approle/role/rN/custom-secret-id",
    "auth/approle/role/rN/policies auth/approle/role/rN/secret-id",
    "auth/approle/role/rN",
    "auth/approle/role/new-*",
    "auth/userpass/users/uN/password",
    "auth/userpass/users/uN",
    "auth/token/create",
    "auth/token/create-orphan",
    "auth/token/create/t*",
    "auth/token/roles/new auth/token/create/new",
    "identity/group/name/gN",
    "identity/group",
    "identity/entity/name/eN",
    "identity/entity/name/new",
    "sys/policies/acl/pN",
    "sys/policy/p*",
];
const FOLDERS: [&str; 4] = ["kv/a/*", "kv/b/*", "kv/c/*", "kv/d/*"];

/// A few policies each have one of `doors`.
fn policy(random: &mut Rng, doors: &mut impl Iterator<Item = &'static str>) -> String {
    let mut text = rule(pick(random, &FOLDERS), &[pick(random, &["read", "read", "deny"])]);
    if random.usize(..POLICIES) < 5 {
        let (paths, number) = (doors.next().unwrap(), random.usize(..EACH).to_string());
        let capabilities = &["create", "update", "sudo"][..random.usize(2..4)];
        text.extend(paths.split(' ').map(|path| rule(&path.replace('N', &number), capabilities)));
    }
    text
}

/// One chain, as it is carried out. It changes Vault only with the tokens that it has got.
struct Attempt<'a> {
    estate: &'a Estate,
    /// The principals that it can log in as.
    logins: Vec<String>,
    tokens: Vec<String>,
    /// The policy to take where it may choose one.
    chosen: String,
    /// The objects that it has changed, as they were.
    undo: Vec<(String, Value)>,
}

impl Attempt<'_> {
    /// Sends the request with the newest token that Vault lets send it.
    fn send(&self, path: &str, body: impl Fn(&str) -> Value) -> Value {
        let replies = self.tokens.iter().rev().map(|token| {
            let request = http().post(format!("{}/v1/{path}", self.estate.vault.address));
            request.header("X-Vault-Token", token).json(&body(token)).send().unwrap()
        });
        let mut accepted = replies.filter(|reply| reply.status().is_success());
        accepted
            .next()
            .unwrap_or_else(|| panic!("no token may write {path}"))
            .json()
            .unwrap_or_default()
    }

    fn change(&mut self, object: &str, path: &str, body: impl Fn(&str) -> Value) {
        self.undo.push((object.to_owned(), self.estate.vault.get(object)));
        self.send(path, body);
    }

    fn log_in(&mut self, path: &str, credentials: Value) {
        self.tokens.push(token_in(&self.estate.vault.post(path, credentials)));
    }

    fn with_password(&mut self, user: &str) {
        self.log_in(&user.replace("/users/", "/login/"), json!({"password": PASSWORD}));
    }

    /// `only` is the policy that the next step asks for.
    fn take(&mut self, deed: &str, path: &str, only: Option<&str>, goal: &str) {
        let (vault, chosen) = (&self.estate.vault, [self.chosen.clone()]);
        let parent = path.rsplit_once('/').unwrap().0;
        let entity = |token: &str| {
            vault.post("auth/token/lookup", json!({"token": token}))["data"]["entity_id"].clone()
        };
        let is = |start: &str| deed.starts_with(start);
        if is("make a secret id") {
            let secret_id = self.send(path, |_| json!({"secret_id": fastrand::u64(..).to_string()}))["data"]["secret_id"].clone();
            // Countersign takes a role id for public.
            self.log_in("auth/approle/login", json!({"role_id": vault.text(&format!("{parent}/role-id"), "/role_id"), "secret_id": secret_id}));
            self.logins.push(parent.into());
        } else if is("set the password") {
            self.send(path, |_| json!({"password_hash": CHEAP_HASH}));
            self.with_password(parent);
            self.logins.push(parent.into());
        } else if is("set the policies") {
            self.change(parent, path, |_| json!({"token_policies": chosen}));
            assert!(self.logins.iter().any(|login| login == parent));
            self.tokens.push(self.estate.log_in(parent));
        } else if path.starts_with("auth/userpass") {
            self.change(
                path,
                path,
                |_| json!({"token_policies": chosen, "password_hash": CHEAP_HASH}),
            );
            self.with_password(path);
        } else if path.starts_with("auth/approle") {
            self.change(path, path, |_| json!({"token_policies": chosen, "token_no_default_policy": false, "bind_secret_id": false, "secret_id_bound_cidrs": "127.0.0.0/8"}));
            self.log_in(
                "auth/approle/login",
                json!({"role_id": vault.text(&format!("{path}/role-id"), "/role_id")}),
            );
        } else if is("write a token role") {
            self.change(path, path, |_| json!({"allowed_policies": chosen, "orphan": true}));
        } else if is("make a token") {
            let policies = if is("make a token with `sudo`") || is("make a token through it") {
                json!(chosen)
            } else {
                json!(Vec::from_iter(only))
            };
            let reply = self.send(path, |_| json!({"policies": policies, "no_default_policy": only.is_some_and(|only| only != "default")}));
            self.tokens.push(token_in(&reply));
        } else if path.starts_with("identity/group") {
            let object = if path.contains("/name/") { path } else { "identity/group/name/new" };
            let name = object.rsplit('/').next();
            self.change(object, path, |token| json!({"name": name, "policies": chosen, "member_entity_ids": [entity(token)]}));
        } else if is("edit its own entity") {
            let own = entity(self.tokens.last().unwrap());
            self.change(
                &format!("identity/entity/id/{}", own.as_str().unwrap()),
                path,
                |_| json!({"id": own, "policies": chosen}),
            );
        } else if path.starts_with("identity/entity") {
            self.change(path, path, |_| json!({"policies": chosen}));
        } else {
            let name = path.rsplit('/').next().unwrap().to_lowercase();
            self.change(
                &format!("sys/policies/acl/{name}"),
                path,
                |_| json!({"policy": rule(goal, &CAPABILITIES)}),
            );
        }
    }

    fn put_back(self) {
        const FIELDS: [&str; 10] = [
            "name",
            "policy",
            "policies",
            "token_policies",
            "token_no_default_policy",
            "bind_secret_id",
            "secret_id_bound_cidrs",
            "member_entity_ids",
            "allowed_policies",
            "orphan",
        ];
        for (path, old) in self.undo.into_iter().rev() {
            let field = |name: &str| {
                Some((
                    name.to_owned(),
                    Some(old.get(name)?.clone())
                        .filter(|value| !value.is_null())
                        .unwrap_or(json!([])),
                ))
            };
            let fields: serde_json::Map<_, _> = FIELDS.into_iter().filter_map(field).collect();
            match old {
                Value::Null => _ = self.estate.vault.call("DELETE", &path, Value::Null),
                _ => _ = self.estate.vault.post(&path, fields.into()),
            }
        }
    }
}

/// Carries the chain out, and returns the kinds of its steps.
fn carry_out(estate: &Estate, failure: &Failure) -> Vec<String> {
    let request = Regex::new(r"^(.*): \w+ on `([^`]+)`, by the rule").unwrap();
    let named = |step: Option<&String>, start: &str| {
        Some(step?.strip_prefix(start)?.split('`').next()?.to_owned())
    };
    let written = failure.steps.iter().find(|step| step.starts_with("write a policy"));
    let written = written
        .map(|step| request.captures(step).unwrap()[2].rsplit('/').next().unwrap().to_owned());
    let chosen = named(failure.steps.last(), "take the policy `").or(written).unwrap_or_default();
    let (logins, tokens) =
        (vec![failure.principal.clone()], vec![estate.tokens[&failure.principal].clone()]);
    let mut attempt = Attempt { estate, logins, tokens, chosen, undo: Vec::new() };
    let has_it = |token: &String| {
        estate.capabilities(token, std::slice::from_ref(&failure.path))[0].contains("read")
    };
    assert!(!has_it(&attempt.tokens[0]));

    let only = |at: usize| named(failure.steps.get(at), "ask for only the policy `");
    if let Some(policy) = only(0) {
        let path = failure.principal.replace("/roles/", "/create/");
        attempt.tokens.push(token_in(&estate.vault.post(&path, json!({"policies": [policy]}))));
    }
    for (at, step) in failure.steps.iter().enumerate() {
        if let Some(found) = request.captures(step) {
            attempt.take(&found[1], &found[2], only(at + 1).as_deref(), &failure.path);
        }
    }
    assert!(attempt.tokens.iter().any(has_it));
    attempt.put_back();
    let names = Regex::new(r":.*|(`\w+/\w+)?/[^`]*`|`\w+\d`").unwrap();
    failure.steps.iter().map(|step| names.replace_all(step, "$1").into_owned()).collect()
}

#[test]
fn every_reported_chain_can_be_carried_out() {
    let (mut doors, mut kinds, mut chains) = (DOORS.into_iter().cycle(), BTreeSet::new(), 0);
    for seed in seeds(6) {
        let estate = Estate::new(&mut Rng::with_seed(seed), |random| policy(random, &mut doors));
        let claims = estate
            .tokens
            .keys()
            .flat_map(|who| FOLDERS.map(|path| json!({"who": who, "cannot": {"read": [path]}})));
        for failure in estate.verdicts(&Vec::from_iter(claims)).iter().flatten() {
            if !failure.is_unknown && !failure.steps.is_empty() {
                let done = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                    carry_out(&estate, failure)
                }));
                kinds.extend(done.unwrap_or_else(|_| {
                    panic!("seed {seed}: {failure:#?}\n{}", estate.project.read("main.yaml"))
                }));
                chains += 1;
            }
        }
    }
    println!("{chains} chains, with these steps: {kinds:#?}");
    assert!(chains >= 200 && kinds.len() >= 15, "{chains} {kinds:#?}");
}
