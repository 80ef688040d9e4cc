//! Typed access to nodes. A wrong value is noted and gives `None`, so reading goes on.

use std::cell::RefCell;

use serde_json::{Map, Value};

use super::{Node, Yaml};
use crate::base::error::{Place, Problem, suggest};

pub struct Reader<'a> {
    file: &'a str,
    problems: RefCell<Vec<Problem>>,
}

impl<'a> Reader<'a> {
    pub fn new(file: &'a str) -> Self {
        Self { file, problems: RefCell::default() }
    }

    pub fn into_problems(self) -> Vec<Problem> {
        self.problems.into_inner()
    }

    pub fn place(&self, node: &Node) -> Place {
        Place { file: self.file.to_owned(), line: node.line, column: node.column }
    }

    pub fn report(&self, node: &Node, message: impl Into<String>, next_step: impl Into<String>) {
        self.problems.borrow_mut().push(Problem::at(&self.place(node), message, next_step));
    }

    pub fn reject<T>(
        &self,
        node: &Node,
        message: impl Into<String>,
        next_step: impl Into<String>,
    ) -> Option<T> {
        self.report(node, message, next_step);
        None
    }

    /// Opens a mapping whose keys must all be in `known`. `what` names it in messages.
    pub fn fields<'r>(
        &'r self,
        node: &'r Node,
        what: &'r str,
        known: &[&str],
    ) -> Option<Fields<'r>> {
        let listed = || format!("its fields are {}", known.join(", "));
        if !matches!(node.value, Yaml::Map(_)) {
            return self.reject(
                node,
                format!("{what} must be a mapping"),
                format!("write it like `{{{}: …}}`; {}", known[0], listed()),
            );
        }
        for (key, _) in node.entries() {
            let name = key.text().unwrap_or("?");
            if !known.contains(&name) {
                let next_step = suggest(
                    name,
                    known.iter().copied(),
                    &format!("remove it or check its indentation; {}", listed()),
                );
                self.report(key, format!("unknown field `{name}` in {what}"), next_step);
            }
        }
        Some(Fields { reader: self, node, what })
    }

    pub fn text(&self, node: &Node, field: &str) -> Option<String> {
        match node.text() {
            Some(text) => Some(text.to_owned()),
            None => self.reject(
                node,
                format!("`{field}` must be text"),
                "write a single value, in quotes if it holds `:` or `{`",
            ),
        }
    }

    /// The value as JSON. A number that would not survive is a problem, never a changed value.
    pub fn json(&self, node: &Node) -> Value {
        match &node.value {
            Yaml::Null => Value::Null,
            Yaml::Bool(value) => Value::Bool(*value),
            Yaml::Text(text) => Value::String(text.clone()),
            Yaml::Number { exact: Some(number), .. } => Value::Number(number.clone()),
            Yaml::Number { exact: None, .. } => {
                // The value stays out of the message: it may be a secret.
                self.report(
                    node,
                    "YAML would read this number differently from how it is written",
                    "put it in quotes to keep it as text, or write it plainly (1.1 for 1.10, 1000 for 1e3)",
                );
                Value::Null
            }
            Yaml::List(items) => items.iter().map(|item| self.json(item)).collect(),
            Yaml::Map(entries) => Value::Object(self.object(entries)),
        }
    }

    fn object(&self, entries: &[(Node, Node)]) -> Map<String, Value> {
        let mut object = Map::new();
        for (key, value) in entries {
            match key.text() {
                Some(name) if object.contains_key(name) => {
                    self.report(key, format!("duplicate key `{name}`"), "keep one of the two");
                }
                Some(name) => {
                    object.insert(name.to_owned(), self.json(value));
                }
                None => self.report(
                    key,
                    "a key must be text",
                    "put it in quotes; so too a value that starts with `{{`",
                ),
            }
        }
        object
    }
}

/// The fields of one mapping. A field set to nothing counts as absent.
pub struct Fields<'a> {
    pub reader: &'a Reader<'a>,
    pub node: &'a Node,
    what: &'a str,
}

