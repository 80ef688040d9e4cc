//! Finds which state entry each declared resource continues.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};

use crate::model::address::Address;
use crate::model::ids::NodeName;
use crate::vault::paths::hierarchy::object_of;
use crate::vault::paths::mask::Mask;
use crate::vault::stored::index::{Entry, VaultIndex};

pub struct Pairing {
    /// The key of the entry that each declared name continues. An entry that nothing continues is removed.
    pub pairs: BTreeMap<String, String>,
    /// The index's entries as they will be after the plan's renames and mount moves, under their old keys.
    pub stored: BTreeMap<String, Entry>,
    /// The old and the new address of each mount that moves.
    pub moves: Vec<(Address, Address)>,
}

/// Mounts are paired first, so that what lies in a mount that moves is compared at its new path,
/// and what names a renamed mount in a template is compared with the new name.
pub fn pair_all(
    declared: &BTreeMap<&str, Entry>,
    index: &VaultIndex,
    renamed_workspaces: &BTreeMap<NodeName, NodeName>,
    mask: Mask<'_>,
) -> Pairing {
    let pair_where = |stored: &BTreeMap<String, Entry>, wanted: fn(&Entry) -> bool| {
        let declared =
            declared.iter().filter(|(_, entry)| wanted(entry)).map(|(name, entry)| (*name, entry));
        let stored = stored
            .iter()
            .filter(|(_, entry)| wanted(entry))
            .map(|(key, entry)| (key.as_str(), entry));
        pair(&declared.collect(), &stored.collect(), mask)
    };
    let renames_in = |pairs: &BTreeMap<String, String>| -> BTreeMap<String, String> {
        let workspaces =
            renamed_workspaces.iter().map(|(old, new)| (old.to_string(), new.to_string()));
        let resources = pairs
            .iter()
            .filter(|(name, key)| name != key)
            .map(|(name, key)| (key.clone(), name.clone()));
        workspaces.chain(resources).collect()
    };

    let mut stored = index.resources.clone();
    let mut pairs = pair_where(&stored, Entry::is_mount);
    let moves: Vec<(Address, Address)> = pairs
        .iter()
        .filter_map(|(name, key)| Some((stored.get(key)?, declared.get(name.as_str())?)))
        .filter(|(old, new)| old.is_remounted_as(new))
        .map(|(old, new)| (old.address.clone(), new.address.clone()))
        .collect();
    for (from, to) in &moves {
        for entry in stored.values_mut() {
            entry.follow_mount(from, to);
        }
    }

    // Renames are followed in a copy here. Following them twice in `stored` would undo a swap of names.
    let mut comparable = Cow::Borrowed(&stored);
    let mount_renames = renames_in(&pairs);
    if !mount_renames.is_empty() {
        for entry in comparable.to_mut().values_mut() {
            entry.follow_renames(&mount_renames);
        }
    }
    pairs.extend(pair_where(&comparable, |entry| !entry.is_mount()));
    let renames = renames_in(&pairs);
    if !renames.is_empty() {
        for entry in stored.values_mut() {
            entry.follow_renames(&renames);
        }
    }
    Pairing { pairs, stored, moves }
}

/// Tries one way of recognising a resource after another, from the surest to the least sure.
fn pair(
    declared: &BTreeMap<&str, &Entry>,
    stored: &BTreeMap<&str, &Entry>,
    mask: Mask<'_>,
) -> BTreeMap<String, String> {
    let mut left =
        Unpaired { declared: declared.clone(), stored: stored.clone(), pairs: BTreeMap::new() };
    let request = |entry: &Entry| format!("{:?} {}", entry.method, entry.address);

    // The usual case.
    left.take(|key, entry| Some((key.to_owned(), request(entry))), |_, _, _| true);
    // The same object under another name is a rename, however much else changed.
    left.take(|key, entry| object_of(entry.item(key), entry.kind()), |_, _, _| true);
    // So is the same request, where each one makes a thing of its own.
    left.take(
        |_, entry| Some((request(entry), entry.revision)),
        |new, old, _| mask.same_fields(&new.data, &old.data),
    );
    // The same name at another path: a move.
    left.take(|key, entry| Some(entry.name(key).to_owned()), |_, _, _| true);
    // A new name and new data at a shared path, when nothing else could be meant. Two objects that
    // are told apart by their fields are not one.
    left.take(
        |key, entry| object_of(entry.item(key), entry.kind()).is_none().then(|| request(entry)),
        |_, _, candidates| candidates == 1,
    );
    left.pairs
}

struct Unpaired<'a> {
    declared: BTreeMap<&'a str, &'a Entry>,
    stored: BTreeMap<&'a str, &'a Entry>,
    pairs: BTreeMap<String, String>,
}

impl Unpaired<'_> {
    /// Pairs those that have the same `sign` and that `accept` takes, given how many entries have that sign.
    fn take<S: std::hash::Hash + Eq>(
        &mut self,
        sign: impl Fn(&str, &Entry) -> Option<S>,
        accept: impl Fn(&Entry, &Entry, usize) -> bool,
    ) {
        if self.stored.is_empty() || self.declared.is_empty() {
            return;
        }
        let mut by_sign: HashMap<S, Vec<(&str, &Entry)>> = HashMap::new();
        for (key, entry) in &self.stored {
            if let Some(sign) = sign(key, entry) {
                by_sign.entry(sign).or_default().push((key, entry));
            }
        }
        self.declared.retain(|name, new| {
            let Some(candidates) = sign(name, new).and_then(|sign| by_sign.get_mut(&sign)) else {
                return true;
            };
            let Some(found) =
                candidates.iter().position(|(_, old)| accept(new, old, candidates.len()))
            else {
                return true;
            };
            let (key, _) = candidates.remove(found);
            self.stored.remove(key);
            self.pairs.insert((*name).to_owned(), key.to_owned());
            false
        });
    }
}
