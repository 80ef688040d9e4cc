//! Compares an object in Vault with its read-back or with its manifest. Comparing with the
//! read-back is exact. Comparing with the manifest has to allow for the ways in which the server
//! normalises a value, such as `1h` to `3600`.

use std::collections::BTreeSet;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Map, Value};

use super::paths::kinds::{Kind, Read, Write};
use super::paths::mask::{self, Mask};
use super::paths::mount;
use super::paths::values::{is_empty, twin};
use super::stored::index::{Entry, VaultIndex};
use super::stored::replies::Replies;
use crate::base::json::as_text;
use crate::model::diff::Shown;
use crate::model::drift::Difference;
use crate::model::template::{Template, TemplatedText};

/// The field under which a database connection's read-back has the plugin's own fields.
pub const PLUGIN_FIELDS: &str = "connection_details";
/// Fields that Vault returns under another name: (name in a request, name in the read-back).
pub const RENAMED: [(&str, &str); 2] =
    [("root_rotation_statements", "root_credentials_rotate_statements"), ("policy", "rules")];

/// A field that differs. Its values may be secrets, so display it only through `show`.
#[derive(Clone)]
pub struct Changed {
    /// The path to the field, with the names that a manifest uses.
    pub path: Vec<String>,
    pub expected: Option<Value>,
    pub found: Option<Value>,
}

/// Converts a read-back to the shape of a request, without the fields that change by themselves.
pub fn as_request(kind: Kind, live: &Value) -> Map<String, Value> {
    let mut fields = live.as_object().cloned().unwrap_or_default();
    fields.retain(|name, _| !kind.volatile.contains(&name.as_str()));
    if kind.secret {
        return fields;
    }
    if let Some(Value::Object(inner)) = fields.remove(PLUGIN_FIELDS) {
        fields.extend(inner);
    }
    for (request, reply) in RENAMED {
        if let Some(value) = fields.remove(reply) {
            fields.insert(request.into(), value);
        }
    }
    if kind.natural_key == ["method_name"]
        && let Some(name) = fields.remove("name")
    {
        fields.insert("method_name".into(), name);
    }
    // A PKI role reports this default as 0 or as 256, depending on whether its last write was a
    // creation or an update.
    if fields.get("key_type").is_some_and(|kind| kind == "rsa")
        && fields.get("signature_bits").is_some_and(|bits| bits == 0)
    {
        fields.insert("signature_bits".into(), 256.into());
    }
    // The members of an external group are set by logins, not by a manifest.
    if fields.get("type").is_some_and(|kind| kind == "external") {
        fields.remove("member_entity_ids");
    }
    fields.retain(|name, _| {
        let is_clock = name.starts_with("last_")
            || ["creation_time", "created_time", "updated_time"].contains(&name.as_str());
        !(is_clock || name.starts_with("running_") || name == "deprecation_status")
    });
    fields
}

/// Sets a field of a read-back, or removes it if `value` is `None`. `path` names the field as a
/// request would.
pub fn set(read_back: &mut Value, path: &[String], value: Option<Value>) {
    let Some((last, above)) = path.split_last() else { return };
    let is_plugins = read_back[PLUGIN_FIELDS].get(&path[0]).is_some();
    let start = if is_plugins { &mut read_back[PLUGIN_FIELDS] } else { read_back };
    if let Some(fields) = above
        .iter()
        .try_fold(start, |inner, name| inner.get_mut(name))
        .and_then(Value::as_object_mut)
    {
        match value {
            Some(value) => fields.insert(last.clone(), value),
            None => fields.remove(last),
        };
    }
}

/// Returns the fields that changed since the apply. Compares `now` with the read-back if there is
/// one, and otherwise with the manifest. `server` is the server's current version.
pub fn with_applied(
    entry: &Entry,
    replies: Option<&Replies>,
    now: &Value,
    index: &VaultIndex,
    mask: Mask<'_>,
    server: &str,
) -> Vec<Changed> {
    let mut changed =
        match replies.and_then(|replies| Some((replies.read_back.as_ref()?, &replies.server))) {
            Some((then, earlier)) => with_read_back(entry, then, now, earlier == server),
            None => with_manifest(entry, now, mask),
        };
    if !changed.is_empty() && !entry.kind().secret {
        let others = set_by_others(entry, index);
        changed.retain(|field| !field.path.iter().any(|part| others.contains(part)));
    }
    changed
}

