//! Views of plans, reports and state. Users' text stays text in every one of them.

mod access;
mod diff;
pub mod escape;
pub mod graph;
pub mod json;
pub mod manifests;
pub mod markdown;
pub mod refresh;
#[cfg(test)]
mod tests;
pub mod text;
pub mod words;

pub use json::{json, plain_json};
pub use words::counted;
