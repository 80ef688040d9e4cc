//! Copies Vault resources from one project's state into another's, with the replies that Vault gave
//! when they were made.

use std::collections::{BTreeMap, HashMap};

use super::paths::hierarchy::{Hierarchy, Item, object_of};
use super::paths::mask::Mask;
use super::stored::index::{Entry, VaultIndex};
use super::working_state::WorkingState;
use crate::base::error::{Error, Result};
use crate::input::manifest::{Manifests, Resource};
use crate::model::ids::NodeName;

/// Finds the manifest for an entry of another project.
struct Finder<'a> {
    manifests: &'a Manifests,
    by_object: HashMap<String, &'a Resource>,
}

impl<'a> Finder<'a> {
    fn new(manifests: &'a Manifests) -> Self {
        let hierarchy = Hierarchy::of(manifests);
        let keyed = |resource: &'a Resource| {
            Some((object_of(Item::of(resource), hierarchy.kind(&resource.address))?, resource))
        };
        Self { manifests, by_object: manifests.resources.values().filter_map(keyed).collect() }
    }

    /// The manifest with the entry's name and path, or else the one that writes the same object.
    fn manifest_of(&self, key: &str, entry: &Entry) -> Option<&'a Resource> {
        let named = self.manifests.resources.get(key).filter(|resource| {
            (&resource.address, resource.method) == (&entry.address, entry.method)
        });
        named
            .or_else(|| self.by_object.get(&entry.object()?).copied())
            .filter(|_| entry.retired.is_none())
    }
}

/// The entries in `index` that `manifests` declare: each manifest's name, by its entry's.
pub fn declared_in(index: &VaultIndex, manifests: &Manifests) -> BTreeMap<NodeName, NodeName> {
    let finder = Finder::new(manifests);
    let names = |(key, entry): (&String, &Entry)| {
        Some((NodeName::new(key), finder.manifest_of(key, entry)?.name.clone()))
    };
    index.resources.iter().filter_map(names).collect()
}

/// Copies the entries `names`, from [`declared_in`]. `salts` are the lineages of `source` and of
/// `target`, with which each masks its secrets.
pub fn copy(
    source: &WorkingState,
    target: &mut WorkingState,
    names: &[&NodeName],
    manifests: &Manifests,
    salts: [&str; 2],
) -> Result<()> {
    if let Some(cluster) = source.index.bound_cluster() {
        target.bind(&cluster)?;
    }
    let (finder, [old_mask, new_mask]) = (Finder::new(manifests), salts.map(|salt| Mask { salt }));
    for name in names {
        let Some(entry) = source.index.resources.get(name.as_str()) else { continue };
        let Some(resource) = finder.manifest_of(name, entry) else { continue };
        if entry.intent.is_some() {
            return Err(Error::new(
                format!("the last request for `{name}` did not finish"),
                "put its manifest back and apply it there, or settle it with `countersign state settle`; then move it",
            ));
        }
        // A secret that the manifest has changed since stays masked, and so plans as an update.
        let data =
            new_mask.apply(&old_mask.reveal(entry.data.clone(), &resource.data), entry.kind());
        let entry = Entry { data, ..entry.clone() };
        let replies = source.replies(name).cloned().unwrap_or_default();
        if let Some(own) = target.index.resources.get(name.as_str()) {
            // Both may manage one object, but two tokens under one name are two tokens.
            let is_same = own.is_same_object(&entry)
                && (entry.object().is_some() || target.replies(name) == Some(&replies));
            if !is_same {
                return Err(Error::new(
                    format!("both projects have a resource `{name}`, and they are not the same"),
                    format!("drop one of the two with `countersign state forget {name}`"),
                ));
            }
        }
        *target.replies_mut(name) = replies;
        target.record(name, entry);
    }
    Ok(())
}
