//! The sealed part of the Vault unit. Git cannot store ciphertext as a difference, so a large one
//! stays as it is, and only what has changed since is sealed anew.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::error::Result;
use crate::base::json::{is_default, lookup};
use crate::model::ids::UnitId;
use crate::state::{Bytes, Contents, Keys, Part, StateKey};

/// With fewer entries, one file is as cheap as two.
const LARGE: usize = 100;

#[derive(Default, Serialize, Deserialize)]
struct File<T> {
    resources: BTreeMap<String, T>,
}

pub struct SealedReplies {
    pub resources: BTreeMap<String, Replies>,
    whole: (BTreeMap<String, Replies>, Option<Bytes>),
    /// `None` for an entry that is gone.
    recent: (BTreeMap<String, Option<Replies>>, Option<Bytes>),
}

impl SealedReplies {
    pub fn open(contents: &Contents, keys: &Keys) -> Result<Self> {
        let whole = contents
            .open_json::<File<Replies>>(&UnitId::Vault, Part::Sealed, keys)?
            .unwrap_or_default()
            .resources;
        let recent = contents
            .open_json::<File<Option<Replies>>>(&UnitId::Vault, Part::Recent, keys)?
            .unwrap_or_default()
            .resources;
        let mut resources = whole.clone();
        for (name, replies) in &recent {
            match replies {
                Some(replies) => resources.insert(name.clone(), replies.clone()),
                None => resources.remove(name),
            };
        }
        let stored = |part| contents.get(&UnitId::Vault, part).cloned();
        Ok(Self {
            resources,
            whole: (whole, stored(Part::Sealed)),
            recent: (recent, stored(Part::Recent)),
        })
    }

    /// A file whose contents are unchanged keeps its bytes.
    pub fn files(&self, key: &StateKey) -> Result<[(Part, Option<Bytes>); 2]> {
        let (whole, stored) = &self.whole;
        let names = self.resources.keys().chain(whole.keys());
        let changed: BTreeMap<String, Option<&Replies>> = names
            .filter(|name| self.resources.get(*name) != whole.get(*name))
            .map(|name| (name.clone(), self.resources.get(name)))
            .collect();
        let is_as_stored = changed.iter().map(|(name, replies)| (name, *replies)).eq(self
            .recent
            .0
            .iter()
            .map(|(name, replies)| (name, replies.as_ref())));
        let (whole, recent) = if is_as_stored && stored.is_some() {
            (stored.clone(), self.recent.1.clone())
        // Starting over at this size writes the fewest bytes over many small applies.
        } else if whole.len() >= LARGE && changed.len().pow(2) <= 2 * whole.len() {
            (
                stored.clone(),
                Some(Part::Recent.seal_json(&UnitId::Vault, key, &File { resources: changed })?),
            )
        } else {
            (
                Some(Part::Sealed.seal_json(
                    &UnitId::Vault,
                    key,
                    &BTreeMap::from([("resources", &self.resources)]),
                )?),
                None,
            )
        };
        Ok([(Part::Sealed, whole), (Part::Recent, recent)])
    }
}

/// What Vault answered for one resource.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Replies {
    #[serde(skip_serializing_if = "is_default")]
    pub data: Value,
    #[serde(skip_serializing_if = "is_default")]
    pub auth: Value,
    /// A GET's `data`, taken right after the write.
    #[serde(skip_serializing_if = "is_default")]
    pub read_back: Option<Value>,
    /// The id that Vault chose, for kinds that are reached through one.
    #[serde(skip_serializing_if = "is_default")]
    pub id: Option<String>,
    /// SHA-256 of the body with its templates resolved.
    pub body: Option<String>,
    /// SHA-256 of each credential as last sent, with the user that it belongs to.
    #[serde(skip_serializing_if = "is_default")]
    pub credentials: BTreeMap<String, String>,
    /// What it made went with, or rests on, something that a repair has made anew.
    #[serde(skip_serializing_if = "is_default")]
    pub lost: bool,
    /// A repair may have changed a value in its body. If so it is lost, and not sent again.
    #[serde(skip_serializing_if = "is_default")]
    pub follows_repair: bool,
    /// The version of the server that gave `read_back`.
    #[serde(skip_serializing_if = "is_default")]
    pub server: String,
}

impl Replies {
    pub fn find(&self, key: &str) -> Option<&Value> {
        [&self.data, &self.auth]
            .into_iter()
            .chain(&self.read_back)
            .find_map(|part| lookup(part, key))
    }
}
