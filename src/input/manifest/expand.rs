//! The stage between parsing and reading: turns YAML documents into the manifests that they stand for.
//!
//! It sees the documents of all files at once, and it works on YAML nodes, so what it gives is read
//! exactly like what a user wrote. A node that it copies elsewhere names its origin in
//! `Place::expanded_from`. An empty document, or another tool's, stands for no manifest.

use super::envelope::{DocumentKind, GROUP};
use crate::base::error::Problem;
use crate::input::yaml::{Node, Yaml};

/// A manifest whose fields have not been read yet.
pub enum Unread {
    Resource(Node),
    /// It has `apiVersion`, `kind`, `metadata` and `spec`.
    Enveloped(Node),
}

#[derive(Default)]
pub struct Expanded {
    pub manifests: Vec<Unread>,
    pub problems: Vec<Problem>,
    pub warnings: Vec<Problem>,
}

pub fn expand(documents: Vec<Node>) -> Expanded {
    let mut expanded = Expanded::default();
    for node in documents.into_iter().filter(|node| !node.is_null()) {
        if is_enveloped(&node) {
            expanded.manifests.push(Unread::Enveloped(node));
        } else if is_resource(&node) {
            expanded.manifests.push(Unread::Resource(node));
        } else if is_list_of_resources(&node) {
            expanded.problems.push(Problem::at(
                &node.place,
                "this is a list of resources",
                "make each resource a document of its own, with `---` between them",
            ));
        } else {
            expanded.warnings.push(Problem::at(
                &node.place,
                "skipped: this document is not a manifest",
                "list the file under `exclude` in countersign.yaml to silence this",
            ));
        }
    }
    expanded
}

/// Either the group or the kind is enough, so that a typing mistake in the other is reported. A
/// manifest that was skipped would read as a deletion.
fn is_enveloped(node: &Node) -> bool {
    let text = |field| node.get(field).and_then(Node::text);
    text("apiVersion").is_some_and(|version| version.starts_with(GROUP))
        || text("kind").and_then(DocumentKind::named).is_some()
}

/// The fields by which a document is taken for a Vault resource. This list stays as it is when a
/// resource gains a field: another tool's file that was skipped must not become an error.
const RESOURCE_SIGNS: [&str; 9] = [
    "path",
    "data",
    "namespace",
    "name",
    "revision",
    "dependencies",
    "ignore_failures",
    "method",
    "deletion_policy",
];

fn is_resource(node: &Node) -> bool {
    node.get("kind").is_none()
        && (RESOURCE_SIGNS.iter().any(|field| node.get(field).is_some())
            || ["path", "data"].iter().all(|field| node.has_in_any_case(field)))
}

fn is_list_of_resources(node: &Node) -> bool {
    matches!(&node.value, Yaml::List(items) if items.iter().any(|item| item.get("path").and(item.get("data")).is_some()))
}
