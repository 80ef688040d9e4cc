//! A value from OpenTofu's JSON plan, joined with the masks that say which parts of it are unknown or
//! sensitive.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Tree {
    /// Text, a number, a boolean or null.
    Scalar(Value),
    /// A list, a tuple or a set. The JSON plan does not tell them apart.
    List(Vec<Tree>),
    Map(BTreeMap<String, Tree>),
    Unknown,
    /// What OpenTofu marks as sensitive.
    Secret(Box<Tree>),
}

pub static NULL: Tree = Tree::Scalar(Value::Null);

impl Tree {
    /// `unknown` and `sensitive` are each `true`, or shaped like `value` with `true` at some leaves.
    pub fn new(value: &Value, unknown: &Value, sensitive: &Value) -> Self {
        match value {
            _ if *sensitive == true => Self::Secret(Self::new(value, unknown, &Value::Null).into()),
            _ if *unknown == true => Self::Unknown,
            Value::Array(items) => {
                let item = |(at, item)| Self::new(item, &unknown[at], &sensitive[at]);
                Self::List(items.iter().enumerate().map(item).collect())
            }
            Value::Object(fields) => {
                // An unknown attribute is only in the mask.
                let marked = unknown.as_object().into_iter().flatten();
                let unknown_keys = marked.filter(|(_, mark)| **mark == true).map(|(key, _)| key);
                let field = |key: &String| {
                    (key.clone(), Self::new(&value[key], &unknown[key], &sensitive[key]))
                };
                Self::Map(fields.keys().chain(unknown_keys).map(field).collect())
            }
            _ => Self::Scalar(value.clone()),
        }
    }

    /// The value without its mark, if the whole value has one.
    pub fn unmarked(&self) -> &Self {
        match self {
            Self::Secret(inner) => inner,
            _ => self,
        }
    }

    pub fn is_null(&self) -> bool {
        *self.unmarked() == NULL
    }

    pub fn get(&self, key: &str) -> &Self {
        match self.unmarked() {
            Self::Map(fields) => fields.get(key).unwrap_or(&NULL),
            _ => &NULL,
        }
    }

    /// The keys that any of `trees` has.
    pub fn keys_of<'t>(trees: &[&'t Self]) -> BTreeSet<&'t str> {
        let maps = trees.iter().filter_map(|tree| match tree.unmarked() {
            Self::Map(fields) => Some(fields),
            _ => None,
        });
        maps.flat_map(BTreeMap::keys).map(String::as_str).collect()
    }

    fn any(&self, test: &impl Fn(&Self) -> bool) -> bool {
        test(self)
            || match self {
                Self::List(items) => items.iter().any(|item| item.any(test)),
                Self::Map(fields) => fields.values().any(|field| field.any(test)),
                Self::Secret(inner) => inner.any(test),
                Self::Scalar(_) | Self::Unknown => false,
            }
    }

    pub fn has_unknown(&self) -> bool {
        self.any(&|tree| *tree == Self::Unknown)
    }

    pub fn has_secret(&self) -> bool {
        self.any(&|tree| matches!(tree, Self::Secret(_)))
    }

    /// Whether `text` is in any key or value, secrets included.
    pub fn has_text(&self, text: &str) -> bool {
        self.to_value(&Value::Null).to_string().contains(text)
    }

    /// The plain value, secrets included. An unknown part becomes what `unknown` is.
    pub fn to_value(&self, unknown: &Value) -> Value {
        match self {
            Self::Scalar(value) => value.clone(),
            Self::List(items) => items.iter().map(|item| item.to_value(unknown)).collect(),
            Self::Map(fields) => {
                fields.iter().map(|(key, field)| (key.clone(), field.to_value(unknown))).collect()
            }
            Self::Unknown => unknown.clone(),
            Self::Secret(inner) => inner.to_value(unknown),
        }
    }

    /// A form for hashing, which no two different trees share.
    pub fn meaning(&self) -> Value {
        match self {
            Self::Scalar(value) => value.clone(),
            Self::List(items) => items.iter().map(Self::meaning).collect(),
            Self::Map(fields) => {
                let fields = fields.iter().map(|(key, field)| (key, field.meaning()));
                json!({"map": BTreeMap::from_iter(fields)})
            }
            Self::Unknown => json!({"unknown": true}),
            Self::Secret(inner) => json!({"secret": inner.meaning()}),
        }
    }

    /// Marks as sensitive each part of this tree that is marked in `original`, of which it is a copy.
    pub fn mark_like(&mut self, original: &Self) {
        match (&mut *self, original) {
            (Self::Secret(_), _) => {}
            (_, Self::Secret(_)) => *self = Self::Secret(self.clone().into()),
            (Self::List(items), Self::List(originals)) => {
                for (item, original) in items.iter_mut().zip(originals) {
                    item.mark_like(original);
                }
            }
            (Self::Map(fields), Self::Map(_)) => {
                for (key, field) in fields {
                    field.mark_like(original.get(key));
                }
            }
            _ => {}
        }
    }
}

/// The name of the attribute `key` of `name`.
pub fn field_name(name: &str, key: &str) -> String {
    if name.is_empty() { key.to_owned() } else { format!("{name}.{key}") }
}

/// Whether `name` is `outer`, or names a part of it.
pub fn is_inside(name: &str, outer: &str) -> bool {
    name.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
}
