//! The interface that every secret store implements.

use std::collections::BTreeMap;

use async_trait::async_trait;

use crate::base::error::Result;
use crate::model::settings::SecretRef;

#[async_trait(?Send)]
pub trait Secrets {
    /// The value of one key of a secret. If the key is missing, the error says where to put it.
    async fn get(&self, secret: &SecretRef) -> Result<String>;

    /// The path of the secret `name`. `None` if the store is read-only.
    fn location(&self, name: &str) -> Option<String>;

    async fn exists(&self, name: &str) -> Result<bool>;

    /// Replaces the whole secret `name` with `values`. A read-only store does nothing.
    async fn publish(&self, name: &str, values: &BTreeMap<String, String>) -> Result<()>;

    /// Deletes the secret `name` if it exists. A read-only store does nothing.
    async fn withdraw(&self, name: &str) -> Result<()>;

    /// Clears the cache of secrets, because this run may have changed them.
    fn forget(&self);
}
