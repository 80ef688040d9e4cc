//! Reduces an object from Vault to the body that a person would have written, without default
//! values and read-only fields.

use serde_json::{Map, Value, json};

use super::listing::Object;
use crate::base::json::as_text;
use crate::vault::compare;
use crate::vault::paths::kinds::{Omitted, Write};
use crate::vault::paths::mount;
use crate::vault::paths::values::{KEY_SETTINGS, is_empty, twin};
use crate::vault_api::{FieldSchema, Route};

/// A field's real default, for the fields where the server's description gives a wrong one or none.
fn real_default(field: &str, live: &Map<String, Value>) -> Option<Value> {
    let is = |other: &str, text: &str| live.get(other).is_some_and(|value| value == text);
    Some(match field {
        "token_type" if !live.contains_key("allowed_entity_aliases") => json!("default"),
        "clock_skew_leeway" | "expiration_leeway" | "not_before_leeway" | "ocsp_cache_size"
        | "role_cache_size" => json!(0),
        "key_bits" if is("key_type", "rsa") => json!(2048),
        "signature_bits" if is("key_type", "rsa") => json!(256),
        "rate_limit_exempt_paths" => json!([
            "sys/generate-recovery-token/attempt",
            "sys/generate-recovery-token/update",
            "sys/generate-root/attempt",
            "sys/generate-root/update",
            "sys/health",
            "sys/seal-status",
            "sys/unseal"
        ]),
        "usage" => json!("crl-signing,issuing-certificates,ocsp-signing,read-only"),
        "revocation_signature_algorithm" => live.get(field)?.clone(),
        "revoked_safety_buffer" => live.get("safety_buffer")?.clone(),
        "algorithm_signer" => json!("default"),
        "eab_policy" => json!("not-required"),
        "ocsp_expiry" => json!("12h"),
        "min_decryption_version" => json!(1),
        "type" if live.contains_key("member_group_ids") => json!("internal"),
        _ => return None,
    })
}

/// Returns the body for the manifest of `object`. `route` is the server's description of its path.
pub fn body(object: &Object, route: Option<&Route>) -> Map<String, Value> {
    let kind = object.kind();
    let mut live = compare::as_request(kind, &object.live);
    // Leave out an OIDC provider's `issuer`. Vault returns it with the provider's path appended,
    // and uses its own address if none was written.
    live.retain(|field, _| field != "issuer" || !object.is_in("identity/oidc/provider"));
    // Leave out the CORS headers that Vault puts first, because it would add them again.
    if object.is_in("sys/config/cors")
        && let Some(Value::Array(headers)) = live.get_mut("allowed_headers")
    {
        headers.drain(
            ..headers.iter().position(|name| name == "X-Vault-Token").map_or(0, |last| last + 1),
        );
    }
    if matches!(kind.write, Write::Mount | Write::Audit) {
        let body = of_mount(live);
        return if kind.is_built_in() && !body.contains_key("config") { Map::new() } else { body };
    }
    let known = route.and_then(|route| route.fields.as_ref());
    let unlisted = FieldSchema::default();
    let mut body = Map::new();
    for (field, value) in &live {
        let is_unlisted = (kind.write == Write::TransitKey
            && KEY_SETTINGS.contains(&field.as_str()))
            || object.live[compare::PLUGIN_FIELDS].get(field).is_some();
        let Some(schema) = known
            .and_then(|known| known.get(field))
            .or((is_unlisted || known.is_none()).then_some(&unlisted))
        else {
            continue;
        };
        let is_in_path = field == "id"
            || (field == "type" && kind.write == Write::Versioned)
            || (field == "issuer_name" && kind.write == Write::Merge)
            || (field == "name" && !kind.natural_key.contains(&"name"));
        let default = real_default(field, &live)
            .or(kind.default_of(field).filter(|_| schema.default.is_null()));
        let default = default.unwrap_or_else(|| schema.default.clone());
        let is_default = if is_empty(&default) {
            is_empty(value)
        } else {
            compare::means(field, &default, value)
        };
        let is_mirror = schema.deprecated
            && [
                twin(field),
                format!("token_{}", field.trim_end_matches("_list").replace("cidr", "cidrs")),
            ]
            .iter()
            .any(|twin| live.get(twin) == Some(value));
        // A transit key's `type` is kept even if it is the default, because it cannot be changed
        // later.
        if !(is_in_path
            || is_mirror
            || value.is_null()
            || (is_default && !(kind.write == Write::TransitKey && field == "type")))
        {
            let written = match value {
                _ if schema.format == "duration" => as_duration(value),
                // Vault takes some mappings only as JSON text.
                _ if schema.r#type == "string" && (value.is_object() || value[0].is_object()) => {
                    value.to_string().into()
                }
                Value::Array(items) if schema.r#type == "string" => {
                    Vec::from_iter(items.iter().map(as_text)).join(",").into()
                }
                Value::Object(labels) if schema.r#type == "array" => labels
                    .iter()
                    .map(|(name, label)| format!("{name}:{}", as_text(label)))
                    .collect(),
                _ => value.clone(),
            };
            body.insert(field.clone(), written);
        }
    }
    body
}

