//! `head.json`: the signed list of the state's files, and the audit record of its last write.

use std::collections::BTreeMap;

use ed25519_dalek::{Signature, VerifyingKey};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::base::error::{Context, Error, Result};
use crate::model::ids::{CommitId, PlanId};
use crate::state::encoding::{Bytes, to_json};
use crate::state::errors::tampered;
use crate::state::format::journal::{LoggedChange, MergedPull};
use crate::state::keys::{Keys, PLAN_KEY, STATE_KEY, StateKey};

/// The format version of every new write. All earlier versions, from 1 on, can still be read.
pub const FORMAT_VERSION: u64 = 2;
/// How many bytes of changes with their values one write records. Every write's record is kept for good.
const ROOM_FOR_CHANGES: usize = 128 << 10;
/// The operations that copy the state to another store, and to another name.
pub const MIGRATE: &str = "migrate";
pub const RENAME: &str = "rename";
/// The result of a rename is this text, followed by the project's old name.
pub const RENAMED_FROM: &str = "from ";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Head {
    /// The format version that this write and its files were stored in. In `head.json` it is
    /// outside the `signed` object, but the signed message starts with it, so the signature still
    /// covers it.
    #[serde(skip)]
    pub format_version: u64,
    pub project: String,
    /// A random id that is chosen when the state is created, and never changes.
    pub lineage: String,
    /// The number of this write, counted from 1.
    pub serial: u64,
    pub time: Timestamp,
    pub public_key: String,
    pub plan_key_id: String,
    /// SHA-256 of the `head.json` before this one.
    pub previous: Option<String>,
    /// The store's version that this write was made on top of. Signing it stops anyone from storing
    /// an old write again.
    pub base: Option<String>,
    /// After a key change: the old key's signature over [`handover_message`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub handover: Option<String>,
    /// The SHA-256 of every other file in the state, by path.
    pub files: BTreeMap<String, String>,
    pub audit: Audit,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Audit {
    /// `init`, `lock`, `save`, `apply`, or the `state` command that wrote.
    pub operation: String,
    pub actor: String,
    pub run_url: Option<String>,
    pub commit: Option<CommitId>,
    pub pull_requests: Vec<u64>,
    pub plan_id: Option<PlanId>,
    pub approvers: Vec<String>,
    pub result: Option<String>,
    /// Whether the actor used the state key to bypass a review or to edit the state.
    pub r#override: bool,
    pub reason: Option<String>,
    /// What has happened to each resource or Workspace since the run's previous write.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<LoggedChange>,
    /// The pull requests that `changes` name.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub merges: Vec<MergedPull>,
}

impl Audit {
    /// A copy of this record for a command that does the same to each of `names`.
    pub fn about<'n>(&self, names: impl IntoIterator<Item = &'n str>) -> Self {
        let logged = |name| LoggedChange::by_command(&self.operation, name);
        Self { changes: names.into_iter().map(logged).collect(), ..self.clone() }
    }

    /// A copy of this record with `changes`, and with those of its `merges` that they name.
    pub fn listing(&self, mut changes: Vec<LoggedChange>) -> Self {
        let mut room = ROOM_FOR_CHANGES;
        for change in &mut changes {
            match room.checked_sub(json!(change).to_string().len()) {
                Some(left) => room = left,
                None => change.shorten(),
            }
        }
        let mut merges = self.merges.clone();
        merges.retain(|pull| {
            changes.iter().any(|change| change.pull_requests.contains(&pull.number))
        });
        Self { changes, merges, ..self.clone() }
    }

    /// A copy of this record with another `operation`.
    pub fn named(&self, operation: &str) -> Self {
        Self { operation: operation.to_owned(), ..self.clone() }
    }
}

impl Head {
    /// The contents of `head.json`, signed with `key`.
    pub fn sign(&self, key: &StateKey) -> Result<Bytes> {
        let signed = serde_json::to_value(self).context("cannot encode the state", "")?;
        let signature = key.sign(&signed_message(self.format_version, &signed));
        to_json(&json!({
            "format_version": self.format_version,
            "signed": signed,
            "signature": signature,
        }))
    }