/// Whether `other` sets some of `entry`'s fields from a path below it, as a mount's `tune` does.
pub fn is_part_of(other: &Entry, entry: &Entry) -> bool {
    if other.address.namespace != entry.address.namespace {
        return false;
    }
    let Some((above, _)) = other.address.path.rsplit_once('/') else { return false };
    let is_auth_tune = above
        .strip_prefix("sys/mounts/auth/")
        .is_some_and(|name| entry.address.path.strip_prefix("sys/auth/") == Some(name));
    (above == entry.address.path || is_auth_tune)
        && other.kind().read != Read::Whole
        && other.kind().write == Write::Post
}

/// The fields of `entry` that another resource sets, such as a mount's `tune`. Their drift is
/// reported on that other resource.
fn set_by_others(entry: &Entry, index: &VaultIndex) -> BTreeSet<String> {
    let parts = index.resources.values().filter(|other| is_part_of(other, entry));
    parts
        .flat_map(|other| other.data.keys())
        .flat_map(|field| [field.clone(), twin(field)])
        .collect()
}

/// Returns the fields that differ between `then`, the read-back after the apply, and `now`.
fn with_read_back(entry: &Entry, then: &Value, now: &Value, is_same_server: bool) -> Vec<Changed> {
    let mut changed = Vec::new();
    if then != now {
        let kind = entry.kind();
        let mut then = as_request(kind, then);
        let mut now = as_request(kind, now);
        // A new field usually counts as drift, because Vault returns some fields only once they are
        // set. After a change of server version, ignore new fields that are not declared: a newer
        // server returns more fields.
        now.retain(|name, _| {
            kind.secret
                || is_same_server
                || then.contains_key(name)
                || entry.data.contains_key(name)
        });
        // Ignore old field names such as `policies`. They only repeat the `token_` field, and
        // whether Vault returns them depends on which name was written.
        if !kind.secret {
            let old_names: Vec<String> = then
                .keys()
                .filter_map(|name| name.strip_prefix("token_"))
                .map(str::to_owned)
                .collect();
            for old_name in old_names {
                then.remove(&old_name);
                now.remove(&old_name);
            }
        }
        collect_differences(
            &mut Vec::new(),
            Some(&then.into()),
            Some(&now.into()),
            kind.secret,
            &mut changed,
        );
        changed.retain(|field| kind.read == Read::Whole || entry.data.contains_key(&field.path[0]));
    }
    changed
}

/// Collects the differences at and below `path`. Unless `exact` is set, all empty values count as
/// equal, and so do lists that differ only in order.
fn collect_differences(
    path: &mut Vec<String>,
    then: Option<&Value>,
    now: Option<&Value>,
    exact: bool,
    changed: &mut Vec<Changed>,
) {
    if let (Some(Value::Object(then)), Some(Value::Object(now))) = (then, now) {
        for name in then.keys().chain(now.keys()).collect::<BTreeSet<_>>() {
            path.push(name.clone());
            collect_differences(path, then.get(name), now.get(name), exact, changed);
            path.pop();
        }
        return;
    }
    let is_reordered = || match (then, now) {
        (Some(Value::Array(then)), Some(Value::Array(now))) => {
            let set = |items: &[Value]| items.iter().map(Value::to_string).collect::<BTreeSet<_>>();
            path.last().is_some_and(|name| !is_ordered(name)) && set(then) == set(now)
        }
        _ => false,
    };
    // In a nested map, such as claims or extensions, adding or removing a key is a change even if
    // its value is empty.
    let exact = exact || (path.len() > 1 && path[0] != "config" && then.is_some() != now.is_some());
    if then != now && (exact || !(then.into_iter().chain(now).all(is_empty) || is_reordered())) {
        changed.push(Changed { path: path.clone(), expected: then.cloned(), found: now.cloned() });
    }
}

