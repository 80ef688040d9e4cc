//! The diff types that plans and drift share. Drift is stored, so these types are part of the state
//! format.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::json::is_default;
use crate::base::redact::HIDDEN;

/// The remark on an attribute whose change makes OpenTofu replace the resource.
pub const FORCES_REPLACEMENT: &str = "forces replacement";
/// The remark on an attribute that a Workspace lists under `volatile`.
pub const VOLATILE: &str = "volatile: an approval covers any value";
/// The remark on an attribute that has the time of its plan in it.
pub const DIFFERS_IN_EVERY_PLAN: &str = "differs in every plan, so list it under `volatile`";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub add: usize,
    pub change: usize,
    pub destroy: usize,
    #[serde(default, skip_serializing_if = "is_default")]
    pub r#move: usize,
    #[serde(default, skip_serializing_if = "is_default")]
    pub import: usize,
    #[serde(default, skip_serializing_if = "is_default")]
    pub forget: usize,
}

impl std::iter::Sum for Counts {
    fn sum<I: Iterator<Item = Self>>(counts: I) -> Self {
        counts.fold(Self::default(), |a, b| Self {
            add: a.add + b.add,
            change: a.change + b.change,
            destroy: a.destroy + b.destroy,
            r#move: a.r#move + b.r#move,
            import: a.import + b.import,
            forget: a.forget + b.forget,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ResourceAction {
    Create,
    Update,
    Replace,
    Delete,
    Import,
    Move,
    Forget,
    Read,
    /// Not a resource: one of Terraform's `action` blocks.
    Invoke,
    /// Not a resource: the module's outputs.
    Outputs,
}

impl ResourceAction {
    /// The word for it in a rule's `actions`. `None` for the outputs, which are no resource.
    pub fn word(self) -> Option<&'static str> {
        Some(match self {
            Self::Create => "create",
            Self::Update => "update",
            Self::Replace => "replace",
            Self::Delete => "delete",
            Self::Import => "import",
            Self::Move => "move",
            Self::Forget => "forget",
            Self::Read => "read",
            Self::Invoke => "invoke",
            Self::Outputs => return None,
        })
    }
}

/// The addresses of a Workspace's resources, by what happens to them.
pub type Addresses = BTreeMap<ResourceAction, Vec<String>>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ResourceChange {
    pub address: String,
    pub action: ResourceAction,
    pub note: Option<String>,
    pub diff: Vec<Field>,
    /// A resource can be moved or imported besides its action.
    #[serde(default, skip_serializing_if = "is_default")]
    pub moved: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub imported: bool,
}

impl ResourceChange {
    pub fn new(address: impl Into<String>, action: ResourceAction) -> Self {
        let (moved, imported) = (action == ResourceAction::Move, action == ResourceAction::Import);
        Self { address: address.into(), action, note: None, diff: Vec::new(), moved, imported }
    }

    pub fn counts(&self) -> Counts {
        use ResourceAction::{Create, Delete, Forget, Replace, Update};
        Counts {
            r#move: self.moved.into(),
            import: self.imported.into(),
            forget: (self.action == Forget).into(),
            add: matches!(self.action, Create | Replace).into(),
            change: (self.action == Update).into(),
            destroy: matches!(self.action, Delete | Replace).into(),
        }
    }
}

/// One changed field. Nested fields have dotted names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Field {
    pub name: String,
    pub before: Option<Shown>,
    pub after: Option<Shown>,
    pub note: Option<String>,
}

impl Field {
    pub fn new(name: impl Into<String>, before: Option<Shown>, after: Option<Shown>) -> Self {
        Self { name: name.into(), before, after, note: None }
    }

    pub fn has_remark(&self, remark: &str) -> bool {
        self.note.as_ref().is_some_and(|note| note.contains(remark))
    }

    /// Whether the new value, or a part of it, is not shown.
    pub fn hides_new_value(&self) -> bool {
        match &self.after {
            Some(Shown::Sensitive) => true,
            Some(Shown::Value(value)) => value.to_string().contains(HIDDEN),
            Some(Shown::Reference(text)) => text.contains(HIDDEN),
            Some(Shown::KnownAfterApply) | None => false,
        }
    }

    /// The diff of a value that is not secret, or `None` if it did not change. Null means absent.
    pub fn changed(
        name: impl Into<String>,
        before: impl Into<Value>,
        after: impl Into<Value>,
    ) -> Option<Self> {
        let (before, after) = (before.into(), after.into());
        let shown = |value: Value| (!value.is_null()).then_some(Shown::Value(value));
        (before != after).then(|| Self::new(name, shown(before), shown(after)))
    }
}

/// A value as it may be displayed. `Sensitive` does not contain the secret, so no view can leak it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Shown {
    Value(Value),
    /// A template, or text with templates in it, as written.
    Reference(String),
    Sensitive,
    KnownAfterApply,
}