    /// Whether the write before this one may be in another store, or under another name.
    pub fn is_move(&self) -> bool {
        [MIGRATE, RENAME].contains(&self.audit.operation.as_str())
    }

    /// The project's old name, if this write is a rename.
    pub fn renamed_from(&self) -> Option<&str> {
        self.audit
            .result
            .as_ref()
            .filter(|_| self.audit.operation == RENAME)?
            .strip_prefix(RENAMED_FROM)
    }

    pub fn is_of_newer_format(bytes: &[u8]) -> bool {
        serde_json::from_slice::<Value>(bytes)
            .is_ok_and(|file| file["format_version"].as_u64() > Some(FORMAT_VERSION))
    }

    /// Whether the key of `older`, the previous write, has signed the change to this write's key.
    pub fn is_handed_over_by(&self, older: &Self) -> bool {
        self.handover.as_ref().is_some_and(|signature| {
            verifies(&older.public_key, &handover_message(self), signature)
        })
    }

    /// Parses `head.json` and checks its signature against the public key in the file. The caller
    /// must check that this is the project's key, as [`Head::check_keys`] does.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let damaged = |error| tampered(&format!("head.json is damaged ({error})"));
        let file: Value = serde_json::from_slice(bytes).map_err(damaged)?;
        let format_version = match file["format_version"].as_u64() {
            Some(known @ 1..=FORMAT_VERSION) => known,
            Some(newer) if newer > FORMAT_VERSION => {
                return Err(Error::new(
                    format!(
                        "the state has format version {newer}, and this Countersign reads up to \
                         {FORMAT_VERSION}"
                    ),
                    "upgrade Countersign",
                ));
            }
            _ => return Err(tampered("head.json has no valid format version")),
        };
        let head = Self { format_version, ..Self::deserialize(&file["signed"]).map_err(damaged)? };
        let signature = file["signature"].as_str().unwrap_or_default();
        if !verifies(&head.public_key, &signed_message(format_version, &file["signed"]), signature)
        {
            return Err(tampered(&format!(
                "the signature of serial {} does not match",
                head.serial
            )));
        }
        Ok(head)
    }
}

fn signed_message(format_version: u64, signed: &Value) -> Vec<u8> {
    format!("countersign/v{format_version}/head\n{signed}").into_bytes()
}

/// What the old key signs in a key change: the digest of the previous write, and the new public
/// key.
pub fn handover_message(head: &Head) -> Vec<u8> {
    let previous = head.previous.as_deref().unwrap_or_default();
    format!("countersign/v1/handover\n{previous}\n{}", head.public_key).into_bytes()
}

fn verifies(public_key: &str, message: &[u8], signature: &str) -> bool {
    let check = || {
        let key = VerifyingKey::from_bytes(&hex::decode(public_key).ok()?.try_into().ok()?).ok()?;
        let signature = Signature::from_slice(&hex::decode(signature).ok()?).ok()?;
        key.verify_strict(message, &signature).ok()
    };
    check().is_some()
}

impl Head {
    /// Fails, and says which key is wrong, unless `keys` belong to this state.
    pub fn check_keys(&self, keys: &Keys) -> Result<()> {
        let [state_key, plan_key] =
            [STATE_KEY, PLAN_KEY].map(|name| format!("{name}{}", keys.suffix));
        let or_plain =
            if keys.suffix.is_empty() { "" } else { " (or the plain variable in its place)" };
        match (&keys.state, &keys.plan) {
            (Some(key), _) if key.id_as_plan_key() == self.plan_key_id => Err(Error::new(
                format!("wrong key: {state_key} contains this project's plan key"),
                format!("put it in {plan_key}; only the state key can write"),
            )),
            (Some(key), _) if key.public_key() != self.public_key => Err(Error::new(
                format!("wrong key: this state was not signed with {state_key}{or_plain}"),
                "use this project's own current key; `countersign state log` without a key shows \
                 whether it was changed by a rekey, and otherwise someone replaced the state",
            )),
            (None, Some(key)) if key.id() != self.plan_key_id => Err(Error::new(
                format!("wrong key: {plan_key}{or_plain} does not belong to this state"),
                "set it to what `countersign keygen --plan` prints with the project's state key",
            )),
            _ => Ok(()),
        }
    }
}
