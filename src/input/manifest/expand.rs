//! The stage between parsing and reading: turns YAML documents into the manifests that they stand
//! for. An empty document, or one that belongs to another tool, yields no manifest.
//!
//! This stage sees the documents of all files at once. It works on YAML values, so its output is
//! read exactly like what a user wrote. A value that is copied to another place must record its
//! origin in `Place::expanded_from`.

use super::envelope::{DocumentKind, GROUP};
use crate::base::error::{Place, Problem};
use crate::input::yaml::{Node, Yaml};

/// A manifest whose fields have not been read yet.
pub enum Unread {
    Resource(Node),
    /// A Kubernetes-style manifest, with `apiVersion`, `kind`, `metadata` and `spec`.
    Enveloped(Node),
}

#[derive(Default)]
pub struct Expanded {
    pub manifests: Vec<Unread>,
    pub problems: Vec<Problem>,
    /// Where the documents are that are not manifests.
    pub skipped: Vec<Place>,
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
            expanded.skipped.push(node.place);
        }
    }
    expanded
}

/// Whether the document is a Workspace or a Provider. A matching API group or a matching `kind` is
/// enough, so that a typo in the other is reported. Skipping the manifest instead would plan its
/// deletion.
fn is_enveloped(node: &Node) -> bool {
    let text = |field| node.get(field).and_then(Node::text);
    text("apiVersion").is_some_and(|version| version.starts_with(GROUP))
        || text("kind").and_then(DocumentKind::named).is_some()
}

/// A document without `kind` that has any of these fields is treated as a Vault resource. Do not
/// extend this list when resources gain a field: another tool's file that is skipped now would
/// become an error.
const IDENTIFYING_FIELDS: [&str; 9] = [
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
        && (IDENTIFYING_FIELDS.iter().any(|field| node.get(field).is_some())
            || ["path", "data"].iter().all(|field| node.has_in_any_case(field)))
}

fn is_list_of_resources(node: &Node) -> bool {
    let is_resource = |item: &Node| item.get("path").is_some() && item.get("data").is_some();
    matches!(&node.value, Yaml::List(items) if items.iter().any(is_resource))
}
