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
    field.strip_prefix("token_").map_or_else(|| format!("token_{field}"), str::to_owned)
}

/// The value that resets a field to its default, or `None` if no such value is known to be safe. A
/// boolean's default may be `true`, and most strings cannot be empty.
pub fn empty_value(field: &str, old: &Value) -> Option<Value> {
    let ends = |endings: &[&str]| endings.iter().any(|ending| field.ends_with(ending));
    match old {
        Value::Array(_) => Some(json!([])),
        Value::Object(_) => Some(json!({})),
        _ if ends(&[
            "policies",
            "cidrs",
            "_statements",
            "_entity_ids",
            "_group_ids",
            "_roles",
            "_audiences",
            "_uris",
            "_keys",
            "_headers",
        ]) =>
        {
            Some(json!([]))
        }
        _ if ends(&["ttl", "num_uses", "max_versions"])
            || matches!(field, "period" | "token_period" | "auto_rotate_period") =>
        {
            Some(json!(0))
        }
        _ if matches!(field, "description" | "bound_subject") => Some(json!("")),
        _ if matches!(field, "deletion_allowed" | "disabled" | "token_no_default_policy") => {
            Some(json!(false))
        }
        _ => None,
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
