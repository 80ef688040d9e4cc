//! What an edit of `data` can do to an object that exists: what the server would refuse or
//! ignore, and what becomes of each field that was removed.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::kinds::{Kind, Omitted, Write};
use super::mount;
use crate::secrets::as_text;

pub const CLEARED: &str = "cleared on the server";
pub const STAYS: &str = "stays on the server; set it to the value that you want";

#[derive(Default)]
pub struct Edit {
    /// Sent with the body, to clear removed fields. For a mount, in the flat form that tune takes.
    pub cleared: Map<String, Value>,
    /// What happens to each removed field, by its dotted name.
    pub fates: BTreeMap<String, &'static str>,
    /// Fields that the server would not change.
    pub refused: Vec<String>,
}

impl Edit {
    pub fn between(kind: Kind, old: &Map<String, Value>, new: &Map<String, Value>) -> Self {
        // A null leaves some fields as they are, so it is handled like a removal.
        let set = |data: &Map<String, Value>| {
            data.clone().into_iter().filter(|(_, value)| !value.is_null()).collect::<Map<_, _>>()
        };
        let (old, new) = (&set(old), &set(new));
        if kind.write == Write::Mount {
            return mount::edit(old, new);
        }
        let mut edit = Self::default();
        let text = |data: &Map<String, Value>, field: &str| data.get(field).map(as_text);
        for (field, default) in kind.immutable {
            let before = text(old, field).unwrap_or_else(|| (*default).to_owned());
            if text(new, field).is_some_and(|after| after != before) {
                edit.refused.push((*field).to_owned());
            }
        }
        if kind.write == Write::TransitKey {
            let turned_off = |field: &&str| {
                text(old, field).as_deref() == Some("true")
                    && text(new, field).as_deref() == Some("false")
            };
            edit.refused.extend(
                ["exportable", "allow_plaintext_backup"]
                    .into_iter()
                    .filter(turned_off)
                    .map(str::to_owned),
            );
        }
        for (field, value) in old.iter().filter(|(field, _)| !new.contains_key(*field)) {
            let fate = match (kind.omitted, empty_value(field, value)) {
                (Omitted::Resets, _) => continue,
                (Omitted::Unknown, _) => {
                    "may stay on the server; set it to the value that you want"
                }
                _ if new.contains_key(&twin(field)) => "replaced by its other spelling",
                (Omitted::Stays, None) => STAYS,
                (Omitted::Stays, Some(empty)) => {
                    edit.cleared.insert(field.clone(), empty);
                    CLEARED
                }
            };
            edit.fates.insert(field.clone(), fate);
        }
        edit
    }
}

/// `token_policies` for `policies`, and back. Clearing one would undo setting the other.
pub fn twin(field: &str) -> String {
    field.strip_prefix("token_").map_or_else(|| format!("token_{field}"), str::to_owned)
}

/// The value that puts a field back to its default, where that is safe to tell. A flag's default
/// may be `true`, and most text cannot be empty.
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
