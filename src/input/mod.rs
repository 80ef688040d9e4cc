//! What users write: `countersign.yaml` and the manifests, read from YAML into checked values.

pub mod config;
pub mod manifest;
pub mod schema;
pub mod yaml;
