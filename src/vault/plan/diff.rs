//! Lists the fields that differ between two masked bodies, in the form that a plan shows.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use crate::base::redact::HIDDEN;
use crate::model::diff::{Field, Shown};
use crate::model::template::Template;
use crate::vault::paths::mask::{Mask, is_masked};

pub fn fields(
    before: &Map<String, Value>,
    after: &Map<String, Value>,
    mask: Mask<'_>,
) -> Vec<Field> {
    let mut found = Vec::new();
    collect_differences("", before, after, mask, &mut found);
    found
}

fn collect_differences(
    prefix: &str,
    before: &Map<String, Value>,
    after: &Map<String, Value>,
    mask: Mask<'_>,
    found: &mut Vec<Field>,
) {
    let empty = Map::new();
    for key in before.keys().chain(after.keys()).collect::<BTreeSet<_>>() {
        let (old, new) = (before.get(key), after.get(key));
        if old.zip(new).is_some_and(|(old, new)| mask.same(old, new)) {
            continue;
        }
        let name = format!("{prefix}{key}");
        match (
            old.map_or(Some(&empty), Value::as_object),
            new.map_or(Some(&empty), Value::as_object),
        ) {
            (Some(old), Some(new)) if !(old.is_empty() && new.is_empty()) => {
                collect_differences(&format!("{name}."), old, new, mask, found);
            }
            _ => {
                // If either value is masked, hide both. The other value is just as secret, even if
                // masking did not recognise it.
                let hide = old.into_iter().chain(new).any(is_masked);
                found.push(Field::new(
                    name,
                    old.map(|old| show(old, hide)),
                    new.map(|new| show(new, hide)),
                ));
            }
        }
    }
}

fn show(value: &Value, hide: bool) -> Shown {
    match Template::of(value) {
        Some(template) => Shown::Reference(template.to_string()),
        None if hide => Shown::Sensitive,
        None => Shown::Value(without_digests(value)),
    }
}

fn without_digests(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(without_digests).collect(),
        Value::Object(fields) => {
            fields.iter().map(|(name, field)| (name.clone(), without_digests(field))).collect()
        }
        _ if is_masked(value) => HIDDEN.into(),
        _ => value.clone(),
    }
}
