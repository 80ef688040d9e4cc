//! The steps of the Vault plan.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use crate::base::error::Error;
use crate::model::address::Address;
use crate::model::change::Change;
use crate::model::ids::{NodeName, UnitId};
use crate::unit::{Done, NodeStep};
use crate::vault::compare::Changed;
use crate::vault::stored::index::Entry;

#[derive(Default)]
pub struct VaultPlan {
    /// One for each declared resource, changed or not.
    pub writes: BTreeMap<NodeName, VaultWrite>,
    pub removals: Vec<VaultRemoval>,
}

#[derive(Default)]
pub struct VaultWrite {
    pub name: NodeName,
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
    pub sending: Sending,
    pub repair: Option<Repair>,
    /// It takes a value from something that is being repaired.
    pub follows_repair: bool,
}

/// When a step sends its request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Sending {
    /// The manifest's data is unchanged, so only a template's new value can cause a request. Any
    /// change that the plan lists, such as a rename, is to the state alone.
    #[default]
    AsFollowUp,
    /// The data was edited. It is sent unless the body comes out as the one that was sent last.
    IfBodyDiffers,
    /// It is new, moved, repaired, left unfinished, or has a raised revision.
    Always,
}

impl VaultWrite {
    /// Whether the plan has a request for this resource. A follow-up may come all the same.
    pub fn sends(&self) -> bool {
        self.change.is_some() && self.sending != Sending::AsFollowUp
    }
}

impl NodeStep for VaultWrite {
    fn name(&self) -> &NodeName {
        &self.name
    }

    fn unit(&self) -> UnitId {
        UnitId::Vault
    }

    fn change(&self) -> Option<&Change> {
        self.change.as_ref()
    }

    fn follow_up(&self) -> Option<&Change> {
        self.follow_up.as_ref()
    }

    fn failure(&self) -> Option<&Error> {
        self.unsettled.as_ref()
    }

    fn ignores_failures(&self) -> bool {
        self.entry.ignore_failures
    }

    fn ends_drift(&self, done: &Done) -> bool {
        // A change to the state alone, such as a rename, has an action too.
        let was_sent = done.action.is_some() && (self.sends() || self.change.is_none());
        was_sent && !done.drift_stays
    }
}

impl NodeStep for VaultRemoval {
    fn name(&self) -> &NodeName {
        &self.change.name
    }

    fn unit(&self) -> UnitId {
        UnitId::Vault
    }

    fn change(&self) -> Option<&Change> {
        Some(&self.change)
    }

    fn ignores_failures(&self) -> bool {
        self.ignore_failures
    }

    fn is_listed(&self) -> bool {
        self.is_listed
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
