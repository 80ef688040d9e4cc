//! Parses YAML with source positions, and reads it into declared fields, reporting every problem in
//! one pass.

mod field;
mod mapping;
mod node;
mod parse;
mod reader;
mod shape;

pub use field::{Presence, ShapeExt};
pub(crate) use mapping::mapping;
pub use mapping::{FieldSchema, Mapping, section};
pub use node::{Filled, Node, Yaml};
pub use parse::{File, ParseBudget, count_documents, parse_file, read_file};
pub use reader::{Reader, Slot};
pub use shape::{Choice, Count, Custom, Flag, Json, List, Named, Object, Shape, Text, Unchecked};
