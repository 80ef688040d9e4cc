//! The manifest of a Vault resource, which describes one API call.

use std::ops::Deref;

use serde_json::{Map, Value, json};

use super::references::Finder;
use crate::base::duration;
use crate::base::error::Place;
use crate::input::shapes::{self, Mention, string};
use crate::input::yaml::{
    Choice, Count, Flag, List, Node, Object, Shape, ShapeExt, Slot, Text, Unchecked, mapping,
    section,
};
use crate::model::address::{Address, LIST_QUERY, clean_namespace, clean_path};
use crate::model::ids::NodeName;
use crate::model::lifetime::Rotation;
use crate::model::settings::Method;
use crate::model::template::Template;

mapping! {
    #[derive(Clone, Debug)]
    pub struct ResourceFields {
        /// The API path after /v1/.
        path: String = string().required(),
        /// The request's body; required unless `method` is GET. `<name:key>` in it is a
        /// template.
        data: Map<String, Value> = Object.or_default(),
        /// The Vault namespace to send the request to.
        namespace: String = Text.or_default(),
        /// The resource's name, unique among resources and Workspaces. By default, the namespace
        /// and the path.
        given_name as "name": Option<String> = Text.then(read_name).optional(),
        /// Increase this number to send the request again.
        revision: u64 = Count.or(0),
        /// The resources or Workspaces to apply before this one.
        dependencies: Vec<Mention> =
            List(Text.then(|name, slot| Some(Mention::at(name, slot)))).or_default(),
        /// If true, a failure of this resource is reported but does not fail the run.
        ignore_failures: bool = Flag.or(false),
        /// POST by default. GET reads the path during an apply, so that templates can use the
        /// reply.
        method: Method = Choice(&[("POST", Method::Post), ("GET", Method::Get)])
            .with_schema(|| json!({"enum": ["POST", "GET", "post", "get"]}))
            .or_default(),
        /// With `orphan`, removing the manifest leaves the object in Vault. With `revoke`, it revokes the
        /// token, secret id or certificate that the request has issued.
        deletion_policy: OnRemoval = Choice(&DELETION_POLICIES).or(OnRemoval::Delete),
        /// When to replace the token, secret id or certificate that the request has issued.
        rotate: Option<Rotation> = section().then(rotation).optional(),
        /// The environments that have this resource; all by default.
        _environments as "environments": Option<Node> = Unchecked(List(Text)).optional(),
    }
}

/// What removing a resource's manifest does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnRemoval {
    Delete,
    Orphan,
    Revoke,
}

const DELETION_POLICIES: [(&str, OnRemoval); 3] =
    [("delete", OnRemoval::Delete), ("orphan", OnRemoval::Orphan), ("revoke", OnRemoval::Revoke)];

mapping! {
    struct RotateFields {
        /// Issue a new one once the current one is this old, such as `30d`.
        every: Option<u64> = shapes::seconds(1).optional(),
        /// Issue a new one this long before the current one expires, such as `7d`.
        before: Option<u64> = shapes::seconds(1).optional(),
        /// How long the old one stays valid once its readers have the new one. By default half of `every` or
        /// `before`, and at most `1d`.
        overlap: Option<u64> = shapes::seconds(0).optional(),
    }
}

fn rotation(
    RotateFields { every, before, overlap }: RotateFields,
    slot: Slot<'_>,
) -> Option<Rotation> {
    if !slot.has("every") && !slot.has("before") {
        return slot.reject(
            "`rotate` has neither `every` nor `before`",
            "write it like `{every: 30d, overlap: 1d}` or `{before: 7d}`",
        );
    }
    let (period, name) = [(every, "every"), (before, "before")]
        .into_iter()
        .filter_map(|(period, name)| Some((period?, name)))
        .min()?;
    let overlap_seconds = overlap.unwrap_or((period / 2).min(86_400));
    if overlap_seconds >= period {
        return slot.field("overlap").reject(
            format!("`overlap` is as long as `{name}` or longer, so the old one would not be revoked in time"),
            format!("make it shorter than {}", duration::words(period)),
        );
    }
    Some(Rotation { every_seconds: every, before_seconds: before, overlap_seconds })
}

/// A checked Vault resource. It dereferences to the fields as they were written. In `data`,
/// templates are not resolved yet, and for a GET, which sends no body, `data` is empty.
#[derive(Clone, Debug)]
pub struct Resource {
    pub name: NodeName,
    pub address: Address,
    /// Each template in `data`.
    pub templates: Vec<(Template, Place)>,
    pub place: Place,
    pub rotate_place: Place,
    pub deletion_policy_place: Place,
    fields: ResourceFields,
    /// Where each key of `data` is written.
    places: Vec<(String, Place)>,
    /// The keys of `data` whose values have a `<` from `!literal` or from a variable.
    literal_fields: Vec<String>,
}

impl Deref for Resource {
    type Target = ResourceFields;

    fn deref(&self) -> &ResourceFields {
        &self.fields
    }
}

impl Resource {
    /// Where the key `field` of `data` is written.
    pub fn place_of(&self, field: &str) -> Place {
        self.places
            .iter()
            .find(|(name, _)| name == field)
            .map_or(&self.place, |(_, place)| place)
            .clone()
    }

