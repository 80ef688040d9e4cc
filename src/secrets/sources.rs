//! The values that nodes read from outside themselves: secrets and Workspace outputs.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, HashSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::store::Secrets;
use crate::base::error::{Error, Result, suggest};
use crate::base::json::{as_text, is_default};
use crate::input::manifest::{Manifests, Workspace};
use crate::model::settings::SecretRef;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Output {
    pub value: Value,
    /// Whether OpenTofu marks the value as sensitive.
    pub sensitive: bool,
    /// Whether the value has a secret's text in it, although it is not marked. Such a value is never
    /// shown, and a Workspace that reads it still gets it unmarked.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_secret: bool,
}

impl Output {
    pub fn plain(value: Value) -> Self {
        Self { value, sensitive: false, has_secret: false }
    }

    pub fn is_hidden(&self) -> bool {
        self.sensitive || self.has_secret
    }
}

pub type Outputs = BTreeMap<String, Output>;

pub enum Lookup {
    Known(Output),
    /// Known only after its Workspace is applied.
    Unknown,
    /// The value does not exist or cannot be read. The error says which.
    Absent(Error),
}

/// Looks up secrets and Workspace outputs. While planning, outputs are the values that the plan
/// expects. While applying, they are the actual values.
pub struct Sources<'a> {
    pub store: Box<dyn Secrets + 'a>,
    manifests: &'a Manifests,
    /// Outputs by Workspace and name, with `None` for a value that is not known yet. If a Workspace
    /// has no entry, all its outputs are unknown.
    outputs: RefCell<HashMap<String, BTreeMap<String, Option<Output>>>>,
    /// The secrets that this plan will write and has not written yet.
    pending: RefCell<HashSet<String>>,
}

impl<'a> Sources<'a> {
    pub fn new(store: Box<dyn Secrets + 'a>, manifests: &'a Manifests) -> Self {
        Self { store, manifests, outputs: RefCell::default(), pending: RefCell::default() }
    }

    pub fn expect_outputs(&self, workspace: &str, outputs: BTreeMap<String, Option<Output>>) {
        self.outputs.borrow_mut().insert(workspace.to_owned(), outputs);
    }

    pub fn set_outputs(&self, workspace: &str, outputs: &Outputs) {
        self.expect_outputs(
            workspace,
            outputs.iter().map(|(name, output)| (name.clone(), Some(output.clone()))).collect(),
        );
    }

    /// Marks `secret` as unknown until [`Self::written`] is called for it.
    pub fn expect_write(&self, secret: &str) {
        self.pending.borrow_mut().insert(secret.to_owned());
    }

    /// Whether the value of `secret` is not known yet: the plan will write it, or the Workspace
    /// that publishes it has an unknown output.
    pub fn is_pending(&self, secret: &str) -> bool {
        let is_unknown = |workspace: &Workspace| {
            self.outputs
                .borrow()
                .get(workspace.name.as_str())
                .is_none_or(|outputs| outputs.values().any(Option::is_none))
        };
        self.pending.borrow().contains(secret)
            || self.manifests.publisher_of(secret).is_some_and(is_unknown)
    }

    /// Records that `secret` has been written, so that the next lookup reads it from the store.
    pub fn written(&self, secret: &str) {
        self.pending.borrow_mut().remove(secret);
        self.store.forget();
    }

    pub fn output(&self, workspace: &str, name: &str) -> Lookup {
        let all = self.outputs.borrow();
        let Some(outputs) = all.get(workspace) else { return Lookup::Unknown };
        match outputs.get(name) {
            Some(Some(output)) => Lookup::Known(output.clone()),
            Some(None) => Lookup::Unknown,
            None => {
                let next_step = suggest(
                    name,
                    outputs.keys().map(String::as_str),
                    "declare that output in its module",
                );
                Lookup::Absent(Error::new(
                    format!("the Workspace `{workspace}` has no output `{name}`"),
                    next_step,
                ))
            }
        }
    }

    /// `None` while the secret is not known yet.
    pub async fn secret(&self, secret: &SecretRef) -> Result<Option<String>> {
        if let Some(workspace) = self.manifests.publisher_of(&secret.name) {
            return match self.output(&workspace.name, &secret.key) {
                Lookup::Known(output) => Ok(Some(as_text(&output.value))),
                Lookup::Unknown => Ok(None),
                Lookup::Absent(error) => Err(error),
            };
        }
        if self.is_pending(&secret.name) {
            return Ok(None);
        }
        self.store.get(secret).await.map(Some)
    }
}
