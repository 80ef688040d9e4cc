//! Asks Vault about issued credentials, finds one whose reply was lost, and revokes them.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures_util::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use serde_json::{Map, Value, json};

use crate::base::error::{Error, Result};
use crate::base::redact::Redactor;
use crate::base::retry::Repeat;
use crate::model::address::Address;
use crate::model::lifetime::Issued;
use crate::vault::stored::index::Entry;
use crate::vault::stored::issuance::{Handle, Replaced};
use crate::vault_api::{ApiError, Client};

/// The key in a token's or a secret id's metadata by which a rotation marks what it has asked for.
const MARK: &str = "countersign_rotation";
const LOOK_UPS_AT_ONCE: usize = 8;

/// The requests about the credentials of one resource.
#[derive(Clone, Copy)]
pub struct Issuer<'a> {
    pub client: &'a Client,
    pub entry: &'a Entry,
}

/// What Vault says of a token or a secret id.
pub enum Standing {
    Valid {
        issued_at: Option<Timestamp>,
        expires_at: Option<Timestamp>,
    },
    /// It has expired, was used up, or was revoked.
    Ended,
}

/// Adds `mark` to the metadata in `body`, the request for an `issued` credential, if that can have any.
pub fn add_mark(issued: Issued, body: &mut Map<String, Value>, mark: &str) {
    let with_mark = |own: Option<Value>| {
        let mut fields = own.and_then(|own| own.as_object().cloned()).unwrap_or_default();
        fields.insert(MARK.into(), mark.into());
        Value::Object(fields)
    };
    match issued {
        Issued::Token => drop(body.insert("meta".into(), with_mark(body.get("meta").cloned()))),
        Issued::SecretId => {
            // Vault takes this as JSON in text, the same in base64, or `key=value` pairs.
            let text = body.get("metadata").and_then(Value::as_str).unwrap_or_default().trim();
            let decoded =
                BASE64_STANDARD.decode(text).ok().and_then(|bytes| String::from_utf8(bytes).ok());
            let text = decoded.as_deref().unwrap_or(text);
            let marked = match serde_json::from_str(text) {
                Err(_) if !text.is_empty() => format!("{text},{MARK}={mark}"),
                own => with_mark(own.ok()).to_string(),
            };
            body.insert("metadata".into(), marked.into());
        }
        _ => {}
    }
}

/// The address `last` beside that of the request for a secret id.
fn in_role(entry: &Entry, last: &str) -> Address {
    let role = entry.address.path.rsplit_once('/').map_or("", |(role, _)| role);
    entry.address.with_path(format!("{role}/{last}"))
}

/// The address and the body of the request that revokes `handle`.
pub fn revocation(entry: &Entry, handle: &Handle) -> (Address, Value) {
    let at = |path: &str| entry.address.with_path(path);
    match handle {
        Handle::TokenAccessor(own) => (at("auth/token/revoke-accessor"), json!({"accessor": own})),
        Handle::SecretIdAccessor(own) => {
            (in_role(entry, "secret-id-accessor/destroy"), json!({"secret_id_accessor": own}))
        }
        Handle::Certificate { serial, .. } => {
            (at(&format!("{}/revoke", entry.mount())), json!({"serial_number": serial}))
        }
        Handle::Lease(id) => (at("sys/leases/revoke"), json!({"lease_id": id})),
    }
}

