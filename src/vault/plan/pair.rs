//! Pairs each declared resource with the index entry that records its last apply, even if the
//! resource was renamed or moved since.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};

use crate::model::address::Address;
use crate::model::ids::NodeName;
use crate::vault::paths::hierarchy::object_of;
use crate::vault::paths::mask::Mask;
use crate::vault::stored::index::{Entry, VaultIndex};

pub struct Pairing {
    /// Maps each declared name to the key of its entry. An entry that is in no pair gets removed.
    pub pairs: BTreeMap<String, String>,
    /// The index's entries under their old keys, updated for the plan's renames and mount moves.
    pub stored: BTreeMap<String, Entry>,
    /// The old and the new address of each mount that moves.
    pub moves: Vec<(Address, Address)>,
}

/// Pairs mounts first, then all other resources. That way a resource inside a moved mount is
/// compared at its new path, and a template that names a renamed mount is compared by the new name.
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

    // Apply the mounts' renames to a copy. `stored` gets all renames below, and applying them twice
    // would undo a swap of names.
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

/// Pairs resources with entries by a series of rules, from the most certain to the least certain.
/// Each rule sees only what the earlier rules left unpaired.
fn pair(
    declared: &BTreeMap<&str, &Entry>,
    stored: &BTreeMap<&str, &Entry>,
    mask: Mask<'_>,
) -> BTreeMap<String, String> {
    let mut left =
        Unpaired { declared: declared.clone(), stored: stored.clone(), pairs: BTreeMap::new() };
    let request = |entry: &Entry| format!("{:?} {}", entry.method, entry.address);

    // The same name, method and address: the usual case.
    left.pair_by(|key, entry| Some((key.to_owned(), request(entry))), |_, _, _| true);
    // The same object under another name: a rename, however much else changed.
    left.pair_by(|key, entry| object_of(entry.item(key), entry.kind()), |_, _, _| true);
    // The same request, revision and data under another name: a rename of a resource such as a
    // token, where each request creates a new object.
    left.pair_by(
        |_, entry| Some((request(entry), entry.revision)),
        |new, old, _| mask.same_fields(&new.data, &old.data),
    );
    // The same name at another path: a move.
    left.pair_by(|key, entry| Some(entry.name(key).to_owned()), |_, _, _| true);
    // A new name and new data at a path that resources can share, if only one entry is left there.
    // This excludes objects that their fields identify, such as aliases: different fields mean a
    // different object.
    left.pair_by(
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
    /// Pairs each resource with the first entry that has the same `identity` and that `accept`
    /// allows. `accept` gets the resource, the entry, and the number of unpaired entries with that
    /// identity.
    fn pair_by<S: std::hash::Hash + Eq>(
        &mut self,
        identity: impl Fn(&str, &Entry) -> Option<S>,
        accept: impl Fn(&Entry, &Entry, usize) -> bool,
    ) {
        if self.stored.is_empty() || self.declared.is_empty() {
            return;
        }
        let mut by_identity: HashMap<S, Vec<(&str, &Entry)>> = HashMap::new();
        for (key, entry) in &self.stored {
            if let Some(identity) = identity(key, entry) {
                by_identity.entry(identity).or_default().push((key, entry));
            }
        }
        self.declared.retain(|name, new| {
            let Some(candidates) =
                identity(name, new).and_then(|identity| by_identity.get_mut(&identity))
            else {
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
