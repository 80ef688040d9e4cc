//! For each object in `tests/fixtures/sweep.yaml` and each of its fields: removing the field from a manifest
//! gives what a new object has, or the plan says that the value stays, and it does.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};

use regex::Regex;
use serde::Deserialize;

use super::{built_in, fields_of};
use crate::support::postgres::Postgres;
use crate::support::*;

type Fields = serde_json::Map<String, Value>;

/// The fields that only Vault Enterprise takes a value for.
const ENTERPRISE: &str = "^(alias_metadata|rotation_(period|schedule|window|policy)|disable_automated_rotation|identity_token_(audience|key)\
    |role_arn|scim_client_id|managed_key_.*|unified_crl.*|cross_cluster_revocation|tidy_c(ert_metadata|mpv2_nonce_store)|entropy_source\
    |group_by|secondary_rate|inheritable|self_managed_password)$";

/// The fields of a read that differ between any two objects.
const NOISE: &str = "^(id|name|accessor|uuid|client_secret|keys|ca_chain|(issuer|key|subject_key)_id|modified|version|modify_index\
    |current_metadata_version|.*_time|.*_vault_rotation)$";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Case {
    r#type: Option<String>,
    path: String,
    #[serde(default)]
    base: Fields,
    #[serde(default)]
    needs: Fields,
    #[serde(default)]
    values: Fields,
    #[serde(default)]
    together: Vec<Fields>,
    #[serde(default)]
    untried: Vec<String>,
}

/// One object of a case, in the mount `mount`.
struct Place<'c> {
    case: &'c Case,
    mount: String,
    name: String,
}

/// Fields that the server takes, with what it then shows, and what it shows without them.
struct Trial<'c> {
    case: &'c Case,
    fields: Fields,
    with: Fields,
    without: Fields,
    /// The fields that differ between two objects that were made alike.
    varying: BTreeSet<String>,
}

struct Sweep {
    vault: Vault,
    stand_for: BTreeMap<&'static str, Value>,
    count: Cell<usize>,
    noise: Regex,
    enterprise: Regex,
}

impl Case {
    fn is_the_only_one(&self) -> bool {
        self.r#type.is_none() && !self.path.contains('@') && !self.path.contains("mfa/method")
    }

    fn mount_path(&self, mount: &str) -> String {
        format!("sys/{}/{mount}", if self.path.contains("auth/M") { "auth" } else { "mounts" })
    }
}

impl Place<'_> {
    fn path(&self) -> String {
        self.case.path.replace('M', &self.mount).replace('@', &self.name)
    }

    fn in_mount(&self, path: &str) -> String {
        format!(
            "{}{}/{path}",
            if self.case.path.starts_with("auth/") { "auth/" } else { "" },
            self.mount
        )
    }
}

fn guesses(schema: &Value) -> Vec<Value> {
    let all = match schema["type"].as_str().unwrap_or_default() {
        "boolean" => json!([true, false]),
        _ if schema["format"] == "duration" || schema["format"] == "seconds" => {
            json!(["2h", "50h", 60])
        }
        "integer" | "number" => json!([7200, 60, 7]),
        "array" => json!([["a"], ["10.1.0.0/16"], ["http://127.0.0.1:1"]]),
        "object" => json!([{"a": "b"}]),
        _ => json!(["a", "2h", "batch", "service", "http://127.0.0.1:1", "10.1.0.0/16", "CERT"]),
    };
    schema["enum"]
        .as_array()
        .into_iter()
        .flatten()
        .chain(all.as_array().unwrap())
        .cloned()
        .collect()
}

