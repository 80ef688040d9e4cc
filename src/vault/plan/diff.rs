//! Lists the fields that differ between two masked bodies, in the form that a plan shows.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use crate::base::redact::HIDDEN;
use crate::model::diff::{Field, Shown};
use crate::model::template::{Template, TemplatedText, has_template};
use crate::vault::paths::mask::{self, Mask, is_masked, is_partly_masked};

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
                let stored = old.map(|old| mask.for_display(key, old));
                let old = stored.as_ref();
                // If either value is masked, hide both. The other value is just as secret, even if
                // masking did not recognise it.
                let hide = old.into_iter().chain(new).any(is_partly_masked);
                let [before, after] = [old, new].map(|side| side.map(|side| show(side, hide)));
                let mut field = Field::new(name, before, after);
                if let Some((old, new)) = old.zip(new)
                    && without_digests(old) == without_digests(new)
                    && has_any_template(old) != has_any_template(new)
                {
                    field.note =
                        Some(if has_any_template(new) { NOW_REPLACED } else { NOW_TEXT }.into());
                }
                found.push(field);
            }
        }
    }
}

/// The notes for a value that reads the same before and after, as when `!literal` is removed.
const NOW_REPLACED: &str = "its templates were sent as text, and are now replaced";
const NOW_TEXT: &str = "its templates were replaced, and are now sent as text";

fn has_any_template(value: &Value) -> bool {
    value.as_array().map_or_else(|| has_template(value), |items| items.iter().any(has_any_template))
}

fn show(value: &Value, hide: bool) -> Shown {
    match (Template::of(value), TemplatedText::of(value)) {
        (Some(template), _) => Shown::Reference(template.to_string()),
        (_, Some(text)) if !text.templates.is_empty() => Shown::Reference(mask::readable(text)),
        _ if hide => Shown::Sensitive,
        _ => Shown::Value(without_digests(value)),
    }
}

fn without_digests(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(without_digests).collect(),
        Value::Object(fields) => {
            fields.iter().map(|(name, field)| (name.clone(), without_digests(field))).collect()
        }
        _ if is_masked(value) => HIDDEN.into(),
        _ => TemplatedText::of(value)
            .map_or_else(|| value.clone(), |text| mask::readable(text).into()),
    }
}
