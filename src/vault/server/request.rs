//! The requests that write or delete one resource, by its path kind.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use serde_json::{Map, Value, json};

use super::read;
use crate::base::error::{Error, Result};
use crate::base::redact::Redactor;
use crate::model::address::Address;
use crate::secrets::as_text;
use crate::vault::paths::kinds::{Kind, Write};
use crate::vault::paths::{lockout, mount};
use crate::vault_api::{ApiError, Client, Repeat};

/// The settings of a transit key that its `/config` takes; creation knows only the first three.
pub const KEY_SETTINGS: [&str; 6] = [
    "exportable",
    "allow_plaintext_backup",
    "auto_rotate_period",
    "deletion_allowed",
    "min_decryption_version",
    "min_encryption_version",
];
const MAX_ROTATIONS: u64 = 1000;
const NAMESPACE_TIMEOUT: Duration = Duration::from_secs(120);

pub struct Request<'a> {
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

impl Request<'_> {
    pub fn note(&self, note: &str) {
        self.notes.borrow_mut().push(self.redactor.clean(note));
    }

    pub fn explain(&self, error: &ApiError) -> Error {
        let mut explained = error.explain(&self.redactor);
        if self.is_new && error.status() == Some(400) && self.kind.is_exclusive {
            let next_step = "if this takes the place of another, remove that in one change and add this in the next";
            explained.problems.iter_mut().for_each(|problem| problem.next_step = next_step.into());
        }
        explained
    }

    pub async fn read(&self, address: &Address) -> Result<Option<Value>> {
        self.client.read(address).await.map_err(|error| self.explain(&error))
    }

    async fn send(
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

    fn full_body(&self) -> Map<String, Value> {
        self.body.clone().into_iter().chain(self.cleared.clone()).collect()
    }

    /// Vault refuses some fields after the creation, even with the value that they have.
    async fn changeable_body(&self) -> Map<String, Value> {
        let mut body = self.full_body();
        if self.address.path.starts_with("sys/") && self.address.path.ends_with("/tune") {
            lockout::gather(&mut body);
        }
        for (field, _) in self.kind.immutable {
            let Some(wanted) = body.get(*field).map(as_text) else { continue };
            let has_it = match self.client.read(self.address).await {
                Ok(live) => live.is_some_and(|live| as_text(&live[field]) == wanted),
                Err(_) => !self.is_new,
            };
            if has_it {
                body.remove(*field);
            }
        }
        body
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

    /// Returns Vault's reply.
    pub async fn write(&self) -> Result<Value> {
        match self.kind.write {
            Write::Post | Write::Once => {
                self.post(self.address, &self.changeable_body().await).await
            }
            Write::Mount => mount::ensure(self).await,
            Write::Namespace => self.write_namespace().await,
            Write::TransitKey => self.write_transit_key().await,
            Write::ById { id_field, .. } => self.write_by_id(id_field).await,
            Write::Audit if self.is_new && self.adopts_audit_device().await? => Ok(Value::Null),
            Write::Audit | Write::Recreate => {
                if !self.is_new {
                    self.delete().await?;
                }
                self.post(self.address, &self.body).await
            }
        }
    }

    /// The object's `data`. A token that may write but not read gets none, and no error.
    pub async fn read_back(&self) -> Option<Value> {
        let id = self.id.borrow().clone();
        read::read(self.client, self.address, self.kind, id.as_deref()).await.ok()?.found()
    }

    /// Whether it is gone. If not, Vault cannot delete it, and it lives on.
    pub async fn delete(&self) -> Result<bool> {
        match self.kind.write {
            Write::TransitKey => match self
                .try_post(
                    &self.address.join("config"),
                    &Map::from_iter([("deletion_allowed".into(), json!(true))]),
                )
                .await
            {
                // A key that is gone answers 400 here; the DELETE tells that from other refusals.
                Err(error) if !matches!(error.status(), Some(400 | 403 | 404)) => {
                    return Err(self.explain(&error));
                }
                _ => {}
            },
            Write::ById { .. } if self.id.borrow().is_none() => {
                self.id.replace(self.look_up_id().await?);
            }
            _ => {}
        }
        match self.send(reqwest::Method::DELETE, &self.object_address(), None).await {
            Ok(_) if self.kind.write == Write::Namespace => self.await_namespace_deletion().await,
            Ok(_) => Ok(true),
            Err(error) if error.status() == Some(405) => Ok(false),
            Err(error)
                if error.status() == Some(404)
                    || (self.kind.write == Write::TransitKey && error.is_absent()) =>
            {
                self.note("it was gone already");
                Ok(true)
            }
            Err(error) => Err(self.explain(&error)),
        }
    }

    /// Servers queue the deletion, and refuse to delete the parent meanwhile.
    async fn await_namespace_deletion(&self) -> Result<bool> {
        let (start, mut attempt) = (Instant::now(), 0);
        while self.read(self.address).await?.is_some() {
            if start.elapsed() > NAMESPACE_TIMEOUT {
                return Err(Error::new(
                    format!("the server is still deleting {}", self.address),
                    "run again once it has finished",
                ));
            }
            tokio::time::sleep(crate::base::http::backoff(attempt)).await;
            attempt += 1;
        }
        Ok(true)
    }

    async fn write_namespace(&self) -> Result<Value> {
        let refusal = match self.try_post(self.address, &self.body).await {
            Err(error) if matches!(error.status(), Some(400 | 409)) => error,
            other => return other.map_err(|error| self.explain(&error)),
        };
        // It exists, on a server that takes changes only as a patch.
        let live = self.read(self.address).await?.ok_or_else(|| self.explain(&refusal))?;
        let wanted = self
            .body
            .get("custom_metadata")
            .and_then(Value::as_object)
            .cloned()
            .unwrap_or_default();
        let dropped = live["custom_metadata"]
            .as_object()
            .into_iter()
            .flatten()
            .filter(|_| !self.is_new)
            .map(|(key, _)| (key.clone(), Value::Null));
        let patch: Map<String, Value> = dropped.chain(wanted).collect();
        if patch.is_empty() {
            return Ok(json!({"data": live}));
        }
        self.send(reqwest::Method::PATCH, self.address, Some(&json!({"custom_metadata": patch})))
            .await
            .map_err(|error| self.explain(&error))
    }

    async fn write_transit_key(&self) -> Result<Value> {
        let mut creation = self.body.clone();
        creation.retain(|field, _| !KEY_SETTINGS[3..].contains(&field.as_str()));
        let version = |field: &&str| as_text(self.body.get(*field)?).parse::<u64>().ok();
        let needed = KEY_SETTINGS[4..].iter().filter_map(version).max().unwrap_or(1);
        // Only a key that is made here gets the versions that its settings name. Rotating one
        // that exists could leave its ciphertext below the minimum.
        let rotates = (2..=MAX_ROTATIONS).contains(&needed)
            && matches!(self.client.read(self.address).await, Ok(None));
        let noted = self.notes.borrow().len();
        let reply = self.post(self.address, &creation).await?;
        if !self.is_new {
            // Vault's warning that the key exists is no news.
            self.notes.borrow_mut().truncate(noted);
        }
        for (field, _) in self.kind.immutable {
            if let (Some(wanted), Some(found)) = (self.body.get(*field), reply["data"].get(*field))
                && as_text(wanted) != as_text(found)
            {
                // That POST changed nothing, and the key is not ours to delete later.
                self.wrote.set(false);
                return Err(Error::new(
                    format!("the key {} exists with another `{field}`", self.address),
                    "make the manifest match the key, or choose another key name",
                ));
            }
        }
        for _ in (1..needed).take_while(|_| rotates) {
            self.post(&self.address.join("rotate"), &Map::new()).await?;
        }
        let mut settings = self.full_body();
        settings.retain(|field, _| KEY_SETTINGS.contains(&field.as_str()));
        if settings.is_empty() {
            Ok(reply)
        } else {
            self.post(&self.address.join("config"), &settings).await
        }
    }

    async fn write_by_id(&self, id_field: &str) -> Result<Value> {
        if self.id.borrow().is_some() && self.read(&self.object_address()).await?.is_none() {
            self.id.replace(None);
        }
        if self.id.borrow().is_none() {
            self.id.replace(self.look_up_id().await?);
        }
        let reply = self.post(&self.object_address(), &self.full_body()).await?;
        if let Some(id) = reply["data"][id_field].as_str() {
            self.id.replace(Some(id.to_owned()));
        }
        Ok(reply)
    }

    /// The id of the entity, group or alias that the body names, if it exists.
    async fn look_up_id(&self) -> Result<Option<String>> {
        let text = |field| {
            self.body
                .get(field)
                .and_then(Value::as_str)
                .filter(|_| self.kind.natural_key.contains(&field))
        };
        let id_of = |found: &Value| found["id"].as_str().map(str::to_owned);
        let Some(name) = text("name") else { return Ok(None) };
        let owner = if self.address.path.contains("group") { "group" } else { "entity" };
        let query = match text("mount_accessor") {
            Some(accessor) => json!({"alias_name": name, "alias_mount_accessor": accessor}),
            None if self.kind.natural_key.len() == 1 => json!({"name": name}),
            None => return Ok(None),
        };
        let found = match self
            .client
            .post(&self.address.with_path(format!("identity/lookup/{owner}")), &query, Repeat::Safe)
            .await
        {
            Ok(reply) => reply["data"].clone(),
            // Without the right to look, the write itself shows whether the object exists.
            Err(error) if matches!(error.status(), Some(400 | 403 | 404)) => return Ok(None),
            Err(error) => return Err(self.explain(&error)),
        };
        let Some(accessor) = text("mount_accessor") else { return Ok(id_of(&found)) };
        let mut aliases =
            found["aliases"].as_array().into_iter().flatten().chain([&found["alias"]]);
        Ok(aliases.find(|alias| alias["mount_accessor"] == accessor).and_then(id_of))
    }

    async fn adopts_audit_device(&self) -> Result<bool> {
        let Some(live) = read::read(self.client, self.address, self.kind, None).await?.found()
        else {
            return Ok(false);
        };
        let options = self.body.get("options").and_then(Value::as_object).into_iter().flatten();
        if self.body.get("type") == live.get("type")
            && options
                .clone()
                .all(|(name, value)| as_text(value) == as_text(&live["options"][name]))
        {
            self.note("it was there already, and is adopted");
            return Ok(true);
        }
        Err(Error::new(
            format!("{} exists with another type or other options", self.address),
            "declare it as it is, and change it in a second step",
        ))
    }
}
