//! Every writable path in the server's own OpenAPI document has a deliberate row.

use std::collections::BTreeMap;

use regex::Regex;

use super::{at, auth, built_in, fields_of};
use crate::support::*;

/// The names of fields that have credentials, whether or not the server marks them as sensitive.
const CREDENTIALS: &str = "^(bindpass|keytab|credentials|pem_bundle|settings_file_base64|secret|token|secret_id|jwt\
    |(.*_)?password(_hash)?|.*_secret|.*_jwt|api_token|(secret|private|client|client_tls|integration|.*_tls)_key)$";

/// The paths whose request destroys or revokes something.
const DESTROYS: &str = "(^|/)(revoke[^/]*|destroy|admin-destroy|delete|batch-delete|trim|snapshot(-force)?|remove-peer|merge|raw)(/|$)";

/// The paths that take only a POST, and are safe to repeat all the same: settings, and objects that get an id.
const REPEATABLE: &str =
    "/config/connection$|^transit/keys/x/config$|^auth/userpass/users/x/|^sys/audit/|/grants/";

/// The paths that can be read and written, and that do something new with each request all the same.
const ACTS: &str = "/(creds|sts|token|code)/x$|/(key|token|secret-id|login|callback|authorize|userinfo|lookup|rotate-root|openapi|rewrap)$\
    |^gcp/key/|^sys/(init|raw|generate-root|rekey|rotate/(root|recovery))|^sys/storage/raft/(snapshot|configuration)$";

/// Each path that takes a POST, with `x` for its names.
pub fn writable(vault: &Vault) -> BTreeMap<String, (Value, Vec<String>)> {
    let (_, whole) = vault.call("GET", "sys/internal/specs/openapi", Value::Null);
    let (names, credentials) =
        (Regex::new(r"\{[^}]*\}").unwrap(), Regex::new(CREDENTIALS).unwrap());
    let described = |(path, item): (&String, &Value)| {
        let secrets = fields_of(&whole, item).into_iter().filter(|(name, field)| {
            field["type"] == "string"
                && (credentials.is_match(name)
                    || field["x-vault-displayAttrs"]["sensitive"] == true)
        });
        (
            names.replace_all(&path[1..], "x").into_owned(),
            (item.clone(), secrets.map(|(name, _)| name).collect()),
        )
    };
    whole["paths"]
        .as_object()
        .unwrap()
        .iter()
        .filter(|(_, item)| item["post"].is_object())
        .map(described)
        .collect()
}

/// Plans a manifest for each of `paths` beside `mounts`, and fails on what the plan does not know.
pub fn assert_known(mounts: &str, paths: &BTreeMap<String, (Value, Vec<String>)>) {
    let [destroys, repeatable, acts] =
        [DESTROYS, REPEATABLE, ACTS].map(|text| Regex::new(text).unwrap());
    let manifest = |(path, (_, secrets)): (&String, &(Value, Vec<String>))| {
        at(path, &Vec::from_iter(secrets.iter().map(|name| format!("{name}: canary"))).join(", "))
    };
    // The older spelling of a policy's path writes the same object as the newer one.
    let all = String::from_iter(paths.iter().map(manifest)).replace("sys/policy/x", "sys/policy/y");
    let project = Project::new();
    let plan = project.declare(format!("{mounts}{all}")).plan();
    let mut mistakes = Vec::new();
    for change in plan["changes"].as_array().unwrap() {
        let path = change["name"].as_str().unwrap();
        let is_guarded =
            change["destructive"] == true || change["alarms"].to_string().contains("irreversible");
        for (is_wrong, mistake) in [
            (change["notes"].to_string().contains("does not know this path"), "has no row"),
            (change["diff"].to_string().contains("canary"), "shows a credential"),
            (destroys.is_match(path) && !is_guarded, "is neither destructive nor irreversible"),
        ] {
            mistakes.extend(is_wrong.then(|| format!("{path} {mistake}")));
        }
    }

    // Only where each request makes something new may two manifests have one path.
    let twins = String::from_iter(
        paths.keys().map(|path| at(path, "") + &format!("name: twin of {path}\n")),
    );
    let conflicts = project.declare(format!("{mounts}{all}{twins}")).run(&["validate"]).stderr;
    for (path, (item, _)) in paths.iter().filter(|(path, _)| !path.starts_with("sys/policy/")) {
        let is_repeated = conflicts.contains(&format!("write the same object, {path}\n"));
        let is_object = if item["get"].is_object() {
            !acts.is_match(path) || path.contains("config/sts")
        } else {
            repeatable.is_match(path)
        };
        mistakes.extend(
            (is_repeated != is_object).then(|| format!("{path}: repeatable is {is_repeated}")),
        );
    }
    assert_eq!(mistakes, [""; 0]);
}

#[test]
fn every_writable_path_of_every_built_in_engine_has_a_row() {
    if !is_isolated() {
        return;
    }
    let vault = Vault::start();
    let mut mounts = mount("secret", "kv-v2");
    for kind in built_in(&vault, "auth") {
        vault.post(&format!("sys/auth/{kind}"), json!({"type": kind}));
        mounts += &auth(&kind, &kind);
    }
    for kind in built_in(&vault, "secret") {
        vault.post(&format!("sys/mounts/{kind}"), json!({"type": kind}));
        mounts += &mount(&kind, &kind);
    }
    let paths = writable(&vault);
    assert!(paths.len() > 300, "{}", paths.len());
    assert_known(&mounts, &paths);
}
