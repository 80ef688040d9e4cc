//! The documents `kind: Component` and `kind: Use`.

use regex::Regex;
use serde_json::json;

use crate::base::error::{Place, suggest};
use crate::input::manifest::access_test;
use crate::input::manifest::envelope::Metadata;
use crate::input::yaml::{
    Json, List, Named, Node, Object, Shape, ShapeExt, Slot, Text, Unchecked, Yaml, mapping, section,
};

pub const API_GROUP: &str = "countersign";
pub const API_VERSION: &str = "countersign/v1";
const KINDS: [&str; 3] = ["Component", "Use", access_test::KIND];

mapping! {
    pub struct Document {
        /// The version of the format. A use or an access test inside a component may leave it out.
        _api_version as "apiVersion": Option<()> =
            Text.then(api_version).with_schema(|| json!({"enum": [API_VERSION]})).optional(),
        /// What the document declares: a Component, a Use of one, or an AccessTest.
        _kind as "kind": () = Text.then(kind).with_schema(|| json!({})).required(),
        /// Contains the name of the component, the use or the access test.
        metadata: Metadata = section().required(),
        /// The settings of the component, the use or the access test.
        spec: Node = Unchecked(Json).required(),
    }
}

mapping! {
    pub struct ComponentSpec {
        /// The values that each use gives, by name. `<var:NAME>` stands for them in `manifests`.
        parameters: Vec<(Node, Parameter)> = Named(section().then(parameter)).then(parameter_names).or_default(),
        /// The Vault resources, Workspaces, Providers, access tests and uses that each use of this component makes.
        manifests: Vec<Node> = List(Unchecked(Object)).required(),
    }
}

mapping! {
    struct ParameterFields {
        /// The value for a use that gives none. Without it, the parameter is required.
        _default as "default": Option<Node> = Unchecked(Json).optional(),
        /// A regular expression that the whole value must match. Without one, a value that lands in
        /// a path or a policy may have only letters, digits, `-`, `_` and `.`.
        pattern: Option<Pattern> = Text.then(pattern).optional(),
        /// What the parameter is for. An error about a missing value shows it.
        description: Option<String> = Text.optional(),
    }
}

mapping! {
    pub struct UseSpec {
        /// The name of the component.
        component: String = Text.required(),
        /// The parameters' values. With `forEach`, these are the defaults of its items.
        with: Option<Node> = values().optional(),
        /// The component is expanded once for each item, with that item's values.
        for_each as "forEach": Option<Vec<Node>> = List(values()).optional(),
    }
}

#[derive(Clone)]
pub struct Parameter {
    pub default: Option<Node>,
    pub pattern: Option<Pattern>,
    pub description: Option<String>,
}

#[derive(Clone)]
pub struct Pattern {
    /// As it was written.
    pub text: String,
    /// Matches whole values only.
    pub regex: Regex,
}

pub struct Component {
    pub name: String,
    pub place: Place,
    pub spec: ComponentSpec,
}

impl Component {
    pub(super) fn read(slot: Slot<'_>) -> Option<Self> {
        let Document { metadata, spec, .. } = section().read(slot)?;
        Some(Self {
            name: metadata.name,
            place: slot.node.place.clone(),
            spec: section().read(slot.reader.document(&spec, "a component's spec"))?,
        })
    }
}

impl UseSpec {
    /// Reads a use, and returns its name too.
    pub(super) fn read(slot: Slot<'_>) -> Option<(String, Self)> {
        let Document { metadata, spec, .. } = section().read(slot)?;
        let slot = slot.reader.document(&spec, "a use's spec");
        // Elsewhere an empty field counts as absent. Here that would turn a list whose items are all
        // commented out into one use.
        if spec.get("forEach").is_some_and(Node::is_null) {
            return slot
                .field("forEach")
                .reject("`forEach` is empty", "list its items, or write `forEach: []`");
        }
        let read: Self = section().read(slot)?;
        (read.for_each.is_some() || !slot.has("forEach")).then_some((metadata.name, read))
    }
}

fn api_version(version: String, slot: Slot<'_>) -> Option<()> {
    if version == API_VERSION {
        return Some(());
    }
    slot.reject(
        "unknown `apiVersion`",
        format!("write `{API_VERSION}`; if the file is for another tool, list it under `exclude` in countersign.yaml"),
    )
}

fn kind(name: String, slot: Slot<'_>) -> Option<()> {
    if KINDS.contains(&name.as_str()) {
        return Some(());
    }
    let known = KINDS.into_iter().chain(["Workspace", "Provider"]);
    slot.reject(
        format!("unknown kind `{name}`"),
        suggest(&name, known, "use `Component`, `Use` or `AccessTest`"),
    )
}

fn parameter(fields: ParameterFields, slot: Slot<'_>) -> Option<Parameter> {
    // A null field is read as absent, but `default: null` does set a default.
    let default = slot.node.get("default").cloned();
    Some(Parameter { default, pattern: fields.pattern, description: fields.description })
}

fn parameter_names(all: Vec<(Node, Parameter)>, slot: Slot<'_>) -> Option<Vec<(Node, Parameter)>> {
    for (key, _) in &all {
        let name = key.text().unwrap_or_default();
        if name.is_empty() || !name.chars().all(|c| c.is_alphanumeric() || "-_".contains(c)) {
            let next_step = "use letters, digits, `-` and `_`";
            slot.reader.report(
                key,
                format!("`{name}` is not a valid name for a parameter"),
                next_step,
            );
        }
    }
    Some(all)
}

fn pattern(text: String, slot: Slot<'_>) -> Option<Pattern> {
    // It is compiled alone first, because `a)|(b` is valid only inside the anchors' parentheses.
    match Regex::new(&text).and_then(|_| Regex::new(&format!(r"\A(?:{text})\z"))) {
        Ok(regex) => Some(Pattern { text, regex }),
        Err(error) => slot.reject(
            format!(
                "`pattern` is not a regular expression: {}",
                error.to_string().lines().last().unwrap_or_default().trim_start_matches("error: ")
            ),
            "write it like `'[a-z][a-z0-9-]*'`",
        ),
    }
}

/// A mapping from parameters' names to their values.
fn values() -> impl Shape<Value = Node> {
    Unchecked(Object).then(|node, slot| match node.value {
        Yaml::Map(_) => Some(node),
        _ => slot.reject(
            format!("the values in `{}` must be a mapping", slot.name),
            "name each parameter, like `{team: billing}`",
        ),
    })
}
