//! Lists the objects in Vault, using the table of path kinds. Never reads a KV value or key
//! material.

use std::collections::{BTreeMap, HashSet};

use futures_util::{StreamExt, stream};
use serde::Serialize;
use serde_json::{Map, Value};

use crate::base::error::{Error, Result};
use crate::input::manifest::Manifests;
use crate::model::address::Address;
use crate::model::settings::Method;
use crate::vault::paths::hierarchy::{self, Item, covered_by};
use crate::vault::paths::kinds::{self, Engine, Kind, Write};
use crate::vault::paths::values::is_empty;
use crate::vault::paths::{lockout, mount};
use crate::vault::working_state::WorkingState;
use crate::vault_api::{ApiError, Client};

/// Objects that Vault creates by itself.
const BUILT_IN: [&str; 5] = [
    "sys/policies/acl/root",
    "sys/policies/acl/default-ceiling",
    "identity/oidc/key/default",
    "identity/oidc/provider/default",
    "identity/oidc/assignment/allow_all",
];
const KV_TYPES: [&str; 3] = ["kv", "generic", "cubbyhole"];

pub struct Object {
    /// The address that a manifest for the object would have.
    pub address: Address,
    pub engine: Option<Engine>,
    pub live: Value,
}

#[derive(Default)]
pub struct Listing {
    pub objects: Vec<Object>,
    /// The paths that the token may not list or read, each with the server's error.
    pub unchecked: BTreeMap<String, String>,
    /// Mounts whose contents cannot be listed, because the table has no paths for their type.
    pub foreign: Vec<Engine>,
}

#[derive(Serialize)]
pub struct Unmanaged {
    pub path: String,
    pub what: &'static str,
}

impl Object {
    pub fn kind(&self) -> Kind {
        Kind::of(&self.address, self.engine.as_ref())
    }

    pub fn is_in(&self, folder: &str) -> bool {
        is_within(&self.address.path, folder)
    }

    /// Whether the object is inside `scope`, contains `scope`, or is a mount whose contents are
    /// inside `scope`.
    pub fn lies_in(&self, scope: &str) -> bool {
        is_within(&self.address.path, scope)
            || is_within(scope, &self.address.path)
            || covered_by(&self.address).is_some_and(|covered| is_within(&covered.path, scope))
    }

    /// Whether this is an entity that a login created, and that nobody has configured since.
    fn is_from_login(&self) -> bool {
        let is_bare =
            ["policies", "metadata", "disabled"].iter().all(|field| is_empty(&self.live[field]));
        self.address.path.starts_with("identity/entity/name/entity_") && is_bare
    }
}

fn is_within(path: &str, folder: &str) -> bool {
    folder.is_empty()
        || path.strip_prefix(folder).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

pub struct ObjectLister<'a> {
    pub client: &'a Client,
    /// The paths of the objects, folders or mounts to list. An empty path means everything.
    pub scope: Vec<String>,
    pub concurrency: usize,
}

