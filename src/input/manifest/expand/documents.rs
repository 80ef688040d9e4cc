//! What expansion needs to know of a document before it is read: its name, its environments, and
//! the values in it that will not work as their author may think.

use std::ops::Range;

use super::fill::{FILE, Filler, Guard, VAR};
use super::scope::Scope;
use crate::base::error::Problem;
use crate::input::config::Config;
use crate::input::manifest::references;
use crate::input::yaml::{List, Node, Reader, Shape, ShapeExt, Text, Yaml};
use crate::model::template::Template;

const ENVIRONMENTS: &str = "environments";

/// The name of a document that has a `kind`.
pub fn name(node: &Node) -> Option<&str> {
    node.get("metadata")?.get("name")?.text()
}

/// The name that a template would use for a Vault resource or a Workspace.
pub fn node_name(node: &Node) -> Option<&str> {
    match node.get("kind").map(Node::text) {
        Some(Some("Workspace")) => name(node),
        Some(_) => None,
        None => node.get("name").or(node.get("path"))?.text(),
    }
}

/// Whether the document is for the environment of `config`.
pub fn is_in_environment(
    node: &Node,
    config: &Config,
    scope: Scope<'_>,
    filler: &Filler<'_>,
    reader: &Reader,
) -> bool {
    let holder = if node.get("kind").is_some() { node.get("metadata") } else { Some(node) };
    let Some(listed) = holder.and_then(|holder| holder.get(ENVIRONMENTS)) else { return true };
    if matches!(&listed.value, Yaml::List(names) if names.is_empty()) {
        reader.report(
            listed,
            "`environments` is empty, so no environment has this document",
            "list some, or remove the field to have it in all",
        );
        return true;
    }
    let listed = filler.fill(listed, scope, Guard::None, |_, _| Guard::None);
    let declared = Text.then(|name, slot| {
        if config.environments.names().any(|declared| declared == name) {
            return Some(name);
        }
        slot.reject(
            format!("the environment `{name}` is not declared"),
            config.environments.advice_on(&name),
        )
    });
    let names = List(declared).read(reader.document(&listed, ENVIRONMENTS));
    // A document with a mistake here is read all the same, so that its other mistakes are reported.
    match names.filter(|names| names.len() == listed.items().len()) {
        Some(names) => config.environment().is_some_and(|own| names.contains(&own.name)),
        None => true,
    }
}

/// Removes the list that [`is_in_environment`] reads.
pub fn drop_environments(node: &mut Node) {
    let has_kind = node.get("kind").is_some();
    let Yaml::Map(entries) = &mut node.value else { return };
    if !has_kind {
        return entries.retain(|(key, _)| key.text() != Some(ENVIRONMENTS));
    }
    let metadata = entries.iter_mut().find(|(key, _)| key.text() == Some("metadata"));
    if let Some((_, Node { value: Yaml::Map(entries), .. })) = metadata {
        entries.retain(|(key, _)| key.text() != Some(ENVIRONMENTS));
    }
}

/// Warns of each reference or template in the values of `variables`, where none is replaced.
pub fn inert_templates(variables: &Node) -> Vec<Problem> {
    as_text_warnings(variables, |source| [VAR, FILE, "secret"].contains(&source), |_| true)
}

/// Warns of each template in the value of a parameter, where it is only text.
pub fn templates_among_values(values: &Node) -> Vec<Problem> {
    as_text_warnings(values, |source| source == "secret", |source| ![VAR, FILE].contains(&source))
}

/// `in_text` and `as_whole` pick the sources to warn of, inside longer text and as a whole value.
fn as_text_warnings(
    values: &Node,
    in_text: fn(&str) -> bool,
    as_whole: fn(&str) -> bool,
) -> Vec<Problem> {
    let mut warnings = Vec::new();
    values.each_scalar(&mut |node| {
        let text = node.text().unwrap_or_default();
        let is_warned_of = |(range, found): &(Range<usize>, Template)| {
            let is_picked = if range.len() == text.len() { as_whole } else { in_text };
            is_picked(&found.source)
        };
        if let Some((_, found)) = references::in_text(text, node.inert()).find(is_warned_of) {
            warnings.push(Problem::at(
                &node.place,
                format!("`<{}:…>` in the value of a variable or parameter is text, and is not replaced", found.source),
                "write it in the manifest, as in `<secret:<var:name>.password>`; if text is meant, write `!literal` before the value",
            ));
        }
    });
    warnings
}
