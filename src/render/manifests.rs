//! Writes the manifests that `import` drafts as YAML.

use serde_json::Value;
use serde_yaml::Mapping;

use super::escape::visible;
use crate::secrets::variable_for;
use crate::vault::import::drafts::Draft;

pub fn manifests(drafts: &[Draft]) -> String {
    drafts.iter().map(manifest).collect()
}

fn manifest(draft: &Draft) -> String {
    let mut comments = draft.notes.clone();
    for blank in &draft.blanks {
        let otherwise = if blank.is_optional {
            ", or remove the field to keep what Vault has"
        } else {
            "; without the field, an apply would clear it or fail"
        };
        comments.push(format!(
            "FILL IN: `{}` is a credential, and is not imported. Set {}{otherwise}.",
            blank.field,
            variable_for(&blank.secret)
        ));
    }
    let mut document = Mapping::new();
    document.extend(draft.name.as_deref().map(|name| ("name".into(), name.into())));
    document.insert("path".into(), draft.path.as_str().into());
    if !draft.dependencies.is_empty() {
        document
            .insert("dependencies".into(), draft.dependencies.iter().map(String::as_str).collect());
    }
    document.insert("data".into(), yaml(&Value::Object(draft.data.clone())));
    let comments: String =
        comments.iter().map(|comment| format!("# {}\n", visible(comment))).collect();
    format!("---\n{comments}{}", serde_yaml::to_string(&document).unwrap_or_default())
}

/// A manifest with only `path` and `data`.
pub fn fragment(path: &str, data: &Value) -> String {
    let document = Mapping::from_iter([("path".into(), path.into()), ("data".into(), yaml(data))]);
    serde_yaml::to_string(&document).unwrap_or_default()
}

/// Converts JSON to YAML by hand. With `arbitrary_precision`, `serde_json` would serialize each
/// number to YAML as a private mapping.
fn yaml(value: &Value) -> serde_yaml::Value {
    match value {
        Value::Null => serde_yaml::Value::Null,
        Value::Bool(flag) => (*flag).into(),
        Value::String(text) => text.as_str().into(),
        Value::Number(number) => number
            .to_string()
            .parse()
            .map_or_else(|_| number.to_string().into(), serde_yaml::Value::Number),
        Value::Array(items) => items.iter().map(yaml).collect(),
        Value::Object(fields) => {
            // A mount reads best with its type first.
            let mut fields: Vec<_> = fields.iter().collect();
            fields.sort_by_key(|(name, _)| *name != "type");
            fields
                .into_iter()
                .map(|(name, field)| (name.as_str().into(), yaml(field)))
                .collect::<Mapping>()
                .into()
        }
    }
}