impl Sweep {
    /// A new name for an object of `case`. It shares the mount `shared` if its path has a name.
    fn place<'c>(&self, case: &'c Case, shared: &str) -> Place<'c> {
        let name = format!("n{}", self.count.replace(self.count.get() + 1));
        Place {
            case,
            mount: if case.path.contains('@') { shared.into() } else { name.clone() },
            name,
        }
    }

    fn filled(&self, value: &Value, place: &Place<'_>) -> Value {
        match value {
            Value::Array(items) => items.iter().map(|item| self.filled(item, place)).collect(),
            Value::Object(fields) => fields
                .iter()
                .map(|(name, field)| (name.clone(), self.filled(field, place)))
                .collect(),
            Value::String(text) if text == "@" => place.name.clone().into(),
            Value::String(text) if text == "M/@" => {
                format!("{}/{}", place.mount, place.name).into()
            }
            _ => value.as_str().and_then(|text| self.stand_for.get(text)).unwrap_or(value).clone(),
        }
    }

    fn body(&self, place: &Place<'_>, fields: &Fields) -> Value {
        self.filled(&place.case.base.clone().into_iter().chain(fields.clone()).collect(), place)
    }

    fn mount(&self, place: &Place<'_>) {
        let Some(kind) = &place.case.r#type else { return };
        self.vault.post(&place.case.mount_path(&place.mount), json!({"type": kind}));
        if kind == "kv-v2" {
            wait_until("KV is ready", || self.vault.has(&place.in_mount("config")));
        }
        for (path, body) in &place.case.needs {
            self.vault.post(&place.in_mount(path), self.filled(body, place));
        }
    }

    /// What the server shows at `path`, without what is empty or differs anyway.
    fn shown(&self, path: &str, varying: &BTreeSet<String>) -> Fields {
        let mut live = self
            .vault
            .get(&path.replace("keys/k/config", "keys/k"))
            .as_object()
            .cloned()
            .unwrap_or_default();
        let own_name = path.rsplit('/').next().unwrap();
        for nested in ["connection_details", own_name] {
            if let Some(Value::Object(inner)) = live.get(nested).cloned() {
                live.remove(nested);
                live.extend(inner);
            }
        }
        let empty = [
            json!(null),
            json!(""),
            json!([]),
            json!({}),
            json!(0),
            json!(false),
            json!("0s"),
            json!("hidden"),
        ];
        // A static role's `ttl` counts down.
        live.retain(|name, value| {
            !(empty.contains(value)
                || varying.contains(name)
                || self.noise.is_match(name)
                || (name == "ttl" && path.contains("static")))
        });
        live
    }

    /// Makes an object by hand. Returns what the server then shows, and the fields of its path.
    fn made(
        &self,
        place: &Place<'_>,
        fields: &Fields,
        varying: &BTreeSet<String>,
        describe: bool,
    ) -> Option<(Fields, Fields)> {
        let has_own_mount = place.mount == place.name;
        if has_own_mount {
            self.mount(place);
        }
        let (status, reply) = self.vault.call("POST", &place.path(), self.body(place, fields));
        let path = reply["data"]["method_id"]
            .as_str()
            .map_or(place.path(), |id| format!("{}/{id}", place.path()));
        let shown = (status < 300).then(|| self.shown(&path, varying));
        let help = if describe {
            self.vault.call("GET", &format!("{}?help=1", place.path()), Value::Null).1["openapi"]
                .take()
        } else {
            Value::Null
        };
        let items = help["paths"].as_object().into_iter().flat_map(|paths| paths.values());
        let known = items.flat_map(|item| fields_of(&help, item)).collect();
        if has_own_mount && place.case.r#type.is_some() {
            self.vault.call("DELETE", &place.case.mount_path(&place.mount), Value::Null);
        }
        shown.map(|shown| (shown, known))
    }

    /// Finds a value for each field of `case`. Also returns the fields for which the server takes none.
    fn trials<'c>(&self, case: &'c Case) -> (Vec<Trial<'c>>, Vec<String>) {
        let shared = format!("probe-{}", self.count.get());
        if case.path.contains('@') {
            self.mount(&self.place(case, &shared));
        }
        let make = |fields: &Fields, varying: &_| {
            Some(self.made(&self.place(case, &shared), fields, varying, false)?.0)
        };
        let (nothing, none) = (Fields::new(), BTreeSet::new());
        let Some((first, mut known)) = self.made(&self.place(case, &shared), &nothing, &none, true)
        else {
            assert!(
                case.path.contains("runtimes"),
                "the server refuses {:?} {}",
                case.r#type,
                case.path
            );
            return Default::default();
        };
        let second = make(&nothing, &none).unwrap();
        let varying = BTreeSet::from_iter(
            first
                .keys()
                .chain(second.keys())
                .filter(|name| first.get(*name) != second.get(*name))
                .cloned(),
        );
        let without = make(&nothing, &varying).unwrap();
        if case.r#type.as_deref() == Some("database") || case.path.ends_with("keys/@") {
            known.extend(case.values.keys().map(|name| (name.clone(), Value::Null)));
        }
        known.retain(|name, _| {
            !case.base.contains_key(name) && !case.together.iter().any(|set| set.contains_key(name))
        });
        let alone = known.iter().map(|(name, schema)| {
            let values = case.values.get(name).map_or(guesses(schema), |value| vec![value.clone()]);
            Vec::from_iter(
                values.into_iter().map(|value| Fields::from_iter([(name.clone(), value)])),
            )
        });
        let (mut trials, mut refused) = (Vec::new(), Vec::new());
        for candidates in alone.chain(case.together.iter().map(|set| vec![set.clone()])) {
            let mut taken = candidates
                .iter()
                .filter_map(|fields| Some((fields.clone(), make(fields, &varying)?)));
            // A value that the server does not show is tried too, since its removal must not fail.
            let first = taken.next();
            let shown = first.clone().into_iter().chain(taken).find(|(_, with)| *with != without);
            match shown.or(first
                .filter(|(fields, _)| !fields.keys().any(|name| self.enterprise.is_match(name))))
            {
                Some((fields, with)) => trials.push(Trial {
                    case,
                    fields,
                    with,
                    without: without.clone(),
                    varying: varying.clone(),
                }),
                None => refused.extend(candidates[0].keys().cloned()),
            }
        }
        if case.is_the_only_one() && !trials.is_empty() {
            let fields = trials.iter().flat_map(|trial| trial.fields.clone()).collect();
            trials = vec![Trial {
                case,
                with: make(&fields, &varying).unwrap(),
                fields,
                without,
                varying,
            }];
        }
        (trials, refused)
    }

    /// The manifests of all places, with the trials' fields or without them.
    fn manifests(&self, all: &[(Place<'_>, Trial<'_>)], has_fields: bool) -> String {
        let (mut documents, mut mounts) = (Vec::new(), BTreeSet::new());
        for (place, trial) in all {
            let mut dependencies = Vec::new();
            if let Some(kind) = &place.case.r#type {
                dependencies.push(place.case.mount_path(&place.mount));
                let is_first = mounts.insert(&place.mount);
                documents.extend(
                    is_first.then(|| json!({"path": dependencies[0], "data": {"type": kind}})),
                );
                for (path, body) in &place.case.needs {
                    let need = json!({"path": place.in_mount(path), "dependencies": dependencies, "data": self.filled(body, place)});
                    documents.extend(is_first.then_some(need));
                    dependencies.push(place.in_mount(path));
                }
            }
            let data =
                self.body(place, &if has_fields { trial.fields.clone() } else { Fields::new() });
            documents.push(json!({"name": place.name, "path": place.path(), "ignore_failures": true, "dependencies": dependencies, "data": data}));
        }
        documents.iter().map(|document| format!("---\n{document}\n")).collect()
    }
}

