//! A parsed YAML value with its position in the file. `Node` here is a YAML node, not a node of the
//! dependency graph.

use crate::base::error::Place;

#[derive(Clone, Debug)]
pub struct Node {
    pub place: Place,
    pub value: Yaml,
}

#[derive(Clone, Debug)]
pub enum Yaml {
    Null,
    Bool(bool),
    /// `exact` is `None` if the parsed number would print differently from `text`, as `1.10` does.
    Number {
        text: String,
        exact: Option<serde_json::Number>,
    },
    Text(String),
    List(Vec<Node>),
    Map(Vec<(Node, Node)>),
}

impl Node {
    /// The text of a scalar, with a number exactly as it was written. `None` for null, a list or a
    /// mapping.
    pub fn text(&self) -> Option<&str> {
        match &self.value {
            Yaml::Text(text) | Yaml::Number { text, .. } => Some(text),
            Yaml::Bool(value) => Some(if *value { "true" } else { "false" }),
            Yaml::Null | Yaml::List(_) | Yaml::Map(_) => None,
        }
    }

    pub fn entries(&self) -> &[(Node, Node)] {
        match &self.value {
            Yaml::Map(entries) => entries,
            _ => &[],
        }
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        self.entries().iter().find(|(name, _)| name.text() == Some(key)).map(|(_, value)| value)
    }

    pub fn has_in_any_case(&self, key: &str) -> bool {
        self.entries()
            .iter()
            .any(|(name, _)| name.text().is_some_and(|name| name.eq_ignore_ascii_case(key)))
    }

    pub fn is_null(&self) -> bool {
        matches!(self.value, Yaml::Null)
    }
}
