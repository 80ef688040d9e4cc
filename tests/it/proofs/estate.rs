//! A seeded random estate in a real Vault, with a real token for each of its principals.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use regex::Regex;

use crate::support::*;

pub const CAPABILITIES: [&str; 5] = ["create", "read", "update", "list", "sudo"];
pub const PASSWORD: &str = "password";
const WORDS: [&str; 3] = ["a", "ab", "b"];
pub const POLICIES: usize = 12;
/// How many roles, users and groups there are of each.
pub const EACH: usize = 10;

/// How many estates a test tries. The variable `ESTATES` asks for more.
pub fn seeds(usual: u64) -> std::ops::Range<u64> {
    0..std::env::var("ESTATES").map_or(usual, |count| count.parse().unwrap())
}

pub fn pick<'a>(random: &mut Rng, items: &[&'a str]) -> &'a str {
    items[random.usize(..items.len())]
}

pub fn pattern(random: &mut Rng) -> String {
    let segments = (0..random.usize(1..4))
        .map(|_| if random.u8(..4) == 0 { "+" } else { pick(random, &WORDS) });
    let text = format!("kv/{}", Vec::from_iter(segments).join("/"));
    let ends = &["", "/", "/*", "/*", "*"][..if text.ends_with('+') { 4 } else { 5 }];
    text + pick(random, ends)
}

/// A path that `pattern` matches. Now and then it is a folder's.
pub fn path_in(pattern: &str, random: &mut Rng) -> String {
    let word = |random: &mut Rng| pick(random, &["a", "a", "ab", "abc", "b", "b", "example"]);
    let segments =
        pattern.split('/').map(|segment| if segment == "+" { word(random) } else { segment });
    let text = Vec::from_iter(segments).join("/");
    let Some(start) = text.strip_suffix('*') else { return text };
    let first = if start.ends_with('/') { word(random) } else { pick(random, &["", "b", "x"]) };
    let further: String = (0..random.usize(..4)).map(|_| format!("/{}", word(random))).collect();
    format!("{start}{first}{further}{}", pick(random, &["", "", "", "/"]))
}

pub fn rule(path: &str, capabilities: &[&str]) -> String {
    format!("path \"{path}\" {{ capabilities = {capabilities:?} }}\n")
}

fn manifests(random: &mut Rng, mut policy: impl FnMut(&mut Rng) -> String) -> Vec<Value> {
    let some = |random: &mut Rng, most: usize, below: usize| {
        BTreeSet::from_iter((0..random.usize(..=most.min(below))).map(|_| random.usize(..below)))
    };
    let policies = |random: &mut Rng| {
        Vec::from_iter(some(random, 3, POLICIES).iter().map(|n| format!("p{n}")))
    };
    let mut all = Vec::from_iter(["approle", "userpass"].map(
        |kind| json!({"name": kind, "path": format!("sys/auth/{kind}"), "data": {"type": kind}}),
    ));
    all.extend((0..POLICIES).map(
        |n| json!({"path": format!("sys/policies/acl/p{n}"), "data": {"policy": policy(random)}}),
    ));
    for n in 0..EACH {
        let entities = Vec::from_iter(some(random, 2, EACH).iter().map(|n| format!("e{n}")));
        // Vault refuses a circle, so a group has only earlier groups as members.
        let groups = Vec::from_iter(some(random, 2, n).iter().map(|n| format!("g{n}")));
        let ids =
            |names: &[String]| Vec::from_iter(names.iter().map(|name| format!("<{name}:id>")));
        all.extend([
            json!({"path": format!("auth/approle/role/r{n}"), "data": {"token_policies": policies(random), "token_no_default_policy": n == 0}}),
            json!({"path": format!("auth/userpass/users/u{n}"), "data": {"password_hash": CHEAP_HASH, "token_policies": policies(random), "token_no_default_policy": n % 2 == 0}}),
            json!({"name": format!("e{n}"), "path": format!("identity/entity/name/e{n}"), "data": {"policies": Vec::from_iter(policies(random).first())}}),
            json!({"name": format!("alias{n}"), "path": "identity/entity-alias", "dependencies": ["userpass", format!("e{n}")], "data": {"name": format!("u{n}"), "mount_accessor": "<userpass:accessor>", "canonical_id": format!("<e{n}:id>")}}),
            json!({"name": format!("g{n}"), "path": format!("identity/group/name/g{n}"), "dependencies": ([&entities[..], &groups].concat()), "data": {"policies": Vec::from_iter(policies(random).first()), "member_entity_ids": ids(&entities), "member_group_ids": ids(&groups)}}),
        ]);
    }
    all.extend((0..2).map(|n| json!({"path": format!("auth/token/roles/t{n}"), "data": {"orphan": n == 0, "allowed_policies": ([policies(random), vec![format!("p{n}")]].concat())}})));
    all
}

/// The bcrypt hash of [`PASSWORD`] at the lowest cost that Vault takes, so that logins are quick.
pub const CHEAP_HASH: &str = "$2a$05$abcdefghijklmnopqrstuuWG29KuyeAicPCJODk1zjyGvyQUU2awu";

pub struct Estate {
    pub vault: Vault,
    pub project: Project,
    /// A token of each principal, by the principal's name.
    pub tokens: BTreeMap<String, String>,
}

