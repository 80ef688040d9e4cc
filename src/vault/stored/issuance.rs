//! What the sealed state keeps of an issued credential besides Vault's reply, and of those that it has replaced.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::base::duration::after;
use crate::base::json::is_default;
use crate::model::address::Address;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Issuance {
    /// `None` if Countersign 0.1 made the credential, and Vault has not been asked about it since.
    pub at: Option<Timestamp>,
    pub expires_at: Option<Timestamp>,
    /// How long it was to live when it was issued. A renewal moves only `expires_at`.
    pub granted_seconds: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub lease_id: Option<String>,
    /// The mark of a rotation's request that may have been sent, and whose reply is not recorded.
    #[serde(skip_serializing_if = "is_default")]
    pub unanswered: Option<String>,
    /// The resource's earlier credentials that have not been revoked.
    #[serde(skip_serializing_if = "is_default")]
    pub replaced: Vec<Replaced>,
}

/// What revokes one credential.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Handle {
    TokenAccessor(String),
    SecretIdAccessor(String),
    /// Vault finds a certificate of a role with `no_store` only by its PEM.
    Certificate {
        serial: String,
        pem: String,
        expires_at: Option<Timestamp>,
    },
    Lease(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Replaced {
    pub handle: Handle,
    /// `None` if the resource had no `rotate`. The credential is then revoked only with the resource's removal.
    pub overlap_seconds: Option<u64>,
    /// When a rotation first saw that every reader has a newer credential.
    pub delivered_at: Option<Timestamp>,
    /// Where to send the revocation, if the resource had another path then.
    #[serde(default, skip_serializing_if = "is_default")]
    pub revoke_at: Option<Address>,
}

impl Replaced {
    pub fn new(handle: Handle, overlap_seconds: Option<u64>) -> Self {
        Self { handle, overlap_seconds, delivered_at: None, revoke_at: None }
    }

    pub fn overlap_ends_at(&self) -> Option<Timestamp> {
        Some(after(self.delivered_at?, self.overlap_seconds?))
    }
}
