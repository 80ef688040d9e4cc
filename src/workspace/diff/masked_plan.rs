//! OpenTofu's JSON plan with its secrets masked, for checks and rules. The plan keeps its shape, so a
//! policy that was written for `tofu show -json` works on it.

use std::collections::HashMap;

use serde_json::{Map, Value, json};

use super::guard::Guard;
use super::items::COPIES;
use crate::base::redact::HIDDEN;
use crate::model::change::Change;
use crate::model::facts::{Facts, Object};
use crate::model::template::each_scalar;

/// The keys that hold a value, each with the key beside it that says which parts of it are sensitive.
const MARKED: [(&str, &str); 5] = [
    ("before", "before_sensitive"),
    ("after", "after_sensitive"),
    ("values", "sensitive_values"),
    ("value", "sensitive"),
    ("default", "sensitive"),
];

/// The keys whose values are addresses or OpenTofu's own words. No secret changes those.
const OWN_WORDS: [&str; 12] = [
    "address",
    "index",
    "module_address",
    "previous_address",
    "actions",
    "action_reason",
    "format_version",
    "mode",
    "name",
    "provider_name",
    "terraform_version",
    "type",
];

/// Masks what OpenTofu marks as sensitive in `plan`, and every copy of a secret that `guard` knows.
pub fn mask(plan: &mut Value, guard: &Guard) {
    let declared = plan["configuration"]["root_module"]["variables"].clone();
    for (name, variable) in
        plan.get_mut("variables").and_then(Value::as_object_mut).into_iter().flatten()
    {
        if let Some(value) = variable.get_mut("value") {
            hide_marked(value, &declared[name]["sensitive"]);
        }
    }
    walk(plan, guard);
}

fn walk(part: &mut Value, guard: &Guard) {
    let Value::Object(fields) = part else {
        return match part {
            Value::Array(items) => items.iter_mut().for_each(|item| walk(item, guard)),
            _ => hide_known(part, guard),
        };
    };
    // The `values` of a whole state are no resource's attributes, and have no mark.
    let marks = MARKED.map(|(key, mark)| (key, fields.get(mark).cloned()));
    for (key, value) in fields {
        match marks.iter().find(|(own, _)| own == key) {
            Some((_, Some(mark))) => {
                hide_marked(value, mark);
                for (original, copy) in COPIES {
                    if let Some(copy) = value.get_mut(copy) {
                        hide_marked(copy, &mark[original]);
                    }
                }
                hide_known(value, guard);
            }
            _ if key == "constant_value"
                || key.ends_with("_sensitive")
                || key == "after_unknown" =>
            {
                hide_known(value, guard);
            }
            _ if OWN_WORDS.contains(&key.as_str()) && !value.is_object() => {}
            _ => walk(value, guard),
        }
    }
}

fn hide_marked(value: &mut Value, mark: &Value) {
    match (value, mark) {
        (value, Value::Bool(true)) => each_scalar(value, &mut |scalar| {
            if !scalar.is_null() {
                *scalar = HIDDEN.into();
            }
        }),
        (Value::Array(items), _) => {
            items.iter_mut().enumerate().for_each(|(at, item)| hide_marked(item, &mark[at]));
        }
        (Value::Object(fields), _) => {
            fields.iter_mut().for_each(|(key, field)| hide_marked(field, &mark[key]));
        }
        _ => {}
    }
}

fn hide_known(value: &mut Value, guard: &Guard) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| hide_known(item, guard)),
        Value::Object(fields) => {
            fields.values_mut().for_each(|field| hide_known(field, guard));
            if fields.keys().any(|key| guard.finds(&key.as_str().into())) {
                let cleaned = std::mem::take(fields)
                    .into_iter()
                    .map(|(key, field)| (guard.clean(&key), field));
                *fields = cleaned.collect::<Map<_, _>>();
            }
        }
        Value::String(text) if text != HIDDEN => *text = guard.clean(text),
        Value::Number(_) if guard.finds(value) => *value = HIDDEN.into(),
        _ => {}
    }
}

