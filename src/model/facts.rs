//! What rules and checks know of a change besides what a plan shows. Nothing here is secret.

use std::collections::BTreeMap;
use std::rc::Rc;

use serde_json::Value;

/// A unit fills these in only if the project has rules, checks or access tests.
#[derive(Clone, Debug, Default)]
pub struct Facts {
    /// The old and new paths of a Vault resource, each as written and in its canonical form.
    pub paths: Vec<String>,
    /// Further paths that `match` tries, such as the path without its namespace.
    pub related_paths: Vec<String>,
    /// The folder that the object is in, if its name there is not known.
    pub somewhere_in: Option<String>,
    /// The old and the new path of a mount that moves, such as `auth/ci`.
    pub moved: Option<[String; 2]>,
    /// The requests of a Vault change, or the resources of a Workspace.
    pub objects: Vec<Object>,
    /// For each pattern in a rule's `grants` where someone gains access, a sentence that says how.
    pub gains: BTreeMap<String, String>,
    /// Whether the change is to a policy, a principal or a login, so that access tests bear on it.
    pub bears_on_access: bool,
    /// For a Workspace: OpenTofu's JSON plan with its secrets masked.
    pub tofu_plan: Option<Rc<str>>,
}

#[derive(Clone, Debug, Default)]
pub struct Object {
    /// One of [`ACTIONS`].
    pub action: &'static str,
    /// The type and the address of a Workspace's resource.
    pub resource: Option<(String, String)>,
    /// The fields after the change. A value that is secret or not known yet is text with
    /// [`HIDDEN`](crate::base::redact::HIDDEN) in it.
    pub fields: Value,
}

/// The words for `actions` in a rule.
pub const ACTIONS: [&str; 10] = [
    "create", "update", "replace", "delete", "forget", "rename", "read", "import", "move", "invoke",
];
