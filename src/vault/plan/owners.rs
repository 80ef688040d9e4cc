//! Which objects in a Vault cluster belong to other projects, and which steps would harm one.

use std::collections::BTreeMap;

use super::step::{VaultRemoval, VaultWrite};
use crate::model::address::Address;
use crate::model::change::Action;
use crate::model::ids::NodeName;
use crate::vault::paths::hierarchy::covered_by;
use crate::vault::stored::index::{Entry, VaultIndex};
use crate::vault_api::Cluster;

#[derive(Default)]
pub struct Owners<'a> {
    /// This project's own namespace, which its addresses are relative to.
    namespace: String,
    /// The name of the project that has each object, by [`Entry::object`] from the root namespace.
    objects: BTreeMap<String, &'a str>,
}

/// A step that would overwrite, move or delete an object of the project `owner`.
pub struct Conflict<'a> {
    pub name: NodeName,
    pub owner: &'a str,
    /// What the step would do, worded to follow its name and to precede the owner's.
    pub harm: String,
}

impl<'a> Owners<'a> {
    /// The objects of the `others` that were applied to `cluster`. If this project's cluster is not
    /// known, each of them may be in it.
    pub fn of(cluster: Option<&Cluster>, others: &'a [(String, VaultIndex)]) -> Self {
        let mut objects = BTreeMap::new();
        for (project, index) in others {
            let Some(theirs) = index
                .bound_cluster()
                .filter(|theirs| cluster.is_none_or(|own| own.id == theirs.id))
            else {
                continue;
            };
            let owned = index.resources.values().filter_map(Entry::object);
            objects.extend(
                owned.map(|object| (format!("{}{object}", theirs.namespace), project.as_str())),
            );
        }
        Self { namespace: cluster.map(|own| own.namespace.clone()).unwrap_or_default(), objects }
    }

    /// The other project that manages the entry's object.
    pub fn of_entry(&self, entry: &Entry) -> Option<&'a str> {
        if self.objects.is_empty() {
            return None;
        }
        self.objects.get(&format!("{}{}", self.namespace, entry.object()?)).copied()
    }

    /// One object of another project in the mount or namespace at `address`, with its owner.
    fn inside(&self, address: &Address) -> Option<(&str, &'a str)> {
        let prefix = format!("{}{}/", self.namespace, covered_by(address)?);
        let (object, owner) = self.objects.range(prefix.clone()..).next()?;
        object.starts_with(&prefix).then_some((object, owner))
    }

    /// `index` is this project's own.
    pub fn conflicts(
        &self,
        writes: &[&VaultWrite],
        removals: &[&VaultRemoval],
        index: &VaultIndex,
    ) -> Vec<Conflict<'a>> {
        let mut conflicts = Vec::new();
        let mut add = |name: &NodeName, owner, harm| {
            conflicts.push(Conflict { name: name.clone(), owner, harm });
        };
        for write in writes.iter().filter(|write| write.sends()) {
            if let Some(owner) = self.of_entry(&write.entry) {
                add(&write.name, owner, format!("would overwrite {}", write.entry.address));
            } else if let Some((object, owner)) =
                write.moved_from.as_ref().and_then(|old| self.inside(old))
            {
                add(&write.name, owner, format!("would move {object}"));
            }
        }
        for removal in removals.iter().filter(|removal| removal.change.action == Action::Delete) {
            let entry = index.resources.get(&removal.key);
            if let Some((object, owner)) = entry.and_then(|entry| self.inside(&entry.address)) {
                add(&removal.change.name, owner, format!("would be deleted with {object}"));
            }
        }
        conflicts
    }
}
