//! Secrets engines and auth methods: what tune can change, and enabling, adopting and moving them.

use std::time::{Duration, Instant};

use serde_json::{Map, Value, json};

use super::edit::{self, CLEARED, Edit, STAYS};
use super::layout::covered_by;
use super::lockout;
use crate::base::error::{Error, Result};
use crate::model::address::Address;
use crate::secrets::as_text;
use crate::vault::server::request::Request;

/// The fields of `config` that tune takes.
pub const TUNABLE: [&str; 14] = [
    "default_lease_ttl",
    "max_lease_ttl",
    "audit_non_hmac_request_keys",
    "audit_non_hmac_response_keys",
    "listing_visibility",
    "passthrough_request_headers",
    "allowed_response_headers",
    "token_type",
    "user_lockout_config",
    "plugin_version",
    "identity_token_key",
    "trim_request_trailing_slashes",
    "allowed_managed_keys",
    "delegated_auth_accessors",
];
const TUNABLE_AT_TOP: [&str; 2] = ["description", "plugin_version"];
/// Set when the mount is made, and false unless given.
const FIXED_FLAGS: [&str; 4] =
    ["local", "seal_wrap", "external_entropy_access", "config.force_no_cache"];
const REMOUNT_TIMEOUT: Duration = Duration::from_secs(300);

/// The type in a manifest or in Vault's own table, with KV version 2 as `kv-v2`.
pub fn engine_type(data: &Map<String, Value>) -> String {
    let version = data.get("options").and_then(|options| options.get("version")).map(as_text);
    let text = |value: Option<&Value>| value.and_then(Value::as_str).map(str::to_owned);
    let plugin =
        || text(data.get("plugin_name")).or_else(|| text(data.get("config")?.get("plugin_name")));
    let name =
        text(data.get("type")).filter(|name| name != "plugin").or_else(plugin).unwrap_or_default();
    match name.trim_start_matches("ns_").trim_start_matches("vault-plugin-secrets-") {
        "kv" if version.as_deref() == Some("2") => "kv-v2".into(),
        "kv-v1" => "kv".into(),
        other => other.to_owned(),
    }
}

/// Whether a mount of type `old` can become one of type `new` in place.
pub fn can_become(old: &str, new: &str) -> bool {
    old == new || (old, new) == ("kv", "kv-v2")
}

/// Fields by dotted name, one level into `config` and `options`.
fn flatten(data: &Map<String, Value>) -> Map<String, Value> {
    let mut flat = Map::new();
    for (name, value) in data {
        match value.as_object().filter(|_| name == "config" || name == "options") {
            Some(inner) => flat.extend(
                inner.iter().map(|(field, value)| (format!("{name}.{field}"), value.clone())),
            ),
            None => {
                flat.insert(name.clone(), value.clone());
            }
        }
    }
    flat
}

fn is_tunable(field: &str) -> bool {
    TUNABLE_AT_TOP.contains(&field)
        || field.starts_with("options.")
        || field
            .strip_prefix("config.")
            .is_some_and(|inner| TUNABLE.contains(&inner) || inner.starts_with(lockout::FIELD))
}

/// Top-level fields that belong under `config`. Vault takes them without a word and drops them.
pub fn misplaced(data: &Map<String, Value>) -> impl Iterator<Item = &String> {
    data.keys().filter(|field| TUNABLE.contains(&field.as_str()) && !is_tunable(field))
}

fn is_set(flat: &Map<String, Value>, flag: &str) -> bool {
    flat.get(flag).is_some_and(|value| as_text(value) == "true")
}

/// What differs and cannot be tuned, between two manifests or between a live mount and a manifest.
fn fixed_differences(
    old: &Map<String, Value>,
    new: &Map<String, Value>,
    flags: impl Fn(&str) -> bool,
) -> Vec<String> {
    let (flat_old, flat_new) = (flatten(old), flatten(new));
    let changed = FIXED_FLAGS
        .into_iter()
        .filter(|flag| flags(flag) && is_set(&flat_old, flag) != is_set(&flat_new, flag));
    let retyped = !can_become(&engine_type(old), &engine_type(new));
    retyped.then_some("type").into_iter().chain(changed).map(str::to_owned).collect()
}

pub fn edit(old: &Map<String, Value>, new: &Map<String, Value>) -> Edit {
    let mut edit = Edit { refused: fixed_differences(old, new, |_| true), ..Edit::default() };
    let (old, new) = (flatten(old), flatten(new));
    let is_other =
        |field: &str| !is_tunable(field) && field != "type" && !FIXED_FLAGS.contains(&field);
    edit.refused.extend(
        new.iter()
            .filter(|(field, value)| is_other(field) && old.get(*field) != Some(value))
            .map(|(field, _)| field.clone()),
    );
    for (field, value) in old.iter().filter(|(field, _)| {
        is_tunable(field) && !new.contains_key(*field) && *field != "options.version"
    }) {
        let name = field.trim_start_matches("config.");
        let empty = match name {
            _ if name.starts_with("options.") => Some(json!("")),
            "listing_visibility" => Some(json!("hidden")),
            "token_type" => Some(json!("default-service")),

            _ if name.ends_with("ttl") => Some(json!("system")),
            _ => edit::empty_value(name, value),
        };
        edit.fates.insert(field.clone(), if empty.is_some() { CLEARED } else { STAYS });
        edit.cleared.extend(empty.map(|empty| (field.clone(), empty)));
    }
    edit
}

