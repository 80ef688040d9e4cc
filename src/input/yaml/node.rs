//! A YAML value that knows where it was written.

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
    /// `exact` is absent when reading the number would change how it is written (`1.10`).
    Number {
        text: String,
        exact: Option<serde_json::Number>,
    },
    Text(String),
    List(Vec<Node>),
    Map(Vec<(Node, Node)>),
}

impl Node {
    /// A scalar as its author wrote it.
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
