//! The requests that write or delete one resource, by its path kind.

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
    /// With templates resolved.
    pub body: Map<String, Value>,
    pub cleared: &'a Map<String, Value>,
    /// State has no record of the object.
    pub is_new: bool,
    pub repeat: Repeat,
    /// The id that Vault chose, once known.
    pub id: RefCell<Option<String>>,
    pub redactor: Redactor,
    /// Something was, or may have been, written.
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
            return explained.with_next_step("if this takes the place of another, remove that in one change and add this in the next");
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

    /// Where the object itself is read, updated and deleted.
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

    /// The object's `data`. A token that may write but not read gets none, and no error.
    pub async fn read_back(&self) -> Option<Value> {
        let id = self.id.borrow().clone();
        read::read(self.client, self.address, self.kind, id.as_deref()).await.ok()?.found()
    }
}
