//! Finds `<name:key>` in a manifest's text: variables and files on loading, and then templates.

use std::ops::Range;

use serde_json::{Map, Value};

use crate::base::error::Place;
use crate::input::yaml::{Node, Yaml};
use crate::model::template::{Template, TemplatedText};

/// Each `<name:key>` in `text`, with its range. A `<`, `:` or `>` at one of the sorted `inert`
/// offsets is plain text. In `<a-<var:b>:c>` only the inner one is found.
pub fn in_text<'t>(
    text: &'t str,
    inert: &'t [usize],
) -> impl Iterator<Item = (Range<usize>, Template)> + 't {
    text.match_indices('<').filter_map(|(start, _)| {
        let end = start + 2 + text[start + 1..].find(['<', '>'])?;
        let template = Template::parse(&text[start..end])?;
        let first_inert = inert.get(inert.partition_point(|at| *at < start));
        first_inert.is_none_or(|at| *at >= end).then_some((start..end, template))
    })
}

/// Finds the templates in a Vault resource's `data`.
pub struct Finder<'a> {
    /// Whether a template inside longer text is one, or is text.
    pub in_text: &'a dyn Fn(&Template) -> bool,
    pub found: Vec<(Template, Place)>,
}

impl Finder<'_> {
    /// `fields` were read from `node`. Text among them becomes a [`TemplatedText`] where it has to.
    pub fn in_fields(&mut self, node: &Node, fields: &mut Map<String, Value>) {
        for (key, node) in node.entries() {
            if let Some(value) = key.text().and_then(|key| fields.get_mut(key)) {
                self.in_value(node, value);
            }
        }
    }

    fn in_value(&mut self, node: &Node, value: &mut Value) {
        match (&node.value, &mut *value) {
            (Yaml::Map(_), Value::Object(fields)) => self.in_fields(node, fields),
            (Yaml::List(nodes), Value::Array(items)) => {
                for (node, item) in nodes.iter().zip(items) {
                    self.in_value(node, item);
                }
            }
            (Yaml::Text(_) | Yaml::Filled(_), Value::String(text)) => {
                let is_whole = |range: &Range<usize>| range.len() == text.len();
                let mut found = Vec::from_iter(in_text(text, node.inert()));
                found.retain(|(range, template)| is_whole(range) || (self.in_text)(template));
                self.found.extend(
                    found.iter().map(|(_, template)| (template.clone(), node.place.clone())),
                );
                if !found.iter().any(|(range, _)| is_whole(range)) {
                    *value = TemplatedText::split(text, found.into_iter()).to_value();
                }
            }
            _ => {}
        }
    }
}