impl ObjectLister<'_> {
    fn wants(&self, path: &str) -> bool {
        self.scope.iter().any(|scope| is_within(path, scope))
    }

    /// Whether `folder` is in the scope, or contains something that is.
    fn touches(&self, folder: &str) -> bool {
        self.wants(folder) || self.scope.iter().any(|scope| is_within(scope, folder))
    }

    pub async fn list(mut self) -> Result<Listing> {
        // A mount in the scope includes its contents, whether it is named as `sys/mounts/NAME` or
        // as `NAME`.
        let contents: Vec<String> = self
            .scope
            .iter()
            .filter_map(|path| Some(covered_by(&Address::root(path))?.path))
            .collect();
        self.scope.extend(contents);
        let mut listing = Listing::default();
        let mut engines = vec![None];
        for table in ["sys/mounts", "sys/auth", "sys/audit"] {
            let is_relevant = self.touches(table)
                || self.scope.iter().any(|scope| {
                    !kinds::is_built_in(&format!("{scope}/"))
                        && table == if is_within(scope, "auth") { "sys/auth" } else { "sys/mounts" }
                });
            let found = if is_relevant {
                listing.skip_if_refused(table, self.client.read(&Address::root(table)).await)?
            } else {
                None
            };
            for (name, live) in found.as_ref().and_then(Value::as_object).into_iter().flatten() {
                let mut object = Object {
                    address: Address::root(format!("{table}/{}", name.trim_end_matches('/'))),
                    engine: None,
                    live: live.clone(),
                };
                lockout::reshape(&mut object.live);
                let engine =
                    covered_by(&object.address).zip(live.as_object()).map(|(covered, live)| {
                        Engine { path: covered.path, r#type: mount::engine_type(live) }
                    });
                // Of the built-in mounts, only the token store has roles and is commonly tuned.
                let is_wanted = !object.kind().is_built_in() || live["type"] == "token";
                if is_wanted
                    && (self.wants(&object.address.path)
                        || engine.as_ref().is_some_and(|engine| self.wants(&engine.path)))
                {
                    listing.objects.push(object);
                }
                if is_wanted
                    && let Some(engine) = engine
                    && self.touches(&engine.path)
                {
                    engines.push(Some(engine));
                }
            }
        }

        let mut places = Vec::new();
        for engine in engines {
            let patterns: Vec<&str> = kinds::importable(engine.as_ref()).collect();
            listing.foreign.extend(engine.clone().filter(|engine| {
                patterns.is_empty() && !KV_TYPES.contains(&engine.r#type.as_str())
            }));
            for pattern in patterns {
                let found = self
                    .places(
                        engine.as_ref().map_or(pattern.to_owned(), |engine| {
                            format!("{}/{pattern}", engine.path)
                        }),
                        &mut listing,
                    )
                    .await?;
                places.extend(
                    found.into_iter().map(|(address, source)| (address, source, engine.clone())),
                );
            }
        }
        let read = |(address, source, engine): (Address, Address, Option<Engine>)| async move {
            (self.client.read(&source).await, source, address, engine)
        };
        let mut replies = stream::iter(places).map(read).buffered(self.concurrency);
        while let Some((reply, source, address, engine)) = replies.next().await {
            let live = listing.skip_if_refused(&source.path, reply)?;
            listing.objects.extend(live.map(|live| Object { address, engine, live }));
        }
        listing.drop_logins();
        Ok(listing)
    }

    /// Lists the objects that match `pattern`, as (address to write, address to read).
    async fn places(
        &self,
        pattern: String,
        listing: &mut Listing,
    ) -> Result<Vec<(Address, Address)>> {
        let address = Address::root(pattern.trim_end_matches('*').trim_end_matches('/'));
        let by_id = if let Write::ById { under, .. } = Kind::of(&address, None).write {
            Some(address.join(under.trim_end_matches('/')))
        } else {
            None
        };
        if by_id.is_none() && !pattern.ends_with('*') {
            let is_wanted = self.wants(&address.path);
            return Ok(if is_wanted { vec![(address.clone(), address)] } else { Vec::new() });
        }
        if !self.touches(&address.path) {
            return Ok(Vec::new());
        }
        let mut places = Vec::new();
        let mut folders = vec![by_id.clone().unwrap_or(address.clone())];
        while let Some(folder) = folders.pop() {
            for name in
                listing.skip_if_refused(&format!("{folder}/"), self.client.list(&folder).await)?
            {
                let source = folder.join(name.trim_end_matches('/'));
                if name.ends_with('/') {
                    folders.push(source);
                } else if self.wants(&source.path) && !BUILT_IN.contains(&source.path.as_str()) {
                    places.push((
                        if by_id.is_some() { address.clone() } else { source.clone() },
                        source,
                    ));
                }
            }
        }
        Ok(places)
    }
}

impl Listing {
    /// If the server refused `path`, records it as unchecked and returns an empty result. Any other
    /// error, such as an outage, stops the listing.
    fn skip_if_refused<T: Default>(&mut self, path: &str, reply: Result<T, ApiError>) -> Result<T> {
        match reply {
            Err(error) if error.is_about_path() => {
                self.unchecked.insert(path.to_owned(), error.summary());
                Ok(T::default())
            }
            reply => reply.map_err(Error::from),
        }
    }

    /// Removes the entities that logins created, and their aliases. An entity that is a member of
    /// an internal group stays.
    fn drop_logins(&mut self) {
        let internal = self.objects.iter().filter(|object| object.live["type"] == "internal");
        let members: HashSet<&Value> = internal
            .filter_map(|group| group.live["member_entity_ids"].as_array())
            .flatten()
            .collect();
        let ids = self
            .objects
            .iter()
            .filter(|object| object.is_from_login())
            .map(|object| &object.live["id"]);
        let logins: HashSet<Value> = ids.filter(|id| !members.contains(id)).cloned().collect();
        self.objects.retain(|object| {
            !logins.contains(&object.live["id"]) && !logins.contains(&object.live["canonical_id"])
        });
    }
}

/// Returns a test for whether a manifest declares an object. A `Write::ById` object is also
/// recognised by its id.
pub fn declared_in<'a>(
    manifests: &'a Manifests,
    working: &'a WorkingState,
) -> impl Fn(&Object) -> bool + 'a {
    let hierarchy = hierarchy::Hierarchy::of(manifests);
    let object_of = |address: &Address, data: &Map<String, Value>, kind| {
        // Compare paths under `auth/` in lower case, because each LDAP mount has its own setting
        // for whether names are case-sensitive.
        let object =
            hierarchy::object_of(Item { name: "", address, method: Method::Post, data }, kind)?;
        Some(if address.path.starts_with("auth/") { object.to_lowercase() } else { object })
    };
    let writers = manifests.resources.values().filter(|resource| resource.method == Method::Post);
    let objects: HashSet<String> = writers
        .filter_map(|resource| {
            object_of(&resource.address, &resource.data, hierarchy.kind(&resource.address))
        })
        .collect();
    let ids: HashSet<&str> = manifests
        .resources
        .keys()
        .filter_map(|name| working.replies(name)?.id.as_deref())
        .collect();
    move |object| {
        let by_path = || object_of(&object.address, object.live.as_object()?, object.kind());
        object.live["id"].as_str().is_some_and(|id| ids.contains(id))
            || by_path().is_some_and(|found| objects.contains(&found))
    }
}
