//! Shapes: the kinds of value that a field can have. A shape both reads its value and provides its
//! JSON Schema, so the loader and the schema cannot disagree.

use serde_json::{Map, Value, json};

use super::node::{Node, Yaml};
use super::reader::Slot;

pub trait Shape {
    type Value;

    /// Whether `""` means that the field is not set.
    const IS_TEXT: bool = false;

    /// Reads the value. If it is wrong, reports a problem to `slot` and returns `None`.
    fn read(&self, slot: Slot<'_>) -> Option<Self::Value>;

    fn schema(&self) -> Value;
}

/// Any scalar, read as text: `8200` and `true` are accepted too.
pub struct Text;

impl Shape for Text {
    type Value = String;
    const IS_TEXT: bool = true;

    fn read(&self, slot: Slot<'_>) -> Option<String> {
        match slot.node.text() {
            Some(text) => Some(text.to_owned()),
            None => slot.reject(
                format!("`{}` must be text", slot.name),
                "write a single value, in quotes if it contains `:` or `{`",
            ),
        }
    }

    fn schema(&self) -> Value {
        json!({"type": ["string", "number"]})
    }
}

pub struct Flag;

impl Shape for Flag {
    type Value = bool;

    fn read(&self, slot: Slot<'_>) -> Option<bool> {
        match slot.node.value {
            Yaml::Bool(value) => Some(value),
            _ => slot.reject(
                format!("`{}` must be true or false", slot.name),
                "write `true` or `false`, without quotes",
            ),
        }
    }

    fn schema(&self) -> Value {
        json!({"type": "boolean"})
    }
}

/// A whole number, 0 or more.
pub struct Count;

impl Shape for Count {
    type Value = u64;

    fn read(&self, slot: Slot<'_>) -> Option<u64> {
        if let Yaml::Number { exact: Some(number), .. } = &slot.node.value
            && let Some(count) = number.as_u64()
        {
            return Some(count);
        }
        let name = slot.name;
        slot.reject(
            format!("`{name}` must be a whole number, 0 or more"),
            format!("write it like `{name}: 1`, without quotes"),
        )
    }

