//! Finds the credentials that are due for rotation, and puts their new requests into a plan.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::step::{Step, Task};
use crate::model::ids::NodeName;
use crate::vault::VaultIndex;

/// Whether the applied `rotate` of the resource `name` asks for a new credential.
pub fn is_due(index: &VaultIndex, name: &str, now: Timestamp) -> bool {
    let rotation = index
        .resources
        .get(name)
        .and_then(|entry| entry.rotate.filter(|_| entry.retired.is_none()));
    rotation
        .zip(index.lifetimes.get(name))
        .is_some_and(|(rotation, lifetime)| lifetime.is_due(rotation, now))
}

/// The credentials that are due, or whose readers may still have a replaced one.
pub fn with_work(index: &VaultIndex, now: Timestamp) -> BTreeSet<NodeName> {
    let open = index
        .lifetimes
        .iter()
        .filter(|(name, lifetime)| is_due(index, name, now) || lifetime.has_overlap_to_end(now));
    open.map(|(name, _)| NodeName::new(name)).collect()
}

pub fn add(steps: &mut [Step], index: &VaultIndex) {
    let now = Timestamp::now();
    for step in steps {
        if let Task::Write(write) = &mut step.task
            && let Some(lifetime) = index.lifetimes.get(write.name.as_str())
            && is_due(index, &write.name, now)
        {
            write.rotate(lifetime);
        }
    }
}