impl Issuer<'_> {
    pub async fn revoke_replaced(self, replaced: &Replaced) -> Result<()> {
        self.revoke(&replaced.handle, replaced.revoke_at.clone()).await
    }

    /// Succeeds too if the credential has ended already, so it is safe to repeat. `elsewhere` overrides the request's address.
    pub async fn revoke(self, handle: &Handle, elsewhere: Option<Address>) -> Result<()> {
        let (usual, body) = revocation(self.entry, handle);
        let address = elsewhere.unwrap_or(usual);
        let revoked = match handle {
            Handle::Certificate { expires_at: Some(end), .. } if *end <= Timestamp::now() => {
                return Ok(());
            }
            Handle::Certificate { pem, .. } => {
                match self.client.post(&address, &body, Repeat::Safe).await {
                    Err(error) if error.is_absent() => {
                        self.client.post(&address, &json!({"certificate": pem}), Repeat::Safe).await
                    }
                    revoked => revoked,
                }
            }
            _ => self.client.post(&address, &body, Repeat::Safe).await,
        };
        self.client.follow_writes().await;
        match revoked {
            Err(error) if !error.names_no_credential() && !error.has_no_mount() => {
                let mut redactor = Redactor::default();
                redactor.add_json(&body);
                let explained = error.explain(&redactor);
                Err(if error.status() == Some(403) {
                    explained
                        .with_next_step(&format!("give the token's policy `update` on `{address}`"))
                } else {
                    explained
                })
            }
            _ => Ok(()),
        }
    }

    /// `None` if the credential has ended, or is of a kind that cannot be looked up.
    async fn look_up(self, handle: &Handle) -> Result<Option<Value>, ApiError> {
        let address = match handle {
            Handle::TokenAccessor(_) => self.entry.address.with_path("auth/token/lookup-accessor"),
            Handle::SecretIdAccessor(_) => in_role(self.entry, "secret-id-accessor/lookup"),
            Handle::Lease(_) => self.entry.address.with_path("sys/leases/lookup"),
            Handle::Certificate { .. } => return Ok(None),
        };
        match self.client.post(&address, &revocation(self.entry, handle).1, Repeat::Safe).await {
            Ok(mut reply) => Ok(Some(reply["data"].take()).filter(|data| !data.is_null())),
            Err(error) if error.status() == Some(404) || error.names_no_credential() => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// `None` if Vault does not say, as when the token may not ask.
    pub async fn standing(self, handle: &Handle) -> Option<Standing> {
        if let Handle::Certificate { serial, .. } = handle {
            let address =
                self.entry.address.with_path(format!("{}/cert/{serial}", self.entry.mount()));
            let data = self.client.read(&address).await.ok()??;
            return (data["revocation_time"].as_u64() > Some(0)).then_some(Standing::Ended);
        }
        let Some(data) = self.look_up(handle).await.ok()? else { return Some(Standing::Ended) };
        // A secret id that never expires has the year 1.
        let time = |names: [&str; 2]| {
            let mut times = names.into_iter().filter_map(|name| data[name].as_str()?.parse().ok());
            times.find(|time| *time > Timestamp::UNIX_EPOCH)
        };
        Some(Standing::Valid {
            issued_at: time(["issue_time", "creation_time"]),
            expires_at: time(["expire_time", "expiration_time"]),
        })
    }

    /// The credentials that have `mark`. The inner error says why they cannot be searched for.
    pub async fn find_marked(self, mark: &str) -> Result<Result<Vec<Handle>, String>> {
        let (list, handle): (Address, fn(String) -> Handle) = match self.entry.kind().issues {
            Some(Issued::Token) => {
                (self.entry.address.with_path("auth/token/accessors"), Handle::TokenAccessor)
            }
            Some(Issued::SecretId) => (in_role(self.entry, "secret-id"), Handle::SecretIdAccessor),
            _ => return Ok(Err("Vault keeps nothing that tells it from the others".into())),
        };
        let search = async {
            let is_marked = async |handle: Handle| {
                let data = self.look_up(&handle).await?.unwrap_or_default();
                Ok::<_, ApiError>(
                    (data["meta"][MARK] == mark || data["metadata"][MARK] == mark)
                        .then_some(handle),
                )
            };
            let all = stream::iter(self.client.list(&list).await?).map(handle);
            all.map(is_marked).buffer_unordered(LOOK_UPS_AT_ONCE).try_collect::<Vec<_>>().await
        };
        match search.await {
            Ok(found) => Ok(Ok(found.into_iter().flatten().collect())),
            Err(error) if error.status() == Some(403) => Ok(Err(error.summary())),
            Err(error) => Err(Error::from(error)),
        }
    }
}
