//! Small helpers for JSON values.

/// A value as a secret holds it: text as it is, anything else as JSON.
pub fn as_text(value: &serde_json::Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
