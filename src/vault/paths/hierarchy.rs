//! What lies in what: namespaces, mounts and parent paths, and which object a resource writes.

use std::collections::HashMap;

use serde_json::{Map, Value};

use super::kinds::{self, Engine, Kind, Write};
use super::mount;
use crate::base::error::Problem;
use crate::input::manifest::Manifests;
use crate::model::address::{Address, LIST_QUERY};
use crate::model::settings::Method;

/// What the layout needs of a declared resource or a state entry.
#[derive(Clone, Copy)]
pub struct Item<'a> {
    pub name: &'a str,
    pub address: &'a Address,
    pub method: Method,
    pub data: &'a Map<String, Value>,
}

#[derive(Default)]
pub struct Hierarchy<'a> {
    /// Namespaces and mounts, by the full path that they cover.
    containers: HashMap<String, (&'a str, Option<Engine>)>,
    /// The other writers of one object each, by full path.
    objects: HashMap<String, &'a str>,
}

impl<'a> Hierarchy<'a> {
    pub fn new(items: impl Iterator<Item = Item<'a>> + Clone) -> Self {
        let mut hierarchy = Self::default();
        let writers = items.filter(|item| item.method == Method::Post);
        for item in writers.clone() {
            if let Some(covered) = covered_by(item.address) {
                let is_mount = Kind::of(item.address, None).write == Write::Mount;
                let engine = is_mount.then(|| Engine {
                    path: covered.path.clone(),
                    r#type: mount::engine_type(item.data),
                });
                hierarchy.containers.insert(covered.to_string(), (item.name, engine));
            }
        }
        for item in writers {
            let kind = hierarchy.kind(item.address);
            // One secret's path may continue another's without lying in it.
            if !matches!(kind.write, Write::Once | Write::ById { .. }) && !kind.secret {
                hierarchy.objects.insert(item.address.to_string(), item.name);
            }
        }
        hierarchy
    }

    pub fn of(manifests: &'a Manifests) -> Self {
        Self::new(items(manifests))
    }

    /// The mount that `address` lies in, if it is declared or built in.
    pub fn engine(&self, address: &Address) -> Option<Engine> {
        if kinds::is_built_in(&address.path) {
            return None;
        }
        let full = address.to_string();
        let mut above =
            ancestors(&full).take_while(|prefix| prefix.len() > address.namespace.len());
        let declared = above.find_map(|prefix| self.containers.get(prefix)?.1.clone());
        let built_in = [("auth/token", "token"), ("cubbyhole", "cubbyhole")]
            .into_iter()
            .find(|(path, _)| ancestors(&address.path).any(|prefix| prefix == *path));
        built_in.map(|(path, kind)| Engine { path: path.into(), r#type: kind.into() }).or(declared)
    }

    pub fn kind(&self, address: &Address) -> Kind {
        Kind::of(address, self.engine(address).as_ref())
    }

    /// The namespaces and the mount around `address`, innermost first.
    pub fn containers_of(&self, address: &Address) -> Vec<&'a str> {
        ancestors(&address.to_string())
            .filter_map(|prefix| Some(self.containers.get(prefix)?.0))
            .collect()
    }

    /// What `item` lies in: its containers, the nearest parent path and, for a read, the path's writer.
    pub fn surroundings(&self, item: Item<'_>) -> Vec<&'a str> {
        let full = item.address.to_string();
        let full = full.trim_end_matches(LIST_QUERY);
        let own = (item.method == Method::Get).then_some(full);
        let parent = own
            .into_iter()
            .chain(ancestors(full))
            .find_map(|prefix| self.objects.get(prefix).copied());
        let mut around = self.containers_of(item.address);
        around.extend(parent);
        around.retain(|name| *name != item.name);
        around
    }
}

fn items(manifests: &Manifests) -> impl Iterator<Item = Item<'_>> + Clone {
    manifests.resources.values().map(|resource| Item {
        name: &resource.name,
        address: &resource.address,
        method: resource.method,
        data: &resource.data,
    })
}

/// `a/b`, then `a`, for `a/b/c`.
fn ancestors(path: &str) -> impl Iterator<Item = &str> {
    path.rmatch_indices('/').map(|(slash, _)| &path[..slash])
}

/// The path under which a namespace's or a mount's contents lie.
pub fn covered_by(address: &Address) -> Option<Address> {
    let (table, name) = address.path.strip_prefix("sys/")?.split_once('/')?;
    match Kind::of(address, None).write {
        Write::Mount if table == "auth" => Some(address.with_path(format!("auth/{name}"))),
        Write::Mount | Write::Namespace => Some(address.with_path(name)),
        _ => None,
    }
}

/// Equal for two resources that write one object. `None` for a read, and where each write makes a new one.
pub fn object_of(item: Item<'_>, kind: Kind) -> Option<String> {
    let Address { namespace, path } = item.address;
    match kind.write {
        _ if item.method == Method::Get => None,
        Write::Once => None,
        Write::ById { .. } => {
            let key: Vec<&str> = kind
                .natural_key
                .iter()
                .map(|field| item.data.get(*field)?.as_str())
                .collect::<Option<_>>()?;
            let (name, rest) = key.split_first()?;
            let path = path.replace("identity/alias", "identity/entity-alias");
            Some(format!("{namespace}{path}/name/{}{}", name.to_lowercase(), rest.concat()))
        }
        _ => {
            let path = path
                .strip_prefix("sys/policy/")
                .map_or_else(|| path.clone(), |name| format!("sys/policies/acl/{name}"));
            let folded_from = match kind.folds_case {
                true if kinds::is_built_in(&path) => 0,
                true => path.rfind('/').unwrap_or(0),
                false => path.len(),
            };
            Some(format!(
                "{namespace}{}{}",
                &path[..folded_from],
                path[folded_from..].to_lowercase()
            ))
        }
    }
}

/// `(resource, what it lies in)`: orderings that a forgotten dependency must not turn into a race.
pub fn implied_edges(manifests: &Manifests) -> Vec<(&str, &str)> {
    let hierarchy = Hierarchy::of(manifests);
    items(manifests)
        .flat_map(|item| {
            hierarchy.surroundings(item).into_iter().map(move |around| (item.name, around))
        })
        .collect()
}

pub fn check_writers(manifests: &Manifests) -> Vec<Problem> {
    let hierarchy = Hierarchy::of(manifests);
    let mut writers = HashMap::new();
    let mut problems = Vec::new();
    for (item, resource) in items(manifests).zip(manifests.resources.values()) {
        if let Some(object) = object_of(item, hierarchy.kind(item.address))
            && let Some(other) = writers.insert(object, resource)
        {
            let (first, second) =
                if other.place < resource.place { (other, resource) } else { (resource, other) };
            let message = format!(
                "`{}` and `{}` (at {}) write the same object, {}",
                second.name, first.name, first.place, first.address
            );
            problems.push(Problem::at(&second.place, message, "merge them into one resource; Vault ignores letter case in the names of policies, roles and users"));
        }
    }
    problems
}

/// Reading or tuning an auth method needs `sudo` at `sys/auth/`, but not by this way.
pub fn without_sudo(address: &Address) -> Address {
    covered_by(address).map_or_else(
        || address.clone(),
        |mount| address.with_path(format!("sys/mounts/{}", mount.path)),
    )
}
