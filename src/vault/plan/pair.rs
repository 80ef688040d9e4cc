//! Finds which state entry each declared resource continues.

use std::collections::{BTreeMap, HashMap};

use crate::vault::paths::hierarchy::object_of;
use crate::vault::paths::mask::Mask;
use crate::vault::stored::index::Entry;

/// `declared name -> state key`. An entry that nothing continues is removed.
pub fn pair(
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