fn is_ordered(name: &str) -> bool {
    name.ends_with("_statements")
}

/// Returns the declared fields that have a different value on the server. This needs no state key,
/// and therefore cannot check templates. Fields that a GET leaves out are not checked either.
pub fn with_manifest(entry: &Entry, live: &Value, mask: Mask<'_>) -> Vec<Changed> {
    let mut changed = differences(entry.kind(), &entry.data, live, mask);
    changed.retain(|field| !entry.reworded.contains(&field.name()));
    changed
}

/// Returns the fields of `body`, as it was sent, that have a different value on the server.
pub fn with_body(kind: Kind, body: &Map<String, Value>, live: &Value) -> Vec<Changed> {
    differences(kind, body, live, Mask { salt: "" })
}

fn differences(
    kind: Kind,
    declared: &Map<String, Value>,
    live: &Value,
    mask: Mask<'_>,
) -> Vec<Changed> {
    let mut declared = declared.clone();
    let mut live = as_request(kind, live);
    if kind.write == Write::Mount {
        for fields in [&mut declared, &mut live] {
            fields.insert("type".into(), mount::engine_type(fields).into());
        }
    }
    let mut changed = Vec::new();
    compare_fields(&[], &declared, &live, kind, mask, &mut changed);
    changed
}

fn compare_fields(
    prefix: &[String],
    declared: &Map<String, Value>,
    live: &Map<String, Value>,
    kind: Kind,
    mask: Mask<'_>,
    changed: &mut Vec<Changed>,
) {
    // In a secret, an added or missing key is a difference too. The top level of a KV version 2
    // request is the exception, because it has options that Vault never returns.
    let is_whole = kind.secret && (kind.volatile.is_empty() || !prefix.is_empty());
    let mut names: BTreeSet<&String> = declared.keys().collect();
    if is_whole {
        names.extend(live.keys());
    }
    for name in names {
        let path = [prefix, std::slice::from_ref(name)].concat();
        let expected = declared.get(name);
        let found = live.get(name);
        let agrees = match (expected, found) {
            (Some(Value::Object(expected)), Some(Value::Object(found))) => {
                compare_fields(&path, expected, found, kind, mask, changed);
                true
            }
            (Some(expected), Some(found)) => {
                is_templated(expected)
                    || mask.same(expected, found)
                    || (!kind.secret
                        && (has(expected, &mask::is_masked) || means(name, expected, found)))
            }
            _ => !is_whole,
        };
        if !agrees {
            changed.push(Changed { path, expected: expected.cloned(), found: found.cloned() });
        }
    }
}

/// Whether `test` is true of any scalar in `value`.
pub fn has(value: &Value, test: &dyn Fn(&Value) -> bool) -> bool {
    match value {
        Value::Array(items) => items.iter().any(|item| has(item, test)),
        Value::Object(fields) => fields.values().any(|field| has(field, test)),
        _ => test(value),
    }
}

/// Whether `value` is sent in another form than a manifest's `data` has it.
pub fn is_templated(value: &Value) -> bool {
    has(value, &|value| Template::of(value).is_some() || TemplatedText::of(value).is_some())
}

/// Whether `found` is what the server returns after `declared` is written to the field `name`.
pub fn means(name: &str, declared: &Value, found: &Value) -> bool {
    if declared == found || (is_empty(found) && (is_empty(declared) || declared == "system")) {
        return true;
    }
    if name == "policy" {
        return declared
            .as_str()
            .and_then(|text| BASE64_STANDARD.decode(text.trim()).ok())
            .is_some_and(|text| Some(&*text) == found.as_str().map(str::as_bytes));
    }
    let item = |text: &str| {
        let text = text.trim().trim_end_matches(if name == "path" { "/" } else { "/32" });
        match crate::base::duration::parse(text) {
            Some(duration) => duration.as_secs_f64().to_string(),
            None if name.ends_with("policies")
                || matches!(name, "allowed_entity_aliases" | "userattr") =>
            {
                text.to_lowercase()
            }
            None => text.to_owned(),
        }
    };
    let items = |value: &Value, split: bool| {
        let mut items: Vec<String> = match value {
            Value::Array(items) => items.iter().map(|value| item(&as_text(value))).collect(),
            _ if split => as_text(value).split(',').map(item).collect(),
            _ => vec![item(&as_text(value))],
        };
        if !is_ordered(name) {
            items.sort();
            items.dedup();
        }
        items
    };
    // Vault splits some strings at commas, but SQL has commas too. Compare the text both whole and
    // split.
    [false, true].into_iter().any(|split| items(declared, split) == items(found, split))
}

