//! Reads what users write, `countersign.yaml` and the manifests, from YAML into checked values.
//!
//! Each field is declared once, in a `mapping!`, which generates its reader, the list of known
//! fields and its JSON Schema. Nothing here is serialized: the state has types of its own.

pub mod approval;
pub mod config;
pub mod config_file;
pub mod environments;
pub mod manifest;
mod rules;
pub mod schema;
pub mod shapes;
pub mod yaml;
