//! `ResourceRequest` sends the HTTP requests for one resource. It collects Vault's warnings,
//! redacts secrets, and tracks whether anything was written.

use std::cell::{Cell, RefCell};

use serde_json::{Map, Value};

use super::read;
use crate::base::error::{Error, Result};
use crate::base::redact::Redactor;
use crate::base::retry::Repeat;
use crate::model::address::Address;
use crate::vault::paths::kinds::{Kind, Write};
use crate::vault_api::{ApiError, Client};

pub struct ResourceRequest<'a> {
    pub client: &'a Client,
    pub address: &'a Address,
    pub kind: Kind,
    /// The manifest's `data`, with its templates resolved.
    pub body: Map<String, Value>,
    /// Empty values that clear the fields which were removed from the manifest.
    pub cleared: &'a Map<String, Value>,
    /// Whether the state has no record of a successful write to the object.
    pub is_new: bool,
    pub repeat: Repeat,
    /// The id that Vault chose, once known.
    pub id: RefCell<Option<String>>,
    pub redactor: Redactor,
    /// Whether any request succeeded, or may have reached Vault.
    pub wrote: Cell<bool>,
    pub notes: RefCell<Vec<String>>,
}

impl ResourceRequest<'_> {
    pub fn note(&self, note: &str) {
        self.notes.borrow_mut().push(self.redactor.clean(note));
    }

    pub fn explain(&self, error: &ApiError) -> Error {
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
        let result = self.client.call(method, address, body, self.repeat).await;
        if result.as_ref().err().is_none_or(|error| error.may_have_arrived) {
            self.wrote.set(true);
        }
        let warnings = result.iter().filter_map(|reply| reply["warnings"].as_array()).flatten();
        warnings
            .filter_map(Value::as_str)
            .for_each(|warning| self.note(&format!("Vault warns: {warning}")));
        result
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
        self.send(reqwest::Method::GET, self.address, None)
            .await
            .map_err(|error| self.explain(&error))
    }

    /// Reads the object's `data`. Any failure gives `None`, because a token may be allowed to write
    /// an object but not to read it.
    pub async fn read_back(&self) -> Option<Value> {
        let id = self.id.borrow().clone();
        read::read(self.client, self.address, self.kind, id.as_deref()).await.ok()?.found()
    }
}
