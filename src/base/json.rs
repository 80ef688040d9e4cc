//! Small helpers for JSON values.

use serde_json::Value;

/// A value as text, the way a secret stores it: a string without quotes, anything else as JSON.
pub fn as_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Follows a dotted key through objects and arrays. A field name may itself contain dots, as
/// `tls.crt` does.
pub fn lookup<'v>(value: &'v Value, key: &str) -> Option<&'v Value> {
    let child = |name: &str| match value {
        Value::Array(items) => items.get(name.parse::<usize>().ok()?),
        _ => value.get(name),
    };
    child(key).or_else(|| {
        key.match_indices('.').find_map(|(dot, _)| lookup(child(&key[..dot])?, &key[dot + 1..]))
    })
}

/// Whether Vault reads `value` as the boolean `true`.
pub fn is_true(value: Option<&Value>) -> bool {
    value.is_some_and(|value| ["true", "1", "t"].contains(&as_text(value).to_lowercase().as_str()))
}
