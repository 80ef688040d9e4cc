//! The steps of the Vault plan.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use crate::base::error::Error;
use crate::model::address::Address;
use crate::model::change::Change;
use crate::vault::compare::Changed;
use crate::vault::stored::index::Entry;

#[derive(Default)]
pub struct VaultPlan {
    /// One for each declared resource, changed or not.
    pub writes: BTreeMap<String, VaultWrite>,
    pub removals: Vec<VaultRemoval>,
}

#[derive(Default)]
pub struct VaultWrite {
    pub name: String,
    pub change: Option<Change>,
    /// The change that this becomes if only a template's value turns out different.
    pub follow_up: Option<Change>,
    /// Why nothing may be sent, as when an earlier request's outcome is unknown.
    pub unsettled: Option<Error>,
    /// The key of the entry that this continues.
    pub continues: Option<String>,
    /// The key of the entry that held this name, and is deleted once this exists.
    pub replaces: Option<String>,
    pub entry: Entry,
    pub moved_from: Option<Address>,
    pub cleared: Map<String, Value>,
    /// Sent even if the body is what it was.
    pub forced: bool,
    /// The change is to the entry alone.
    pub is_local: bool,
    pub repair: Option<Repair>,
    /// It takes a value from something that is being repaired.
    pub follows_repair: bool,
}

impl VaultWrite {
    /// Whether the plan has a request for it. A follow-up may come all the same.
    pub fn sends(&self) -> bool {
        self.change.is_some() && !self.is_local
    }
}

pub struct VaultRemoval {
    pub key: String,
    /// For a replacement's second half, a deletion that the plan does not list.
    pub change: Change,
    /// The resource that takes its place, and has to be written first.
    pub successor: Option<String>,
    pub is_listed: bool,
    pub ignore_failures: bool,
}

pub struct Repair {
    pub deleted: bool,
    pub changed: Vec<Changed>,
}
