//! The envelope of a Kubernetes-style manifest (a Workspace or a Provider): its outer fields
//! `apiVersion`, `kind`, `metadata` and `spec`.

use serde_json::json;

use crate::base::error::suggest;
use crate::input::shapes::plain_name;
use crate::input::yaml::{
    Json, List, Node, Object, Shape, ShapeExt, Slot, Text, Unchecked, mapping, section,
};

pub const GROUP: &str = "tofu.stackngo.io";
const API_VERSION: &str = "tofu.stackngo.io/v1alpha1";

#[derive(Clone, Copy)]
pub enum DocumentKind {
    Workspace,
    Provider,
}

impl DocumentKind {
    const ALL: [Self; 2] = [Self::Workspace, Self::Provider];

    pub fn name(self) -> &'static str {
        match self {
            Self::Workspace => "Workspace",
            Self::Provider => "Provider",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name() == name)
    }
}

mapping! {
    pub struct Envelope {
        /// The version of the manifest format.
        _api_version as "apiVersion": Option<()> =
            Text.then(api_version).with_schema(|| json!({"enum": [API_VERSION]})).expected(),
        /// What the manifest declares: a Workspace or a Provider.
        kind: DocumentKind = Text.then(kind_named).with_schema(|| json!({})).required(),
        /// Contains the name of the Workspace or Provider.
        metadata: Metadata = section().required(),
        /// The settings of the Workspace or Provider.
        spec: Node = Unchecked(Json).required(),
    }
}

mapping! {
    pub struct Metadata {
        /// The name of the Workspace, Provider, component or use.
        name: String = plain_name().required(),
        /// The environments that have this document; all by default.
        _environments as "environments": Option<Node> = Unchecked(List(Text)).optional(),
        /// Not used.
        _labels as "labels": Option<Node> = Unchecked(Object).optional(),
        /// Not used.
        _annotations as "annotations": Option<Node> = Unchecked(Object).optional(),
    }
}

impl Envelope {
    pub fn read(slot: Slot<'_>) -> Option<Self> {
        let node = slot.node;
        let is_flat =
            |outer, inner| node.get(outer).is_some_and(Node::is_null) && node.get(inner).is_some();
        if is_flat("metadata", "name") || is_flat("spec", "module") {
            return slot.reject(
                "this document has lost its indentation: `metadata` or `spec` is empty and its \
                 fields stand beside it",
                "nest `name` under `metadata`, and `module` and the rest under `spec`",
            );
        }
        section().read(slot)
    }
}

fn api_version(version: String, slot: Slot<'_>) -> Option<()> {
    if version == API_VERSION {
        return Some(());
    }
    slot.reject(
        "unknown `apiVersion`",
        format!(
            "write `{API_VERSION}`; if the file is for another tool, list it under `exclude` in \
             countersign.yaml"
        ),
    )
}

fn kind_named(name: String, slot: Slot<'_>) -> Option<DocumentKind> {
    DocumentKind::named(&name).or_else(|| {
        slot.reject(
            format!("unknown kind `{name}`"),
            suggest(
                &name,
                DocumentKind::ALL.map(DocumentKind::name),
                "use `Workspace` or `Provider`",
            ),
        )
    })
}
