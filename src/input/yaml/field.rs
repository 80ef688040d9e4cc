//! Combinators that turn a shape into a field of a mapping. They say what an absent field means,
//! and add checks or conversions of its value.

use serde_json::Value;

use super::reader::Slot;
use super::shape::Shape;

/// Reads one field of a mapping, and decides what happens if the field is absent.
pub trait Presence {
    type Value;
    const IS_REQUIRED: bool = false;

    /// Reads the field `name`. Returns `None` if a problem makes the whole mapping unusable, which
    /// never happens for a field that has a default.
    fn read_in(&self, mapping: Slot<'_>, name: &str) -> Option<Self::Value>;

    fn field_schema(&self) -> Value;
}

pub trait ShapeExt: Shape + Sized {
    fn required(self) -> Required<Self> {
        Required(self)
    }

    /// Like `required`, but the rest of the mapping is still used if this field is absent or wrong.
    fn expected(self) -> Expected<Self> {
        Expected(self.required())
    }

    /// The value is `None` if the field is absent.
    fn optional(self) -> Optional<Self> {
        Optional(self)
    }

    fn or(self, default: Self::Value) -> Defaulted<Self> {
        Defaulted(self, default)
    }

    fn or_default(self) -> Defaulted<Self>
    where
        Self::Value: Default,
    {
        self.or(Self::Value::default())
    }

    /// Checks or converts the value. To refuse a value, `convert` reports a problem to the slot and
    /// returns `None`.
    fn then<T, F: Fn(Self::Value, Slot<'_>) -> Option<T>>(self, convert: F) -> Then<Self, F> {
        Then(self, convert)
    }

    /// Replaces the JSON Schema, so that editors can check a rule that `then` enforces.
    fn with_schema(self, schema: fn() -> Value) -> WithSchema<Self> {
        WithSchema(self, schema)
    }
}

impl<S: Shape> ShapeExt for S {}

fn is_blank<S: Shape>(field: Slot<'_>) -> bool {
    S::IS_TEXT && field.node.text() == Some("")
}

pub struct Required<S>(S);

impl<S: Shape> Presence for Required<S> {
    type Value = S::Value;
    const IS_REQUIRED: bool = true;

    fn read_in(&self, mapping: Slot<'_>, name: &str) -> Option<S::Value> {
        let field = mapping.field(name);
        if !mapping.has(name) {
            return field.reject(
                format!("{} has no `{name}`", mapping.name),
                format!("add `{name}`, or check its indentation"),
            );
        }
        if is_blank::<S>(field) {
            return field.reject(format!("`{name}` is empty"), "give it a value");
        }
        self.0.read(field)
    }

    fn field_schema(&self) -> Value {
        self.0.schema()
    }
}

/// A required field whose absence is reported but does not make the mapping unusable.
pub struct Expected<S>(Required<S>);

impl<S: Shape> Presence for Expected<S> {
    type Value = Option<S::Value>;
    const IS_REQUIRED: bool = true;

    fn read_in(&self, mapping: Slot<'_>, name: &str) -> Option<Self::Value> {
        Some(self.0.read_in(mapping, name))
    }

    fn field_schema(&self) -> Value {
        self.0.field_schema()
    }
}

fn read_if_set<S: Shape>(shape: &S, mapping: Slot<'_>, name: &str) -> Option<S::Value> {
    if !mapping.has(name) || is_blank::<S>(mapping.field(name)) {
        return None;
    }
    shape.read(mapping.field(name))
}

pub struct Optional<S>(S);

impl<S: Shape> Presence for Optional<S> {
    type Value = Option<S::Value>;

    fn read_in(&self, mapping: Slot<'_>, name: &str) -> Option<Self::Value> {
        Some(read_if_set(&self.0, mapping, name))
    }

    fn field_schema(&self) -> Value {
        self.0.schema()
    }
}

pub struct Defaulted<S: Shape>(S, S::Value);

impl<S: Shape<Value: Clone>> Presence for Defaulted<S> {
    type Value = S::Value;

    fn read_in(&self, mapping: Slot<'_>, name: &str) -> Option<S::Value> {
        Some(read_if_set(&self.0, mapping, name).unwrap_or_else(|| self.1.clone()))
    }

    fn field_schema(&self) -> Value {
        self.0.schema()
    }
}

pub struct Then<S, F>(S, F);

impl<S: Shape, T, F: Fn(S::Value, Slot<'_>) -> Option<T>> Shape for Then<S, F> {
    type Value = T;
    const IS_TEXT: bool = S::IS_TEXT;

    fn read(&self, slot: Slot<'_>) -> Option<T> {
        (self.1)(self.0.read(slot)?, slot)
    }

    fn schema(&self) -> Value {
        self.0.schema()
    }
}

pub struct WithSchema<S>(S, fn() -> Value);

impl<S: Shape> Shape for WithSchema<S> {
    type Value = S::Value;
    const IS_TEXT: bool = S::IS_TEXT;

    fn read(&self, slot: Slot<'_>) -> Option<S::Value> {
        self.0.read(slot)
    }

    fn schema(&self) -> Value {
        (self.1)()
    }
}
