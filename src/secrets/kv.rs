//! A secret store in one of Vault's KV version 2 engines.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};

use async_trait::async_trait;
use serde_json::{Map, Value, json};

use super::store::Secrets;
use crate::base::error::{Error, Result};
use crate::base::json::as_text;
use crate::base::redact::Redactor;
use crate::base::retry::Repeat;
use crate::input::config::KvLocation;
use crate::model::address::Address;
use crate::model::settings::SecretRef;
use crate::vault_api::{ApiError, Client, Cluster, Connection, Guard};

pub struct KvSecrets<'a> {
    vault: &'a Connection,
    location: &'a KvLocation,
    /// The cluster that the store was in at earlier applies, if it has to be the same now.
    cluster: Option<String>,
    /// A cache of the secrets read so far, by name.
    read: RefCell<HashMap<String, Value>>,
}

impl<'a> KvSecrets<'a> {
    pub fn new(vault: &'a Connection, location: &'a KvLocation, cluster: Option<String>) -> Self {
        Self { vault, location, cluster, read: RefCell::default() }
    }

    /// Another cluster may have other credentials under the same names.
    async fn client(&self) -> Result<&Client> {
        let found = self.vault.cluster().await?.to_string();
        if let Some(bound) = self.cluster.as_ref().filter(|bound| **bound != found) {
            return Err(Cluster::mismatch(bound, &found));
        }
        self.vault.client().await
    }

    fn address(&self, name: &str) -> Address {
        Address::root(self.location.path_of(name))
    }

    /// The keys and values of the secret `name`, or null if it does not exist.
    async fn values(&self, name: &str) -> Result<Value> {
        if let Some(values) = self.read.borrow().get(name) {
            return Ok(values.clone());
        }
        let found = self.client().await?.read(&self.address(name)).await?;
        let values = found.map(|data| data["data"].clone()).unwrap_or_default();
        self.read.borrow_mut().insert(name.to_owned(), values.clone());
        Ok(values)
    }
}

#[async_trait(?Send)]
impl Secrets for KvSecrets<'_> {
    async fn get(&self, secret: &SecretRef) -> Result<String> {
        self.values(&secret.name).await?.get(&secret.key).map(as_text).ok_or_else(|| {
            Error::new(
                format!("the secret `{}` has no key `{}`", secret.name, secret.key),
                format!("write that key to {} in Vault", self.address(&secret.name)),
            )
        })
    }

    fn location(&self, name: &str) -> Option<String> {
        Some(self.location.path_of(name))
    }

    async fn exists(&self, name: &str) -> Result<bool> {
        Ok(!self.values(name).await?.is_null())
    }

    async fn publish(&self, name: &str, values: &BTreeMap<String, String>) -> Result<()> {
        let values = json!(values);
        // Skip an unchanged secret: Vault creates a new version on every write, even of equal
        // values.
        if self.values(name).await.is_ok_and(|current| current == values) {
            return Ok(());
        }
        let mut redactor = Redactor::default();
        redactor.add_json(&values);
        self.read.borrow_mut().remove(name);
        let (client, address) = (self.client().await?, self.address(name));
        let body = Map::from_iter([("data".to_owned(), values)]);
        let mut written = client.post(&address, &body.clone().into(), Repeat::Safe).await;
        if written.as_ref().is_err_and(ApiError::wants_version) {
            let body = Guard::KV_SECRET.with_current(client, &address, body).await?;
            written = client.post(&address, &body.into(), Repeat::Safe).await;
        }
        client.follow_writes().await;
        written.map(drop).map_err(|error| error.explain(&redactor))
    }

    async fn withdraw(&self, name: &str) -> Result<()> {
        self.read.borrow_mut().remove(name);
        match self.client().await?.delete(&self.address(name)).await {
            Err(error) if !error.is_absent() => Err(error.into()),
            _ => Ok(()),
        }
    }

    fn forget(&self) {
        self.read.borrow_mut().clear();
    }
}
