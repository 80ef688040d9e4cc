//! `ResourceRequest` sends the HTTP requests for one resource. It collects Vault's warnings,
//! redacts secrets, and tracks whether anything was written.

use std::cell::{Cell, RefCell};

use serde_json::{Map, Value};

use super::read::{self, ReadResult};
use crate::base::error::{Error, Result};
use crate::base::redact::Redactor;
use crate::base::retry::Repeat;
use crate::model::address::{Address, LIST_QUERY};
use crate::vault::paths::kinds::{Kind, Write};
use crate::vault::paths::mask::Mask;
use crate::vault::stored::index::Entry;
use crate::vault_api::{ApiError, Client};

pub struct ResourceRequest<'a> {
    pub client: &'a Client,
    pub address: &'a Address,
    pub kind: Kind,
    /// The manifest's `data`, with its templates resolved.
    pub body: Map<String, Value>,
    /// Values that reset the fields which were removed from the manifest.
    pub cleared: &'a Map<String, Value>,
    /// Whether the state has no record of a successful write to the object.
    pub is_new: bool,
    pub repeat: Repeat,
    /// Whether a version in the body is its author's condition for this write, and not left over from an
    /// earlier one.
    pub pins_version: bool,
    /// The id of the SSH CA that the resource has made, on a server that can have several in one mount.
    pub issuer: Option<String>,
    /// The id that Vault chose, once known, or a plugin's version.
    pub id: RefCell<Option<String>>,
    pub redactor: Redactor,
    /// Whether any request succeeded, or may have reached Vault.
    pub wrote: Cell<bool>,
    /// Whether any reply had a warning.
    pub is_warned: Cell<bool>,
    /// The last refusal that `explain` has turned into an error.
    pub refusal: RefCell<Option<ApiError>>,
    pub notes: RefCell<Vec<String>>,
}

impl ResourceRequest<'_> {
    /// Makes the request for `new` an update of `old`, the entry that was last applied, if there is one.
    pub fn follow(&mut self, old: Option<&Entry>, new: &Entry, mask: Mask<'_>) {
        let versions =
            self.kind.guard.and_then(|guard| guard.given(&old?.data).zip(guard.given(&new.data)));
        self.pins_version = versions.is_none_or(|(then, now)| !mask.same(then, now));
        self.is_new = old.is_none();
    }

    pub fn note(&self, note: &str) {
        self.notes.borrow_mut().push(self.redactor.clean(note));
    }

    pub fn explain(&self, error: &ApiError) -> Error {
        self.refusal.replace(Some(error.clone()));
        let explained = error.explain(&self.redactor);
        if self.is_new && error.status() == Some(400) && self.kind.is_exclusive {
            return explained.with_next_step(
                "if this takes the place of another, remove that in one change and add this in \
                 the next",
            );
        }
        explained
    }

    pub async fn read(&self, address: &Address) -> Result<Option<Value>> {
        self.client.read(address).await.map_err(|error| self.explain(&error))
    }

    pub(super) async fn send(
        &self,
        method: reqwest::Method,
        address: &Address,
        body: Option<&Value>,
    ) -> Result<Value, ApiError> {
        self.note_reply(self.client.call(method, address, body, self.repeat).await).await
    }

    /// Notes what the reply to a write says: whether anything was written, and Vault's warnings.
    pub(super) async fn note_reply(
        &self,
        result: Result<Value, ApiError>,
    ) -> Result<Value, ApiError> {
        if result.as_ref().err().is_none_or(|error| error.may_have_arrived) {
            self.wrote.set(true);
            self.client.follow_writes().await;
        }
        let warnings = result.iter().filter_map(|reply| reply["warnings"].as_array()).flatten();
        for warning in warnings.filter_map(Value::as_str) {
            // An unknown field has no bearing on the others.
            self.is_warned
                .set(self.is_warned.get() || !warning.contains("unrecognized parameters"));
            self.note(&format!("Vault warns: {warning}"));
        }
        result
    }

    /// Sends a POST that must not be carried out twice, whatever holds for the resource's other requests.
    pub async fn try_post_once(
        &self,
        address: &Address,
        body: &Map<String, Value>,
    ) -> Result<Value, ApiError> {
        self.note_reply(self.client.post(address, &body.clone().into(), Repeat::Never).await).await
    }

    pub async fn try_post(
        &self,
        address: &Address,
        body: &Map<String, Value>,
    ) -> Result<Value, ApiError> {
        self.send(reqwest::Method::POST, address, Some(&Value::Object(body.clone()))).await
    }

    pub async fn post(&self, address: &Address, body: &Map<String, Value>) -> Result<Value> {
        self.try_post(address, body).await.map_err(|error| self.explain(&error))
    }

    /// The address at which the object is read, updated and deleted. For a `Write::ById` kind, it
    /// includes the id once that is known.
    pub fn object_address(&self) -> Address {
        match (self.kind.write, &*self.id.borrow()) {
            (Write::ById { under, .. }, Some(id)) => self.address.join(&format!("{under}{id}")),
            _ => self.address.clone(),
        }
    }

    pub async fn get(&self) -> Result<Value> {
        let reply = if self.address.path.ends_with(LIST_QUERY) {
            self.client.all_pages(self.address).await
        } else {
            self.send(reqwest::Method::GET, self.address, None).await
        };
        reply.map_err(|error| self.explain(&error))
    }

    /// Reads the object. A failure counts as `Unreadable`, because a token may be allowed to write an
    /// object but not to read it.
    pub async fn read_own(&self) -> ReadResult {
        let id = self.id.borrow().clone();
        let found = read::read(self.client, self.address, self.kind, id.as_deref()).await;
        found.unwrap_or(ReadResult::Unreadable)
    }

    /// The fields that the object must have after the write: the body's, and the lists of policies that
    /// are cleared.
    pub fn wanted(&self) -> Map<String, Value> {
        let lists = self.cleared.iter().filter(|(field, _)| field.ends_with("policies"));
        lists.chain(&self.body).map(|(field, value)| (field.clone(), value.clone())).collect()
    }
}
