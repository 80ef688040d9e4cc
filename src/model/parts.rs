//! The parts of a change, as short digests. An approval keeps them, so that a later plan can say in
//! what it differs. They approve nothing: only the fingerprint does.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::change::Change;
use super::diff::{Field, ResourceAction, ResourceChange};
use crate::base::digest;

/// Digests and versions by the name of their part.
pub type Parts = BTreeMap<String, String>;

/// Starts the name of a part that is a version, which is kept as it is.
const VERSION: &str = "@";
/// The part that lists an outline's unknown variables.
const UNKNOWN: &str = "?";
/// Separates a resource's digest from those of its fields.
const FIELDS: char = '.';
const PART_DIGITS: usize = 8;
const FIELD_DIGITS: usize = 4;

fn short(value: &Value, digits: usize) -> String {
    digest::of_json(value)[..digits].to_owned()
}

/// The name by which `volatile` knows the field of `resource`.
pub fn attribute_name(resource: &ResourceChange, field: &Field) -> String {
    let owner =
        if resource.action == ResourceAction::Outputs { "output" } else { &resource.address };
    format!("{owner}.{}", field.name)
}

/// The variables that were unknown in the outline that `parts` are of. Empty for any other change.
pub fn unknown_variables(parts: &Parts) -> BTreeSet<String> {
    parts.get(UNKNOWN).into_iter().flat_map(|names| names.split(' ')).map(str::to_owned).collect()
}

/// The fields of `resource` that an approval is for.
fn fixed_fields(resource: &ResourceChange) -> impl Iterator<Item = &Field> {
    resource.diff.iter().filter(|field| !field.has_remark(super::diff::VOLATILE))
}

impl Change {
    /// A digest of each field and resource as shown.
    pub fn shown_parts(&self) -> Parts {
        let fields = self.diff.iter().map(|field| (field.name.clone(), json!(field)));
        let resources = self.resources.iter().map(|resource| {
            let diff = fixed_fields(resource).cloned().collect();
            (resource.address.clone(), json!(ResourceChange { diff, ..resource.clone() }))
        });
        fields.chain(resources).map(|(name, part)| (name, short(&part, PART_DIGITS))).collect()
    }

    /// The shown parts with a digest of each resource's fields, and the versions and hidden values.
    pub fn parts(&self) -> Parts {
        let mut parts = self.shown_parts();
        for resource in &self.resources {
            let part = parts.entry(resource.address.clone()).or_default();
            part.push(FIELDS);
            part.extend(fixed_fields(resource).map(|field| short(&json!(field), FIELD_DIGITS)));
        }
        parts.extend(self.concealed.clone());
        parts.extend(
            self.versions.iter().map(|(name, own)| (format!("{VERSION}{name}"), own.clone())),
        );
        if !self.unknown_variables.is_empty() {
            let names = Vec::from_iter(self.unknown_variables.iter().map(String::as_str));
            parts.insert(UNKNOWN.into(), names.join(" "));
        }
        parts
    }

    /// Names what differs between this change and the one whose parts are `approved`.
    pub fn differences_from(&self, approved: &Parts) -> Vec<String> {
        let now = self.parts();
        let mut found = BTreeSet::new();
        for name in approved.keys().chain(now.keys()).filter(|name| *name != UNKNOWN) {
            let (before, after) = (approved.get(name), now.get(name));
            let digest = |part: &String| part.split(FIELDS).next().map(str::to_owned);
            match (name.strip_prefix(VERSION), before, after) {
                (Some(name), Some(before), Some(after)) if before != after => {
                    found.insert(format!("{name} {before} → {after}"));
                }
                (None, ..) if before.map(digest) != after.map(digest) => {
                    let fields = self.new_fields(name, before);
                    found.extend(if fields.is_empty() { vec![name.clone()] } else { fields });
                }
                _ => {}
            }
        }
        found.into_iter().collect()
    }

    /// The fields of the resource `address` whose digests are not in `approved`, its earlier part.
    fn new_fields(&self, address: &str, approved: Option<&String>) -> Vec<String> {
        let Some((_, digests)) = approved.and_then(|part| part.split_once(FIELDS)) else {
            return Vec::new();
        };
        let is_new = |field: &&Field| {
            let own = short(&json!(field), FIELD_DIGITS);
            !digests.as_bytes().chunks(FIELD_DIGITS).any(|digest| digest == own.as_bytes())
        };
        let resources = self.resources.iter().filter(|resource| resource.address == address);
        resources
            .flat_map(|own| {
                fixed_fields(own).filter(is_new).map(|field| attribute_name(own, field))
            })
            .collect()
    }
}
