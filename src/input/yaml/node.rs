//! A parsed YAML value with its position in the file. `Node` here is a YAML node, not a node of the
//! dependency graph.

use crate::base::error::{Place, Problem};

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
    /// Text that is not all to be read as if it were written in the manifest.
    Filled(Box<Filled>),
    List(Vec<Node>),
    Map(Vec<(Node, Node)>),
}

/// Text that has `!literal` before it, or that variables' values were put into.
#[derive(Clone, Debug, Default)]
pub struct Filled {
    pub text: String,
    /// The offset of each `<`, `:` and `>` that is plain text, and so is no part of a template.
    pub inert: Vec<usize>,
    /// The problem to report if the text lands in a path or a policy: a value in it does not match
    /// its pattern.
    pub unfit: Option<Problem>,
}

impl Filled {
    /// Appends text that stays as it is.
    pub fn push_literal(&mut self, text: &str) {
        let start = self.text.len();
        self.inert.extend(text.match_indices(['<', ':', '>']).map(|(at, _)| start + at));
        self.text.push_str(text);
    }

    /// Appends `text` with its `inert` offsets.
    pub fn push(&mut self, text: &str, inert: &[usize]) {
        let start = self.text.len();
        self.inert.extend(inert.iter().map(|at| start + at));
        self.text.push_str(text);
    }
}

impl From<Filled> for Yaml {
    fn from(filled: Filled) -> Self {
        if filled.inert.is_empty() && filled.unfit.is_none() {
            Self::Text(filled.text)
        } else {
            Self::Filled(Box::new(filled))
        }
    }
}

impl Node {
    /// The offsets in the node's text from [`Filled::inert`].
    pub fn inert(&self) -> &[usize] {
        match &self.value {
            Yaml::Filled(filled) => &filled.inert,
            _ => &[],
        }
    }

    pub fn items(&self) -> &[Node] {
        match &self.value {
            Yaml::List(items) => items,
            _ => &[],
        }
    }

    /// Calls `visit` with each key and each value at any depth that is no list and no mapping.
    pub fn each_scalar(&self, visit: &mut impl FnMut(&Self)) {
        match &self.value {
            Yaml::List(items) => items.iter().for_each(|item| item.each_scalar(visit)),
            Yaml::Map(entries) => {
                for (key, value) in entries {
                    key.each_scalar(visit);
                    value.each_scalar(visit);
                }
            }
            _ => visit(self),
        }
    }

    /// The text of a scalar, with a number exactly as it was written. `None` for null, a list or a
    /// mapping.
    pub fn text(&self) -> Option<&str> {
        match &self.value {
            Yaml::Text(text) | Yaml::Number { text, .. } => Some(text),
            Yaml::Filled(filled) => Some(&filled.text),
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