impl Changed {
    pub fn name(&self) -> String {
        self.path.join(".")
    }

    /// The manifest's value for this field. If a template supplies a whole mapping that contains
    /// the field, returns that template.
    pub fn declared_in<'e>(&self, entry: &'e Entry) -> Option<&'e Value> {
        let mut value = entry
            .data
            .get(&self.path[0])
            .or_else(|| entry.data.get(self.path[0].strip_prefix("token_")?))?;
        for name in &self.path[1..] {
            if Template::of(value).is_none() {
                value = value.get(name)?;
            }
        }
        Some(value)
    }

    pub fn is_templated_in(&self, entry: &Entry) -> bool {
        self.declared_in(entry).is_some_and(is_templated)
    }

    /// Converts the difference for display. If either value is a secret, both are hidden, because
    /// the other one is an older or a newer version of that secret.
    pub fn show(&self, entry: &Entry, mask: Mask<'_>) -> Difference {
        let declared = self.declared_in(entry);
        let is_secret = |value: &Value| {
            let nested = self.path.iter().rev().fold(value.clone(), |inner, name| {
                Value::Object(Map::from_iter([(name.clone(), inner)]))
            });
            nested.as_object().is_some_and(|fields| {
                has(&mask.apply(fields, entry.kind()).into(), &mask::is_masked)
            })
        };
        let hide = entry.kind().is_secret()
            || self.is_templated_in(entry)
            || declared.into_iter().chain(&self.expected).chain(&self.found).any(is_secret);
        let show =
            |value: &Value| if hide { Shown::Sensitive } else { Shown::Value(value.clone()) };
        // A policy that is declared in base64 is shown as the server has it.
        let expected = if self.path == ["policy"] {
            self.expected.as_ref()
        } else {
            declared.or(self.expected.as_ref())
        };
        Difference {
            name: self.name(),
            declared: declared
                .and_then(|value| {
                    let whole = || Some(Template::of(value)?.to_string());
                    TemplatedText::of(value).map(mask::readable).or_else(whole)
                })
                .map(Shown::Reference)
                .or(expected.map(show)),
            found: self.found.as_ref().map(show),
            undeclared: declared.is_none(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn rewordings_are_recognised_and_edits_are_not() {
        let same = [
            ("ttl", json!("1h"), json!(3600)),
            ("expiry", json!("30d"), json!("720h0m0s")),
            ("uses", json!("10"), json!(10)),
            ("flag", json!("true"), json!(true)),
            ("token_policies", json!("B, a"), json!(["a", "b"])),
            ("groups", json!(["b", "a"]), json!("a,b")),
            ("creation_statements", json!("GRANT a, b;"), json!(["GRANT a, b;"])),
            ("token_bound_cidrs", json!(["10.0.0.1/32"]), json!(["10.0.0.1"])),
            ("policy", json!("IyBh"), json!("# a")),
        ];
        for (name, declared, found) in same {
            assert!(means(name, &declared, &found), "{name}");
        }
        let different = [
            ("ttl", json!("1h"), json!(7200)),
            ("token_policies", json!("a"), json!(["a", "b"])),
            ("creation_statements", json!(["a", "b"]), json!(["b", "a"])),
            ("bound_subject", json!("A"), json!("a")),
            ("policy", json!("# a"), json!("# a ")),
            ("flag", json!(true), json!(false)),
        ];
        for (name, declared, found) in different {
            assert!(!means(name, &declared, &found), "{name}");
        }
    }
}
