//! A Workspace's `volatile`: the attributes that differ in every plan, and that an approval therefore
//! leaves open.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::tree::{Tree, field_name, is_inside};

/// An instance's key in an address, such as `[0]` or `["a"]`.
static KEY: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r#"\[(\d+|"(\\.|[^"])*")\]"#).ok());

/// The address of the resource that the instance `address` belongs to.
pub fn without_keys(address: &str) -> String {
    KEY.as_ref().map_or(address.into(), |key| key.replace_all(address, "").into_owned())
}

/// The attribute that `entry` names in the instance `address`, if it names one. An entry without keys
/// is for every instance.
pub fn attribute_in<'e>(entry: &'e str, address: &str) -> Option<&'e str> {
    let after = |prefix: &str| entry.strip_prefix(prefix)?.strip_prefix('.');
    after(address).or_else(|| after(&without_keys(address)))
}

/// The volatile attributes of one resource.
#[derive(Clone, Debug, Default)]
pub struct Volatile(Vec<String>);

impl Volatile {
    pub fn of(entries: &[String], address: &str) -> Self {
        let own = entries.iter().filter_map(|entry| attribute_in(entry, address));
        Self(own.map(str::to_owned).collect())
    }

    pub fn covers(&self, name: &str) -> bool {
        self.0.iter().any(|attribute| is_inside(name, attribute))
    }

    /// Sets the volatile parts of `value`, whose name is `name`, to null.
    pub fn erase(&self, name: &str, value: &mut Value) {
        match value {
            _ if self.0.is_empty() => {}
            _ if self.covers(name) => *value = Value::Null,
            Value::Object(fields) => {
                fields
                    .iter_mut()
                    .for_each(|(key, field)| self.erase(&field_name(name, key), field));
            }
            Value::Array(items) => items
                .iter_mut()
                .enumerate()
                .for_each(|(at, item)| self.erase(&format!("{name}[{at}]"), item)),
            _ => {}
        }
    }
}

/// Whether `tree`, whose name is `name`, has `attribute`. A part of a string or of an unknown value may
/// be there.
pub fn has_attribute(tree: &Tree, name: &str, attribute: &str) -> bool {
    if !name.is_empty() && !is_inside(attribute, name) {
        return false;
    }
    name == attribute
        || match tree.unmarked() {
            Tree::Map(fields) => fields
                .iter()
                .any(|(key, field)| has_attribute(field, &field_name(name, key), attribute)),
            Tree::List(items) => items
                .iter()
                .enumerate()
                .any(|(at, item)| has_attribute(item, &format!("{name}[{at}]"), attribute)),
            Tree::Scalar(value) => value.as_str().is_some_and(|text| text.contains(':')),
            Tree::Unknown | Tree::Secret(_) => true,
        }
}