    /// Where the first key of `data` is written that `message` names, or else where the manifest starts.
    pub fn place_in(&self, message: &str) -> Place {
        let said = message.replace(&self.address.path, "");
        let mut words = said.split(|c: char| !c.is_alphanumeric() && c != '_');
        self.place_of(words.find(|word| self.data.contains_key(*word)).unwrap_or_default())
    }

    /// Whether the key `field` of `data` has text that may look like a template, and is meant as text.
    pub fn has_literal_brackets(&self, field: &str) -> bool {
        self.literal_fields.iter().any(|literal| literal == field)
    }

    pub fn is_orphaned_on_removal(&self) -> bool {
        self.deletion_policy == OnRemoval::Orphan
    }

    /// Finds the templates in the manifest `node`, which this resource was read from. `in_text` says
    /// whether a template inside longer text is one.
    pub(super) fn find_templates(&mut self, node: &Node, in_text: &dyn Fn(&Template) -> bool) {
        let mut finder = Finder { in_text, found: Vec::new() };
        if let Some(data) = node.get("data") {
            finder.in_fields(data, &mut self.fields.data);
            for (key, value) in data.entries() {
                let mut is_literal = false;
                value.each_scalar(&mut |node| {
                    is_literal |= node
                        .inert()
                        .iter()
                        .any(|at| node.text().is_some_and(|text| text[*at..].starts_with('<')));
                });
                self.literal_fields.extend(key.text().filter(|_| is_literal).map(str::to_owned));
            }
        }
        self.templates = finder.found;
    }

    pub(super) fn read(slot: Slot<'_>) -> Option<Self> {
        if !slot.node.has_in_any_case("path") && !slot.node.has_in_any_case("data") {
            return slot.reject(
                "this document has a field of a Vault resource, but no `path` and no `data`",
                "add them; if the file is for another tool, list it under `exclude` in \
                 countersign.yaml",
            );
        }
        // Elsewhere an empty field gets its default. Here that is refused, because the default
        // deletes the object when its manifest is removed.
        if slot.node.get("deletion_policy").is_some_and(Node::is_null) {
            slot.field("deletion_policy")
                .report("`deletion_policy` is empty", "use one of delete, orphan, revoke");
        }
        let is_read = slot
            .node
            .get("method")
            .and_then(Node::text)
            .is_some_and(|method| method.eq_ignore_ascii_case("GET"));
        if !is_read && !slot.has("data") {
            slot.field("data").report(
                "a Vault resource has no `data`",
                "indent the request's fields under `data`, or write `data: {}`",
            );
        }
        let mut fields: ResourceFields = section().read(slot)?;
        let mut places = Vec::new();
        match (fields.method, slot.node.get("data")) {
            (Method::Post, Some(data)) => {
                places.extend(
                    data.entries()
                        .iter()
                        .filter_map(|(key, _)| Some((key.text()?.to_owned(), key.place.clone()))),
                );
            }
            _ => fields.data.clear(),
        }
        let place_of = |name| slot.field(name).node.place.clone();
        let namespace = read_namespace(&fields.namespace, slot.field("namespace"));
        let address =
            Address { path: read_path(&fields, slot.field("path"))?, namespace: namespace? };
        Some(Self {
            name: NodeName::new(fields.given_name.clone().unwrap_or_else(|| address.to_string())),
            address: address.through_parent_namespace(),
            place: slot.node.place.clone(),
            templates: Vec::new(),
            fields,
            places,
            literal_fields: Vec::new(),
            rotate_place: place_of("rotate"),
            deletion_policy_place: place_of("deletion_policy"),
        })
    }
}

fn read_name(name: String, slot: Slot<'_>) -> Option<String> {
    if name.chars().any(char::is_control) {
        return slot.reject("`name` contains a control character", "write it on one line");
    }
    Some(name)
}

fn read_namespace(text: &str, slot: Slot<'_>) -> Option<String> {
    match clean_namespace(text) {
        Ok(namespace) => Some(namespace),
        Err(why) => slot.reject(format!("`namespace` {why}"), "write it like `team-a/`"),
    }
}

fn read_path(fields: &ResourceFields, slot: Slot<'_>) -> Option<String> {
    let next_step = "write the API path after /v1/, like `sys/policies/acl/dev`; only a GET may \
                     end in `?list=true`";
    let (text, query) = match fields.path.trim().strip_suffix(LIST_QUERY) {
        Some(listed) if fields.method == Method::Get => (listed, LIST_QUERY),
        _ => (fields.path.as_str(), ""),
    };
    match clean_path(text) {
        Ok(path) if path.is_empty() => slot.reject("`path` is empty", next_step),
        Ok(path)
            if ["v1/sys/", "v1/auth/", "v1/identity/"]
                .iter()
                .any(|start| path.starts_with(start)) =>
        {
            slot.reject("`path` starts with `v1/`", next_step)
        }
        Ok(path) => Some(path + query),
        Err(why) => slot.reject(format!("`path` {why}"), next_step),
    }
}