    fn schema(&self) -> Value {
        json!({"type": "integer", "minimum": 0})
    }
}

/// One of a few words, in any letter case.
pub struct Choice<T: 'static>(pub &'static [(&'static str, T)]);

impl<T> Choice<T> {
    fn words(&self) -> Vec<&'static str> {
        self.0.iter().map(|(word, _)| *word).collect()
    }
}

impl<T: Copy> Shape for Choice<T> {
    type Value = T;
    const IS_TEXT: bool = true;

    fn read(&self, slot: Slot<'_>) -> Option<T> {
        let text = Text.read(slot)?;
        match self.0.iter().find(|(word, _)| word.eq_ignore_ascii_case(&text)) {
            Some((_, value)) => Some(*value),
            None => slot.reject(
                format!("`{}` cannot be `{text}`", slot.name),
                format!("use one of {}", self.words().join(", ")),
            ),
        }
    }

    fn schema(&self) -> Value {
        json!({"enum": self.words()})
    }
}

/// A list of `S`. An item that has a problem is left out, and the others are still read.
pub struct List<S>(pub S);

impl<S: Shape> Shape for List<S> {
    type Value = Vec<S::Value>;

    fn read(&self, slot: Slot<'_>) -> Option<Self::Value> {
        match &slot.node.value {
            Yaml::List(items) => {
                Some(items.iter().filter_map(|node| self.0.read(Slot { node, ..slot })).collect())
            }
            _ => slot.reject(
                format!("`{}` must be a list", slot.name),
                "start each item with `- `, or write `[a, b]`",
            ),
        }
    }

    fn schema(&self) -> Value {
        json!({"type": "array", "items": self.0.schema()})
    }
}

/// Any value, as JSON. A number that parsing would change, such as `1.10`, is reported as a problem
/// and never silently altered.
pub struct Json;

impl Shape for Json {
    type Value = Value;

    fn read(&self, slot: Slot<'_>) -> Option<Value> {
        Some(match &slot.node.value {
            Yaml::Null => Value::Null,
            Yaml::Bool(value) => Value::Bool(*value),
            Yaml::Text(text) => Value::String(text.clone()),
            Yaml::Filled(filled) => Value::String(filled.text.clone()),
            Yaml::Number { exact: Some(number), .. } => Value::Number(number.clone()),
            // The message does not quote the number, which may be a secret.
            Yaml::Number { exact: None, .. } => {
                return slot.reject(
                    "YAML would read this number differently from how it is written",
                    "put it in quotes to keep it as text, or write it plainly (1.1 for 1.10, 1000 \
                     for 1e3)",
                );
            }
            Yaml::List(_) => List(Self).read(slot)?.into(),
            Yaml::Map(_) => Object.read(slot)?.into(),
        })
    }

    fn schema(&self) -> Value {
        json!({})
    }
}

/// A mapping with arbitrary keys, as JSON.
pub struct Object;

impl Shape for Object {
    type Value = Map<String, Value>;

    fn read(&self, slot: Slot<'_>) -> Option<Self::Value> {
        let Yaml::Map(entries) = &slot.node.value else {
            let name = slot.name;
            return slot.reject(
                format!("`{name}` must be a mapping"),
                format!("indent `key: value` lines under it, or write `{name}: {{}}`"),
            );
        };
        let mut object = Map::new();
        for (key, node) in entries {
            match key.text() {
                Some(name) if object.contains_key(name) => slot.reader.report(
                    key,
                    format!("duplicate key `{name}`"),
                    "keep one of the two",
                ),
                Some(name) => {
                    object.insert(
                        name.to_owned(),
                        Json.read(Slot { node, ..slot }).unwrap_or_default(),
                    );
                }
                None => slot.reader.report(
                    key,
                    "a key must be text",
                    "put it in quotes; so too a value that starts with `{{`",
                ),
            }
        }
        Some(object)
    }

    fn schema(&self) -> Value {
        json!({"type": "object"})
    }
}

/// Accepts any value, but gives editors the schema of `S`. For a field that is unused, or that is
/// read only when another field has a certain value.
pub struct Unchecked<S>(pub S);

impl<S: Shape> Shape for Unchecked<S> {
    type Value = Node;

    fn read(&self, slot: Slot<'_>) -> Option<Node> {
        Some(slot.node.clone())
    }

    fn schema(&self) -> Value {
        self.0.schema()
    }
}

/// For a value that none of the other shapes describes.
pub struct Custom<T> {
    pub read: fn(Slot<'_>) -> Option<T>,
    pub schema: fn() -> Value,
}

impl<T> Shape for Custom<T> {
    type Value = T;

    fn read(&self, slot: Slot<'_>) -> Option<T> {
        (self.read)(slot)
    }

    fn schema(&self) -> Value {
        (self.schema)()
    }
}

/// A mapping from names of the user's choice to `S`, in the order in which they are written. An
/// empty value is read as `{}`.
pub struct Named<S>(pub S);

impl<S: Shape> Shape for Named<S> {
    /// Each value, with the node of its name.
    type Value = Vec<(Node, S::Value)>;

    fn read(&self, slot: Slot<'_>) -> Option<Self::Value> {
        if !matches!(slot.node.value, Yaml::Map(_)) {
            return slot.reject(
                format!("`{}` must be a mapping", slot.name),
                "indent a `NAME: {}` line for each under it, without a `-`",
            );
        }
        let read = |(key, node): &(Node, Node)| {
            let Some(name) = key.text() else {
                return Slot { node: key, ..slot }.reject("a key must be text", "put it in quotes");
            };
            let empty = Node { place: key.place.clone(), value: Yaml::Map(Vec::new()) };
            let node = if node.is_null() { &empty } else { node };
            Some((key.clone(), self.0.read(Slot { node, name, parent: slot.node, ..slot })?))
        };
        Some(slot.node.entries().iter().filter_map(read).collect())
    }

    fn schema(&self) -> Value {
        let or_empty = json!({"if": {"type": "null"}, "else": self.0.schema()});
        json!({"type": "object", "additionalProperties": or_empty})
    }
}