impl<'a> Fields<'a> {
    pub fn get(&self, field: &str) -> Option<&'a Node> {
        self.node.get(field).filter(|node| !node.is_null())
    }

    /// The field's node, or the mapping's own when the field is absent: where to report.
    pub fn near(&self, field: &str) -> &'a Node {
        self.node.get(field).unwrap_or(self.node)
    }

    pub fn reject<T>(
        &self,
        field: &str,
        message: impl Into<String>,
        next_step: impl Into<String>,
    ) -> Option<T> {
        self.reader.reject(self.near(field), message, next_step)
    }

    pub fn report(&self, field: &str, message: impl Into<String>, next_step: impl Into<String>) {
        self.reader.report(self.near(field), message, next_step);
    }

    pub fn require(&self, field: &str) -> Option<&'a Node> {
        let missing = || {
            self.reject(
                field,
                format!("{} has no `{field}`", self.what),
                format!("add `{field}`, or check its indentation"),
            )
        };
        self.get(field).or_else(missing)
    }

    pub fn text(&self, field: &str) -> Option<String> {
        self.reader.text(self.get(field)?, field).filter(|text| !text.is_empty())
    }

    pub fn required_text(&self, field: &str) -> Option<String> {
        match self.reader.text(self.require(field)?, field)? {
            text if text.is_empty() => {
                self.reject(field, format!("`{field}` is empty"), "give it a value")
            }
            text => Some(text),
        }
    }

    pub fn flag(&self, field: &str) -> Option<bool> {
        match self.get(field)?.value {
            Yaml::Bool(value) => Some(value),
            _ => self.reject(
                field,
                format!("`{field}` must be true or false"),
                "write `true` or `false`, without quotes",
            ),
        }
    }

    pub fn count(&self, field: &str) -> Option<u64> {
        let number = match &self.get(field)?.value {
            Yaml::Number { exact, .. } => exact.as_ref().and_then(serde_json::Number::as_u64),
            _ => None,
        };
        number.or_else(|| {
            self.reject(
                field,
                format!("`{field}` must be a whole number, 0 or more"),
                format!("write it like `{field}: 1`, without quotes"),
            )
        })
    }

    /// One of `choices`, in any letter case.
    pub fn choice<T: Copy>(&self, field: &str, choices: &[(&str, T)]) -> Option<T> {
        let text = self.text(field)?;
        let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(&text));
        found.map(|(_, value)| *value).or_else(|| {
            let names: Vec<&str> = choices.iter().map(|(name, _)| *name).collect();
            self.reject(
                field,
                format!("`{field}` cannot be `{text}`"),
                format!("use one of {}", names.join(", ")),
            )
        })
    }

    pub fn list(&self, field: &str) -> &'a [Node] {
        match self.get(field).map(|node| &node.value) {
            Some(Yaml::List(items)) => items,
            None => &[],
            Some(_) => {
                self.report(
                    field,
                    format!("`{field}` must be a list"),
                    "start each item with `- `, or write `[a, b]`",
                );
                &[]
            }
        }
    }

    pub fn texts(&self, field: &str) -> Vec<String> {
        self.list(field).iter().filter_map(|item| self.reader.text(item, field)).collect()
    }

    /// A mapping with free keys, as JSON.
    pub fn object(&self, field: &str) -> Option<Map<String, Value>> {
        match &self.get(field)?.value {
            Yaml::Map(entries) => Some(self.reader.object(entries)),
            _ => self.reject(
                field,
                format!("`{field}` must be a mapping"),
                format!("indent `key: value` lines under it, or write `{field}: {{}}`"),
            ),
        }
    }

    /// A nested mapping with the keys `known`.
    pub fn section(&self, field: &'a str, known: &[&str]) -> Option<Fields<'a>> {
        self.reader.fields(self.get(field)?, field, known)
    }

    pub fn required_section(&self, field: &'a str, known: &[&str]) -> Option<Fields<'a>> {
        self.reader.fields(self.require(field)?, field, known)
    }

    /// A list of mappings with the keys `known`.
    pub fn sections(&self, field: &'a str, known: &[&str]) -> Vec<Fields<'a>> {
        self.list(field).iter().filter_map(|item| self.reader.fields(item, field, known)).collect()
    }

    /// Which of two fields that exclude each other is set.
    pub fn either(&self, first: &'a str, second: &'a str) -> Option<&'a str> {
        match (self.get(first), self.get(second)) {
            (Some(_), None) => Some(first),
            (None, Some(_)) => Some(second),
            _ => self.reject(
                second,
                format!("{} needs exactly one of `{first}` and `{second}`", self.what),
                "set one and leave out the other",
            ),
        }
    }
}
