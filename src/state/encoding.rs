//! Encodes and decodes the state's JSON files.

use std::rc::Rc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::base::error::{Context, Error, Result};

pub type Bytes = Rc<[u8]>;

pub fn to_json(value: &impl Serialize) -> Result<Bytes> {
    let mut bytes = serde_json::to_vec_pretty(value).context("cannot encode the state", "")?;
    bytes.push(b'\n');
    Ok(bytes.into())
}

pub fn from_json<T: DeserializeOwned>(path: &str, bytes: &[u8]) -> Result<T> {
    // Report only the position, because serde's message can quote a decrypted secret.
    let unreadable = |error: serde_json::Error| {
        format!(
            "cannot read {path} in the state (line {}, column {})",
            error.line(),
            error.column()
        )
    };
    serde_json::from_slice(bytes)
        .map_err(|error| Error::new(unreadable(error), "upgrade Countersign"))
}
