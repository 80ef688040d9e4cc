//! The plain calls of Vault's API: reading, writing, deleting and listing a path.

use std::collections::BTreeSet;

use reqwest::Method;
use serde_json::Value;

use super::client::Client;
use super::error::ApiError;
use crate::base::error::{Error, Result};
use crate::base::retry::Repeat;
use crate::model::address::{Address, LIST_QUERY};

impl Client {
    pub async fn call(
        &self,
        method: Method,
        address: &Address,
        body: Option<&Value>,
        repeat: Repeat,
    ) -> Result<Value, ApiError> {
        self.call_with(method, address, &[], body, repeat).await
    }

    pub async fn get(&self, address: &Address) -> Result<Value, ApiError> {
        self.call(Method::GET, address, None, Repeat::Safe).await
    }

    pub async fn post(
        &self,
        address: &Address,
        body: &Value,
        repeat: Repeat,
    ) -> Result<Value, ApiError> {
        self.call(Method::POST, address, Some(body), repeat).await
    }

    pub async fn delete(&self, address: &Address) -> Result<Value, ApiError> {
        self.call(Method::DELETE, address, None, Repeat::Safe).await
    }

    /// Sends a GET and returns the reply's `data`, or `None` if there is no such object.
    pub async fn read(&self, address: &Address) -> Result<Option<Value>, ApiError> {
        self.read_with(address, &[]).await
    }

    pub async fn read_with(
        &self,
        address: &Address,
        query: &[(&str, &str)],
    ) -> Result<Option<Value>, ApiError> {
        match self.call_with(Method::GET, address, query, None, Repeat::Safe).await {
            Ok(mut reply) => Ok(Some(reply.get_mut("data").map(Value::take).unwrap_or_default())),
            Err(error) if error.is_not_found() => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Lists the names below `address`. A folder's name ends in `/`.
    pub async fn list(&self, address: &Address) -> Result<Vec<String>, ApiError> {
        match self.all_pages(&address.with_path(address.path.clone() + LIST_QUERY)).await {
            Err(error) if error.is_not_found() => Ok(Vec::new()),
            reply => Ok(keys_in(&reply?).map(str::to_owned).collect()),
        }
    }

    /// The reply for `address`, which ends in `?list=true`, with the keys of all pages. A policy in
    /// OpenBao can limit a list, and nothing in the reply says so. A server that has no pages answers
    /// the request for the second one with the first one again.
    pub async fn all_pages(&self, address: &Address) -> Result<Value, ApiError> {
        let page = async |query: &[(&str, &str)]| {
            self.call_with(Method::GET, address, query, None, Repeat::Safe).await
        };
        let (mut whole, limit) = match page(&[]).await {
            // The policy may also require a limit.
            Err(error) if error.status() == Some(403) => {
                let limit = [("limit", "max")];
                (page(&limit).await.map_err(|_| error)?, limit.to_vec())
            }
            reply => (reply?, Vec::new()),
        };
        let mut seen = BTreeSet::from_iter(keys_in(&whole).map(str::to_owned));
        while let Some(last) = seen.last().cloned() {
            let next = match page(&[limit.as_slice(), &[("after", &last)]].concat()).await {
                Err(error) if error.status().is_some() => break,
                next => next?,
            };
            let new = Vec::from_iter(keys_in(&next).filter(|key| seen.insert((*key).to_owned())));
            let Some(keys) = whole["data"]["keys"].as_array_mut().filter(|_| !new.is_empty())
            else {
                break;
            };
            keys.extend(new.into_iter().map(Value::from));
            if let Some((known, more)) = whole["data"]
                .get_mut("key_info")
                .and_then(Value::as_object_mut)
                .zip(next["data"]["key_info"].as_object())
            {
                known.extend(more.clone());
            }
        }
        Ok(whole)
    }

    /// Fails if the server has no namespaces. Community Vault ignores the namespace header, and
    /// would write to the root namespace instead.
    pub async fn require_namespaces(&self) -> Result<()> {
        let supported = match self.get(&Address::root(format!("sys/namespaces{LIST_QUERY}"))).await
        {
            Ok(_) => true,
            Err(error) if error.status() == Some(404) => error.messages.is_empty(),
            // The token may not list namespaces, so try a made-up one. Only a server that has
            // namespaces refuses that request.
            Err(error) if error.status() == Some(403) => {
                let probe = Address {
                    namespace: format!("{}/", crate::base::digest::random_id()?),
                    path: "sys/internal/ui/mounts".into(),
                };
                match self.get(&probe).await {
                    Ok(_) => false,
                    Err(error) if matches!(error.status(), Some(400..=404)) => true,
                    Err(error) => return Err(error.into()),
                }
            }
            Err(error) => return Err(error.into()),
        };
        if supported {
            return Ok(());
        }
        Err(Error::new(
            "this server has no namespaces: it would ignore the header and write to the root, so \
             nothing was sent",
            "do without namespaces (in manifests and in VAULT_NAMESPACE), or use Vault \
             Enterprise, OpenBao or Stronghold EE",
        ))
    }
}

fn keys_in(reply: &Value) -> impl Iterator<Item = &str> {
    reply["data"]["keys"].as_array().into_iter().flatten().filter_map(Value::as_str)
}
