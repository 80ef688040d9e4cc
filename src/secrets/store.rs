//! What Countersign asks of a secret store.

use std::collections::BTreeMap;

use async_trait::async_trait;

use crate::base::error::Result;
use crate::model::settings::SecretRef;

#[async_trait(?Send)]
pub trait Secrets {
    /// A missing secret is an error that says where to put it.
    async fn get(&self, secret: &SecretRef) -> Result<String>;

    /// Where the secret `name` is kept, in a store that can be written.
    fn location(&self, name: &str) -> Option<String>;

    async fn exists(&self, name: &str) -> Result<bool>;

    /// Makes `values` the whole of the secret `name`, in a store that can be written.
    async fn publish(&self, name: &str, values: &BTreeMap<String, String>) -> Result<()>;

    async fn withdraw(&self, name: &str) -> Result<()>;

    /// Drops what was read so far, because this run may have changed it.
    fn forget(&self);
}
