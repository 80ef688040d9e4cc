//! Tells Countersign's documents from those of other tools.

use super::component::API_GROUP;
use crate::input::manifest::access_test;
use crate::input::manifest::envelope::{DocumentKind, GROUP};
use crate::input::yaml::{Node, Yaml};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sort {
    Resource,
    /// A Kubernetes-style manifest, with `apiVersion`, `kind`, `metadata` and `spec`.
    Enveloped,
    Component,
    AccessTest,
    /// A use, or a document with Countersign's `apiVersion` and an unknown `kind`.
    Use,
    ListOfResources,
    Foreign,
}

impl Sort {
    /// The sort of a whole document. A bare `kind: Component` belongs to another tool.
    pub fn of(node: &Node) -> Self {
        let text = |field| node.get(field).and_then(Node::text);
        let has_own_group = text("apiVersion")
            .and_then(|version| version.split('/').next())
            .is_some_and(|group| group.eq_ignore_ascii_case(API_GROUP));
        if is_enveloped(node) {
            Self::Enveloped
        } else if has_own_group {
            Self::of_kind(text("kind"))
        } else if is_resource(node) {
            Self::Resource
        } else if is_list_of_resources(node) {
            Self::ListOfResources
        } else {
            Self::Foreign
        }
    }

    /// The sort of an item of a component's `manifests`, where nothing belongs to another tool.
    pub fn of_item(node: &Node) -> Self {
        match (Self::of(node), node.get("kind").map(Node::text)) {
            (Self::Foreign, Some(kind)) => Self::of_kind(kind),
            (sort, _) => sort,
        }
    }

    fn of_kind(kind: Option<&str>) -> Self {
        match kind {
            Some("Component") => Self::Component,
            Some(access_test::KIND) => Self::AccessTest,
            _ => Self::Use,
        }
    }
}

/// Whether a document that is skipped has the `kind` and the `spec` of a component, a use or an
/// access test.
pub fn lacks_only_its_version(node: &Node) -> bool {
    let field = match node.get("kind").and_then(Node::text) {
        Some("Component") => "manifests",
        Some("Use") => "component",
        Some(access_test::KIND) => "tests",
        _ => return false,
    };
    node.get("spec").is_some_and(|spec| spec.get(field).is_some())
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