fn of_mount(live: Map<String, Value>) -> Map<String, Value> {
    let is_kept = |field: &str, value: &Value| {
        !is_empty(value)
            && value != "default-service"
            && !["accessor", "uuid", "path"].contains(&field)
    };
    let mut body = live;
    for inner in body.values_mut().filter_map(Value::as_object_mut) {
        inner.retain(|field, value| {
            value.is_string() && value != "default-service" && value != "" || is_kept(field, value)
        });
        inner
            .iter_mut()
            .filter(|(field, _)| {
                mount::TUNABLE.contains(&field.as_str()) && field.ends_with("_ttl")
            })
            .for_each(|(_, value)| *value = as_duration(value));
    }
    body.retain(|field, value| is_kept(field, value));
    body
}

fn as_duration(value: &Value) -> Value {
    let Some(seconds) = value.as_u64().filter(|seconds| *seconds > 0) else { return value.clone() };
    let (length, unit) = [(3600, "h"), (60, "m")]
        .into_iter()
        .find(|(length, _)| seconds % length == 0)
        .unwrap_or((1, "s"));
    format!("{}{unit}", seconds / length).into()
}

/// The object's credential fields. Each comes with whether the object keeps that credential when a
/// request leaves the field out.
pub fn credentials(object: &Object, body: &Map<String, Value>) -> Vec<(String, bool)> {
    let is_set = |field: &str| {
        body.get(field).or(object.live.get(field)).is_some_and(|value| !is_empty(value))
    };
    let withheld =
        object.kind().withheld.iter().filter(|(_, sign)| sign.is_empty() || is_set(sign));
    let has_hidden_password =
        body.get("connection_url").and_then(Value::as_str).is_some_and(|url| url.contains("xxxxx"));
    // A key's id that Vault may rotate is left out of the body, and belongs with its secret.
    let with_id = |(field, sign): &(&'static str, &'static str)| {
        [*field].into_iter().chain(object.kind().volatile.contains(sign).then_some(*sign))
    };
    let withheld =
        withheld.flat_map(with_id).chain(has_hidden_password.then_some("connection_url"));
    // Some plugins do return a credential, and it must not be printed in the manifest.
    let returned = body
        .iter()
        .filter(|(field, value)| {
            crate::vault::paths::secrecy::literal_password(field, value).is_some()
        })
        .map(|(field, _)| field.as_str());
    let fields: std::collections::BTreeSet<&str> = withheld.chain(returned).collect();
    // An MFA method needs its credentials in each write.
    let is_kept = object.kind().omitted == Omitted::Stays && !object.is_in("identity/mfa");
    fields.into_iter().map(|field| (field.to_owned(), is_kept)).collect()
}