fn start(postgres: &Postgres) -> Sweep {
    let vault = Vault::start();
    vault.post("sys/mounts/maker", json!({"type": "pki"}));
    let ca = vault
        .post("maker/root/generate/exported", json!({"common_name": "a", "key_type": "ec"}))["data"]
        .take();
    vault.post("identity/oidc/key/k", json!({"algorithm": "ES256"}));
    vault.post("identity/oidc/scope/s", json!({"template": "{}"}));
    vault.post(
        "sys/policies/password/p",
        json!({"policy": "length = 19\nrule \"charset\" { charset = \"ab\" }"}),
    );
    vault.post("sys/mounts/signer", json!({"type": "transit"}));
    vault.post("signer/keys/k", json!({"type": "ecdsa-p256"}));
    let stand_for = BTreeMap::from([
        ("CERT", ca["certificate"].clone()),
        ("KEY", ca["private_key"].clone()),
        ("PUBLIC_KEY", vault.text("signer/keys/k", "/keys/1/public_key").into()),
        ("POSTGRES", postgres.admin_url().into()),
        ("ENTITY", vault.post("identity/entity", json!({}))["data"]["id"].take()),
        ("GROUP", vault.post("identity/group", json!({}))["data"]["id"].take()),
        (
            "METHOD",
            vault.post("identity/mfa/method/totp", json!({"issuer": "a"}))["data"]["method_id"]
                .take(),
        ),
    ]);
    Sweep {
        vault,
        stand_for,
        count: Cell::new(0),
        noise: Regex::new(NOISE).unwrap(),
        enterprise: Regex::new(ENTERPRISE).unwrap(),
    }
}

