//! What Vault's field values mean: which are empty, and which fields have two names.

use serde_json::{Value, json};

use crate::base::json::as_text;

pub fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => true,
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        _ => matches!(as_text(value).as_str(), "" | "0" | "0s"),
    }
}

/// Returns a field's other name: `token_policies` for `policies`, and the reverse. Both names set
/// the same value, so clearing one would undo setting the other.
pub fn twin(field: &str) -> String {
    // A role's `type` says how it logs in, and has nothing to do with its tokens.
    if ["type", "token_type"].contains(&field) {
        return String::new();
    }
    field.strip_prefix("token_").map_or_else(|| format!("token_{field}"), str::to_owned)
}

/// The empty value of a field that has the value `old`. Vault reads empty text as an empty list, as zero
/// and as false, but not as an empty mapping. `old` may be a template or masked, so the name counts too.
pub fn empty_value(field: &str, old: &Value) -> Value {
    let ends = |endings: &[&str]| endings.iter().any(|ending| field.ends_with(ending));
    match old {
        Value::Array(_) => json!([]),
        Value::Object(_) => json!({}),
        Value::Bool(_) => json!(false),
        Value::Number(_) => json!(0),
        _ if ends(&[
            "metadata",
            "_claims",
            "_mappings",
            "_tags",
            "_annotations",
            "extra_labels",
        ]) =>
        {
            json!({})
        }
        _ if ends(&["policies", "cidrs", "_statements", "_ids", "_keys", "_headers"]) => json!([]),
        _ if ends(&["ttl"]) => json!(0),
        _ => json!(""),
    }
}

/// The settings that a transit key's `/config` accepts. The request that creates a key accepts only
/// the first three.
pub const KEY_SETTINGS: [&str; 6] = [
    "exportable",
    "allow_plaintext_backup",
    "auto_rotate_period",
    "deletion_allowed",
    "min_decryption_version",
    "min_encryption_version",
];

/// The fields that name a new CA and its key. Each name can exist only once in a mount.
pub const CA_NAMES: [&str; 2] = ["issuer_name", "key_name"];
