//! The JSON that commands print.

use serde::Serialize;
use serde_json::Value;

/// Of the JSON that commands print. Fields are added without raising it.
const FORMAT_VERSION: u64 = 1;

/// An object, with `format_version` added.
pub fn json(value: &impl Serialize) -> String {
    let mut value = serde_json::to_value(value).unwrap_or_default();
    if let Value::Object(fields) = &mut value {
        fields.insert("format_version".into(), FORMAT_VERSION.into());
    }
    plain_json(&value)
}

pub fn plain_json(value: &Value) -> String {
    // `##[` is a command to GitHub's runner anywhere in a line. In JSON it occurs only inside strings.
    format!("{value:#}\n").replace("##[", "#\\u0023[")
}