#[test]
fn removing_a_field_equals_creating_the_object_without_it() {
    if !is_isolated() {
        return;
    }
    let postgres = Postgres::start();
    let sweep = start(&postgres);
    let mut cases: Vec<Case> =
        serde_yaml::from_str(include_str!("../../fixtures/sweep.yaml")).unwrap();
    let (methods, engines) = (built_in(&sweep.vault, "auth"), built_in(&sweep.vault, "secret"));
    cases.retain(|case| {
        case.r#type.iter().all(|kind| {
            if case.path.contains("auth/M") { &methods } else { &engines }.contains(kind)
        })
    });

    let (mut all, mut refused, mut tried) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
    for (number, case) in cases.iter().enumerate() {
        let (trials, without_value) = sweep.trials(case);
        let about = |field: &String| {
            (case.r#type.clone().unwrap_or_default(), case.path.clone(), field.clone())
        };
        refused.extend(without_value.iter().map(about));
        tried.extend(
            trials
                .iter()
                .flat_map(|trial| trial.fields.keys())
                .chain(case.base.keys())
                .chain(&case.untried)
                .map(about),
        );
        all.extend(
            trials.into_iter().map(|trial| (sweep.place(trial.case, &format!("m{number}")), trial)),
        );
    }
    let lacking =
        refused.difference(&tried).filter(|(.., field)| !sweep.enterprise.is_match(field));
    let mut mistakes = Vec::from_iter(lacking.map(|lacking| format!("no value for {lacking:?}")));
    assert!(all.len() > 500, "{}", all.len());

    let project = Project::new();
    project
        .set("VAULT_ADDR", &sweep.vault.address)
        .set("VAULT_TOKEN", &sweep.vault.token)
        .write("countersign.yaml", "approval: {vault: auto}");
    project.declare(sweep.manifests(&all, true)).apply().exits(0);
    let made = project.status("vault")["failures"].take();
    let plan = project.declare(sweep.manifests(&all, false)).plan();
    project.apply().exits(0);
    let (failures, replies) = (
        project.status("vault")["failures"].take(),
        project.run(&["state", "show", "vault", "--sealed"]).exits(0).json(),
    );
    let changes = BTreeMap::from_iter(
        plan["changes"].as_array().unwrap().iter().map(|own| (own["name"].as_str().unwrap(), own)),
    );
    let mut staying = 0;
    for (place, trial) in &all {
        let id = replies["resources"][&place.name]["id"].as_str().map(|id| format!("/{id}"));
        let now = sweep.shown(&(place.path() + &id.unwrap_or_default()), &trial.varying);
        let stays =
            changes[place.name.as_str()]["diff"].to_string().contains("stays on the server");
        staying += usize::from(stays);
        let expected = if stays { &trial.with } else { &trial.without };
        let about =
            format!("{:?} {} without {}", place.case.r#type, place.case.path, json!(trial.fields));
        if let Some(failure) = made[&place.name].as_str().or(failures[&place.name].as_str()) {
            mistakes.push(format!("{about}: {failure}"));
        } else if now != *expected {
            let differing = BTreeSet::from_iter(
                now.keys()
                    .chain(expected.keys())
                    .filter(|name| now.get(*name) != expected.get(*name)),
            );
            let values = Vec::from_iter(differing.into_iter().map(|name| {
                format!("{name} is {:?}, not {:?}", now.get(name), expected.get(name))
            }));
            mistakes.push(format!("{about} (stays: {stays}): {}", values.join("; ")));
        }
    }
    println!("{} removals, of which {staying} are said to stay", all.len());
    assert!(mistakes.is_empty(), "{}", mistakes.join("\n"));
    let refresh = project.run(&["refresh", "--all"]);
    assert!(project.drifted().is_empty(), "{}", refresh.all());
}