/// Tune ignores a nested `config`, so its fields go to the top.
fn tune_body(
    data: &Map<String, Value>,
    cleared: &Map<String, Value>,
    live: &Map<String, Value>,
) -> Map<String, Value> {
    let (mut body, mut options) = (Map::new(), Map::new());
    for (field, value) in
        cleared.clone().into_iter().chain(flatten(data)).filter(|(field, _)| is_tunable(field))
    {
        match field.strip_prefix("options.") {
            Some("version") => {}
            Some(option) => {
                options.insert(option.to_owned(), as_text(&value).into());
            }
            None => {
                body.insert(field.trim_start_matches("config.").to_owned(), value);
            }
        }
    }
    lockout::gather(&mut body);
    if engine_type(live) != engine_type(data) {
        options.insert("version".into(), "2".into());
    }
    if !options.is_empty() {
        body.insert("options".into(), options.into());
    }
    body
}

/// Reading or tuning an auth method needs `sudo` at `sys/auth/`, but not by this way.
pub fn without_sudo(address: &Address) -> Address {
    covered_by(address).map_or_else(
        || address.clone(),
        |mount| address.with_path(format!("sys/mounts/{}", mount.path)),
    )
}

/// By exact key in the table: a GET or tune of a missing mount would reach the mount above it.
async fn find(request: &Request<'_>, address: &Address) -> Result<Option<Map<String, Value>>> {
    let mut parts = address.path.splitn(3, '/').skip(1);
    let (table, name) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
    let table = request.read(&address.with_path(format!("sys/{table}"))).await?.unwrap_or_default();
    Ok(table.get(format!("{name}/")).and_then(Value::as_object).cloned())
}

/// Enables the mount, or tunes the one that is there.
pub async fn ensure(request: &Request<'_>) -> Result<Value> {
    let address = request.address;
    let mut live = if request.is_new { None } else { find(request, address).await? };
    if live.is_none() {
        let mut creation = request.body.clone();
        let config = creation.get_mut("config").and_then(Value::as_object_mut);
        let has_lockout = config.and_then(|config| config.remove(lockout::FIELD)).is_some();
        let refusal = match request.try_post(address, &creation).await {
            Ok(_) if has_lockout => return tune(request, &request.body).await,
            Ok(reply) => return Ok(reply),
            Err(error) if error.status() == Some(400) => error,
            Err(error) => return Err(request.explain(&error)),
        };
        live = Some(find(request, address).await?.ok_or_else(|| request.explain(&refusal))?);
        request.note("it was there already, and is adopted");
    }
    let live = live.unwrap_or_default();
    let declared = flatten(&request.body);
    let mut differences =
        fixed_differences(&live, &request.body, |flag| declared.contains_key(flag));
    if request.is_new && differences.is_empty() && engine_type(&live) != engine_type(&request.body)
    {
        // The upgrade to KV version 2 cannot be undone, and the plan showed only a creation.
        differences.push("type".into());
    }
    if !differences.is_empty() {
        return Err(Error::new(
            format!(
                "{address} exists (type `{}`) and differs in {}, which cannot be tuned",
                engine_type(&live),
                differences.join(", ")
            ),
            "make the manifest match the mount, or choose another path; unmounting would erase its contents",
        ));
    }
    tune(request, &live).await
}

async fn tune(request: &Request<'_>, live: &Map<String, Value>) -> Result<Value> {
    let body = tune_body(&request.body, request.cleared, live);
    if body.is_empty() {
        Ok(Value::Null)
    } else {
        request.post(&without_sudo(request.address).join("tune"), &body).await
    }
}

/// Moves the mount at `from` to the request's address, with its contents.
pub async fn remount(request: &Request<'_>, from: &Address) -> Result<()> {
    if find(request, from).await?.is_none() {
        // An interrupted run has moved it, or it is gone and will be enabled anew.
        return Ok(());
    }
    let path = |address| covered_by(address).map(|mount| mount.path);
    let body = Map::from_iter([
        ("from".into(), json!(path(from))),
        ("to".into(), json!(path(request.address))),
    ]);
    let reply = request.post(&from.with_path("sys/remount"), &body).await?;
    let Some(id) = reply["data"]["migration_id"].as_str() else { return Ok(()) };
    let start = Instant::now();
    for attempt in 0.. {
        let status = request
            .read(&from.with_path(format!("sys/remount/status/{id}")))
            .await?
            .unwrap_or_default();
        match status["migration_info"]["status"].as_str() {
            Some("success") => return Ok(()),
            Some("failure") => break,
            _ if start.elapsed() > REMOUNT_TIMEOUT => break,
            _ => tokio::time::sleep(crate::base::http::backoff(attempt)).await,
        }
    }
    Err(Error::new(
        format!("Vault did not finish moving {from}"),
        "see the server's log; the next apply goes on from wherever the mount is",
    ))
}
