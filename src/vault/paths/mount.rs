//! Rules for mounts (secrets engines and auth methods): their types, which fields tuning can
//! change, and the body of a tune request.

use serde_json::{Map, Value};

use super::lockout;
use crate::base::json::{as_text, is_true};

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
/// Flags that can be set only when the mount is enabled. Each is false by default.
pub const FIXED_FLAGS: [&str; 4] =
    ["local", "seal_wrap", "external_entropy_access", "config.force_no_cache"];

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

/// Replaces `config` and `options` by their fields, under dotted names such as `config.token_type`.
pub fn flatten(data: &Map<String, Value>) -> Map<String, Value> {
    let mut flat = Map::new();
    for (name, value) in data {
        match value.as_object() {
            Some(inner) if name == "config" || name == "options" => flat.extend(
                inner.iter().map(|(field, value)| (format!("{name}.{field}"), value.clone())),
            ),
            _ => {
                flat.insert(name.clone(), value.clone());
            }
        }
    }
    flat
}

pub fn is_tunable(field: &str) -> bool {
    TUNABLE_AT_TOP.contains(&field)
        || field.starts_with("options.")
        || field
            .strip_prefix("config.")
            .is_some_and(|inner| TUNABLE.contains(&inner) || inner.starts_with(lockout::FIELD))
}

/// Top-level fields that belong under `config`. Vault ignores them without a warning.
pub fn misplaced(data: &Map<String, Value>) -> impl Iterator<Item = &String> {
    data.keys().filter(|field| TUNABLE.contains(&field.as_str()) && !is_tunable(field))
}

/// The fields that differ and cannot be tuned, between two manifests or between a live mount and a
/// manifest. `flags` selects which of `FIXED_FLAGS` are compared.
pub fn fixed_differences(
    old: &Map<String, Value>,
    new: &Map<String, Value>,
    flags: impl Fn(&str) -> bool,
) -> Vec<String> {
    let (flat_old, flat_new) = (flatten(old), flatten(new));
    let changed = FIXED_FLAGS
        .into_iter()
        .filter(|flag| flags(flag) && is_true(flat_old.get(*flag)) != is_true(flat_new.get(*flag)));
    let mut differences = Vec::new();
    if !can_become(&engine_type(old), &engine_type(new)) {
        differences.push("type".to_owned());
    }
    differences.extend(changed.map(str::to_owned));
    differences
}

/// Builds the body of a tune request. Tune ignores a nested `config`, so its fields move to the top
/// level.
pub fn tune_body(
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
