//! The `mapping!` macro, which declares a YAML mapping with fixed fields, and the shape that reads
//! such a mapping.

use std::marker::PhantomData;

use serde_json::{Map, Value, json};

use super::field::{Presence, ShapeExt};
use super::node::{Node, Yaml};
use super::reader::Slot;
use super::shape::Shape;
use crate::base::error::suggest;

/// Declares a struct together with how it is read, which fields it knows, and its JSON Schema.
///
/// ```text
/// mapping! {
///     pub struct Outputs {
///         /// This comment is also the field's description in editors.
///         secret_name as "secretName": Option<String> = Text.optional(),
///     }
/// }
/// ```
///
/// `as` gives the field's name in YAML, if that differs. After `=` comes a [`Shape`], then what an
/// absent field means: `.required()`, `.optional()`, `.or(default)` or `.or_default()`.
macro_rules! mapping {
    (
        $(#[$attribute:meta])*
        $visibility:vis struct $name:ident {
            $($(#[doc = $doc:literal])+ $field:ident $(as $key:literal)?: $type:ty = $how:expr,)+
        }
    ) => {
        $(#[$attribute])*
        $visibility struct $name {
            $($(#[doc = $doc])+ pub $field: $type,)+
        }

        impl $crate::input::yaml::Mapping for $name {
            const KEYS: &[&str] = &[$([$($key,)? stringify!($field)][0]),+];

            fn read_fields(slot: $crate::input::yaml::Slot<'_>) -> Option<Self> {
                use $crate::input::yaml::Presence;
                // Every field is read before any `?`, so that each of their problems is reported.
                $(let $field = $how.read_in(slot, [$($key,)? stringify!($field)][0]);)+
                Some(Self { $($field: $field?,)+ })
            }

            fn field_schemas() -> Vec<$crate::input::yaml::FieldSchema> {
                vec![$($crate::input::yaml::FieldSchema::of::<$type, _>(&$how, concat!($($doc),+))),+]
            }
        }
    };
}

pub(crate) use mapping;

/// Implemented by `mapping!`.
pub trait Mapping: Sized {
    const KEYS: &[&str];

    fn read_fields(slot: Slot<'_>) -> Option<Self>;

    /// The schema of each field, in the order of `KEYS`.
    fn field_schemas() -> Vec<FieldSchema>;
}

pub struct FieldSchema {
    schema: Value,
    is_required: bool,
}

impl FieldSchema {
    pub fn of<T, P: Presence<Value = T>>(field: &P, description: &str) -> Self {
        let mut schema = field.field_schema();
        schema["description"] = description.trim().into();
        Self { schema, is_required: P::IS_REQUIRED }
    }
}

/// The shape that reads the mapping `M`. A field that `M` does not declare is reported as a
/// problem.
pub struct Section<M>(PhantomData<M>);

pub fn section<M: Mapping>() -> Section<M> {
    Section(PhantomData)
}

impl<M: Mapping> Section<M> {
    /// When the mapping is absent, each of its fields has its default.
    pub fn or_empty(self) -> OrEmpty<M> {
        OrEmpty(self)
    }

    /// Reads the mapping as if `{}` were written at `slot`.
    pub fn empty(slot: Slot<'_>) -> Option<M> {
        let node = Node { place: slot.node.place.clone(), value: Yaml::Map(Vec::new()) };
        M::read_fields(Slot { node: &node, ..slot })
    }
}

impl<M: Mapping> Shape for Section<M> {
    type Value = M;

    fn read(&self, slot: Slot<'_>) -> Option<M> {
        let what = slot.name;
        let listed = || format!("its fields are {}", M::KEYS.join(", "));
        let Yaml::Map(entries) = &slot.node.value else {
            return slot.reject(
                format!("{what} must be a mapping"),
                format!("write it like `{{{}: …}}`; {}", M::KEYS[0], listed()),
            );
        };
        for (key, _) in entries {
            let name = key.text().unwrap_or("?");
            if !M::KEYS.contains(&name) {
                let next_step = suggest(
                    name,
                    M::KEYS.iter().copied(),
                    &format!("remove it or check its indentation; {}", listed()),
                );
                slot.reader.report(key, format!("unknown field `{name}` in {what}"), next_step);
            }
        }
        M::read_fields(slot)
    }

    fn schema(&self) -> Value {
        let (mut properties, mut required) = (Map::new(), Vec::new());
        for (key, field) in M::KEYS.iter().zip(M::field_schemas()) {
            properties.insert((*key).to_owned(), field.schema);
            if field.is_required {
                required.push(key);
            }
        }
        json!({
            "type": "object",
            "additionalProperties": false,
            "properties": properties,
            "required": required,
        })
    }
}

pub struct OrEmpty<M>(Section<M>);

impl<M: Mapping> Presence for OrEmpty<M> {
    type Value = M;

    fn read_in(&self, mapping: Slot<'_>, name: &str) -> Option<M> {
        section().optional().read_in(mapping, name)?.or_else(|| Section::empty(mapping.field(name)))
    }

    fn field_schema(&self) -> Value {
        self.0.schema()
    }
}
