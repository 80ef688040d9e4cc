//! Which objects in a Vault cluster belong to other projects, and which steps would harm one.

use std::collections::BTreeMap;
use std::fmt;

use super::step::{VaultRemoval, VaultWrite};
use crate::model::address::Address;
use crate::model::change::Action;
use crate::model::ids::NodeName;
use crate::model::settings::Method;
use crate::vault::paths::hierarchy::covered_by;
use crate::vault::stored::index::{Entry, VaultIndex};
use crate::vault_api::Cluster;

#[derive(Default)]
pub struct Owners<'a> {
    /// This project's own namespace, which its addresses are relative to.
    namespace: String,
    /// The name of the project that has each object, by [`Entry::object`] from the root namespace.
    objects: BTreeMap<String, &'a str>,
    /// The same for the paths that have issued something, such as a CA or a secret id.
    issued: BTreeMap<String, &'a str>,
}

/// A step that would overwrite, move or delete an object of the project `owner`.
pub struct Conflict<'a> {
    pub name: NodeName,
    pub owner: &'a str,
    pub harm: Harm,
}

/// What a step would do to another project's object, with that object's path.
pub enum Harm {
    Overwrites(String),
    Moves(String),
    Deletes(String),
}

/// Worded to follow the step's name.
impl fmt::Display for Harm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Overwrites(path) => write!(f, "would overwrite {path}"),
            Self::Moves(path) => write!(f, "would move {path}"),
            Self::Deletes(path) => write!(f, "would be deleted with {path}"),
        }
    }
}

impl<'a> Owners<'a> {
    /// The objects of the `others` that were applied to `cluster`. If this project's cluster is not
    /// known, each of them may be in it.
    pub fn of(cluster: Option<&Cluster>, others: &'a [(String, VaultIndex)]) -> Self {
        let (mut objects, mut issued) = (BTreeMap::new(), BTreeMap::new());
        for (project, index) in others {
            let Some(theirs) = index
                .bound_cluster()
                .filter(|theirs| cluster.is_none_or(|own| own.id == theirs.id))
            else {
                continue;
            };
            for entry in index.resources.values().filter(|entry| entry.method != Method::Get) {
                let (paths, path) = match entry.object() {
                    Some(object) => (&mut objects, object),
                    None => (&mut issued, entry.address.to_string()),
                };
                paths.insert(format!("{}{path}", theirs.namespace), project.as_str());
            }
        }
        let namespace = cluster.map(|own| own.namespace.clone()).unwrap_or_default();
        Self { namespace, objects, issued }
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
        [&self.objects, &self.issued].into_iter().find_map(|paths| {
            let (path, owner) = paths.range(prefix.clone()..).next()?;
            path.starts_with(&prefix).then_some((path.as_str(), *owner))
        })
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
                add(&write.name, owner, Harm::Overwrites(write.entry.address.to_string()));
            } else if let Some((object, owner)) =
                write.moved_from.as_ref().and_then(|old| self.inside(old))
            {
                add(&write.name, owner, Harm::Moves(object.into()));
            }
        }
        for removal in removals.iter().filter(|removal| removal.change.action == Action::Delete) {
            let entry = index.resources.get(&removal.key);
            if let Some((object, owner)) = entry.and_then(|entry| self.inside(&entry.address)) {
                add(&removal.change.name, owner, Harm::Deletes(object.into()));
            }
        }
        conflicts
    }
}