/// What rules and checks know of `change`, whose masked plan is `plan`.
pub fn facts(change: &Change, plan: &Value) -> Facts {
    let planned = plan["resource_changes"].as_array().map_or(&[][..], Vec::as_slice);
    let by_address: HashMap<&str, &Value> = planned
        .iter()
        .filter(|own| own["deposed"].is_null())
        .filter_map(|own| Some((own["address"].as_str()?, own)))
        .collect();
    let objects = change.resources.iter().filter_map(|resource| {
        let own = by_address.get(resource.address.as_str()).map_or(&Value::Null, |own| own);
        let mut fields = own["change"]["after"].clone();
        mark_unknown(&mut fields, &own["change"]["after_unknown"]);
        let kind = own["type"].as_str().unwrap_or_else(|| type_in(&resource.address));
        Some(Object {
            action: resource.action.word()?,
            resource: Some((kind.to_owned(), resource.address.clone())),
            fields,
        })
    });
    Facts {
        objects: objects.collect(),
        tofu_plan: Some(plan.to_string().into()),
        ..Facts::default()
    }
}

fn mark_unknown(value: &mut Value, unknown: &Value) {
    match (value, unknown) {
        (value, Value::Bool(true)) => *value = HIDDEN.into(),
        (Value::Array(items), _) => {
            items.iter_mut().enumerate().for_each(|(at, item)| mark_unknown(item, &unknown[at]));
        }
        (Value::Object(fields), Value::Object(marks)) => {
            for (key, mark) in marks.iter().filter(|(_, mark)| **mark != false) {
                mark_unknown(fields.entry(key).or_insert(Value::Null), mark);
            }
        }
        _ => {}
    }
}

/// The parts of a resource's address, without their keys in brackets.
fn parts_of(address: &str) -> Vec<&str> {
    let (mut parts, mut start, mut is_quoted, mut is_escaped) = (Vec::new(), 0, false, false);
    for (at, c) in address.char_indices().chain([(address.len(), '.')]) {
        if c == '.' && !is_quoted {
            parts.extend(address[start..at].split('[').next());
            start = at + 1;
        }
        is_quoted ^= c == '"' && !is_escaped;
        is_escaped = c == '\\' && !is_escaped;
    }
    parts
}

fn type_in(address: &str) -> &str {
    parts_of(address).into_iter().rev().nth(1).unwrap_or_default()
}

/// A plan in OpenTofu's form for a removal, which is planned from the state alone. It has each
/// resource's address and action, and none of its attributes.
pub fn of_removal(change: &Change) -> Value {
    let planned = change.resources.iter().map(|resource| {
        json!({
            "address": resource.address,
            "mode": "managed",
            "type": type_in(&resource.address),
            "name": parts_of(&resource.address).last(),
            "change": {"actions": [resource.action.word()], "before": {}, "after": null},
        })
    });
    json!({"format_version": "1.2", "resource_changes": Vec::from_iter(planned)})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marked_values_and_copies_of_secrets_are_masked_and_the_shape_stays() {
        let mut guard = Guard::default();
        guard.add_secret("key", &"hunter2-hunter2".into());
        guard.add_secret("password", &"create".into());
        let mut plan = json!({
            "variables": {"pin": {"value": [1234, true]}, "size": {"value": 3}},
            "configuration": {"root_module": {"variables": {"pin": {"sensitive": true, "default": 99}}, "resources": [
                {"type": "db", "expressions": {"name": {"constant_value": "hunter2-hunter2"}}}]}},
            "prior_state": {"values": {"outputs": {"key": {"sensitive": true, "value": "old"}}, "root_module": {"resources": [
                {"values": {"name": "hunter2-hunter2", "key": "old"}, "sensitive_values": {"key": true}}]}}},
            "resource_changes": [{"address": "db.a", "type": "db", "change": {
                "actions": ["create"],
                "after": {"type": "pg://u:hunter2-hunter2@h", "users": [{"key": "new", "id": 1}], "none": null, "tags": {"hunter2-hunter2": 1}},
                "after_sensitive": {"users": [{"key": true}], "none": true},
            }}],
        });
        mask(&mut plan, &guard);
        for secret in ["hunter2", "1234", "99", "old", "new"] {
            assert!(!plan.to_string().contains(secret), "{secret} in {plan:#}");
        }
        let change = &plan["resource_changes"][0]["change"];
        assert_eq!(
            (&change["actions"], &change["after"]["users"][0]["id"]),
            (&json!(["create"]), &json!(1))
        );
        assert_eq!(
            (&change["after"]["none"], &plan["variables"]["size"]["value"]),
            (&Value::Null, &json!(3))
        );
    }

    #[test]
    fn the_type_is_found_whatever_the_keys_in_an_address_are() {
        for address in ["db.a", "db.a[0]", r#"module.m["x.y"].db.a["p.q\".r"]"#, "data.db.a"] {
            assert_eq!(type_in(address), "db", "{address}");
        }
    }
}