/// Why one access test does not pass.
#[derive(Debug)]
pub struct Failure {
    pub is_unknown: bool,
    pub principal: String,
    pub steps: Vec<String>,
    pub path: String,
}

impl Estate {
    pub fn new(random: &mut Rng, policy: impl FnMut(&mut Rng) -> String) -> Self {
        let (vault, manifests) = (Vault::start(), manifests(random, policy));
        let project = Project::on(&vault);
        project
            .declare(
                manifests.iter().map(|manifest| format!("---\n{manifest}\n")).collect::<String>(),
            )
            .approve()
            .exits(0);
        vault.post("sys/auth/probe", json!({"type": "approle"}));
        let mut estate = Self { vault, project, tokens: BTreeMap::new() };
        let paths = manifests.iter().map(|manifest| manifest["path"].as_str().unwrap());
        for name in paths.filter(|path| path.starts_with("auth/") || path.contains("/name/")) {
            if name.starts_with("identity/") {
                estate.add_probe(name);
            }
            estate.tokens.insert(name.to_owned(), estate.log_in(name));
        }
        estate
    }

    /// Adds a login that has no policy of its own, and belongs to the entity or group `name`.
    fn add_probe(&self, name: &str) {
        let (vault, own) = (&self.vault, name.rsplit('/').next().unwrap());
        vault.post(&format!("auth/probe/role/{own}"), json!({"role_id": own}));
        let entity = format!("identity/entity/name/{own}");
        if name.contains("group") {
            vault.post(&entity, json!({}));
            let mut members =
                vault.get(name)["member_entity_ids"].as_array().cloned().unwrap_or_default();
            members.push(vault.get(&entity)["id"].clone());
            vault.post(name, json!({"member_entity_ids": members}));
        }
        vault.post("identity/entity-alias", json!({"name": own, "mount_accessor": vault.text("sys/auth/probe", "/accessor"), "canonical_id": vault.text(&entity, "/id")}));
    }

    /// A new token of the principal `name`.
    pub fn log_in(&self, name: &str) -> String {
        let (vault, (folder, own)) = (&self.vault, name.rsplit_once('/').unwrap());
        token_in(&match folder {
            "auth/userpass/users" => {
                vault.post(&format!("auth/userpass/login/{own}"), json!({"password": PASSWORD}))
            }
            "auth/token/roles" => vault.post(&format!("auth/token/create/{own}"), json!({})),
            _ => {
                let mount =
                    if folder.starts_with("identity") { "auth/probe" } else { "auth/approle" };
                let role = format!("{mount}/role/{own}");
                let secret_id =
                    &vault.post(&format!("{role}/secret-id"), json!({}))["data"]["secret_id"];
                vault.post(&format!("{mount}/login"), json!({"role_id": vault.text(&format!("{role}/role-id"), "/role_id"), "secret_id": secret_id}))
            }
        })
    }

    /// What Vault says that `token` may do on each of `paths`.
    pub fn capabilities(&self, token: &str, paths: &[String]) -> Vec<BTreeSet<String>> {
        let reply = self.vault.post("sys/capabilities", json!({"token": token, "paths": paths}));
        let of = |path: &String| {
            &serde_json::from_value::<BTreeSet<String>>(reply["data"][path].clone()).unwrap()
                - &["deny".into()].into()
        };
        paths.iter().map(of).collect()
    }

    /// Makes each of `items` an access test, and returns the failures of each.
    pub fn verdicts(&self, items: &[Value]) -> Vec<Vec<Failure>> {
        let test = |(n, item)| {
            format!(
                "---\n{}\n",
                json!({"apiVersion": "countersign/v1", "kind": "AccessTest", "metadata": {"name": format!("t{n}")}, "spec": {"tests": [item]}})
            )
        };
        self.project.write("tests.yaml", items.iter().enumerate().map(test).collect::<String>());
        let start =
            Regex::new(r"^the access test `t(\d+)` (fails:|is unknown for) `([^`]+)`").unwrap();
        let (step, end) = (
            Regex::new(r"\n  \d+\. (.*)").unwrap(),
            Regex::new(r"(?:`|then) has [a-z, ]+ on `([^`]+)`").unwrap(),
        );
        let mut verdicts = Vec::from_iter(items.iter().map(|_| Vec::new()));
        let report = self.project.run(&["validate", "--format", "json"]).exits(1).json();
        for message in report["errors"]
            .as_array()
            .unwrap()
            .iter()
            .map(|error| error["message"].as_str().unwrap())
        {
            let (start, end) = (start.captures(message).expect(message), end.captures(message));
            verdicts[start[1].parse::<usize>().unwrap()].push(Failure {
                is_unknown: &start[2] != "fails:",
                principal: start[3].into(),
                steps: step.captures_iter(message).map(|found| found[1].to_owned()).collect(),
                path: end.map_or(String::new(), |end| end[1].to_owned()),
            });
        }
        verdicts
    }
}

#[track_caller]
pub fn token_in(reply: &Value) -> String {
    reply["auth"]["client_token"]
        .as_str()
        .unwrap_or_else(|| panic!("no token in {reply}"))
        .to_owned()
}
