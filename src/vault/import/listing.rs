//! Lists what lives in Vault, by the table of path kinds. It reads no KV value and no key.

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

/// Vault makes these by itself.
const BUILT_IN: [&str; 5] = [
    "sys/policies/acl/root",
    "sys/policies/acl/default-ceiling",
    "identity/oidc/key/default",
    "identity/oidc/provider/default",
    "identity/oidc/assignment/allow_all",
];
const HOLDS_ONLY_SECRETS: [&str; 3] = ["kv", "generic", "cubbyhole"];

pub struct Object {
    /// Where a manifest would write it.
    pub address: Address,
    pub engine: Option<Engine>,
    pub live: Value,
}

#[derive(Default)]
pub struct Listing {
    pub objects: Vec<Object>,
    /// What the token may not list or read, and the server's word on it.
    pub unchecked: BTreeMap<String, String>,
    /// Mounts of types whose contents are not known here.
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

    pub fn lies_in(&self, scope: &str) -> bool {
        is_within(&self.address.path, scope)
            || is_within(scope, &self.address.path)
            || covered_by(&self.address).is_some_and(|covered| is_within(&covered.path, scope))
    }

    /// Whether a login made it, and nobody has given it a meaning since.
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
    /// Objects, folders or mounts. An empty one is everything.
    pub scope: Vec<String>,
    pub concurrency: usize,
}

impl ObjectLister<'_> {
    fn wants(&self, path: &str) -> bool {
        self.scope.iter().any(|scope| is_within(path, scope))
    }

    fn touches(&self, folder: &str) -> bool {
        self.wants(folder) || self.scope.iter().any(|scope| is_within(scope, folder))
    }

    pub async fn list(mut self) -> Result<Listing> {
        // A mount comes with its contents, by whichever of its two paths it is named.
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
                listing.allow(table, self.client.read(&Address::root(table)).await)?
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
                engines.extend(
                    engine.filter(|engine| self.touches(&engine.path) && is_wanted).map(Some),
                );
            }
        }

        let mut places = Vec::new();
        for engine in engines {
            let patterns: Vec<&str> = kinds::importable(engine.as_ref()).collect();
            listing.foreign.extend(engine.clone().filter(|engine| {
                patterns.is_empty() && !HOLDS_ONLY_SECRETS.contains(&engine.r#type.as_str())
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
            let live = listing.allow(&source.path, reply)?;
            listing.objects.extend(live.map(|live| Object { address, engine, live }));
        }
        listing.drop_logins();
        Ok(listing)
    }

    /// Each object that `pattern` stands for: where it is written, and where it is read.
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
            return Ok(self
                .wants(&address.path)
                .then(|| (address.clone(), address))
                .into_iter()
                .collect());
        }
        let mut places = Vec::new();
        let mut folders: Vec<Address> = self
            .touches(&address.path)
            .then(|| by_id.clone().unwrap_or(address.clone()))
            .into_iter()
            .collect();
        while let Some(folder) = folders.pop() {
            for name in listing.allow(&format!("{folder}/"), self.client.list(&folder).await)? {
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
    /// A refusal is noted, and gives nothing. An outage stops the survey.
    fn allow<T: Default>(&mut self, path: &str, reply: Result<T, ApiError>) -> Result<T> {
        match reply {
            Err(error) if error.is_about_path() => {
                self.unchecked.insert(path.to_owned(), error.summary());
                Ok(T::default())
            }
            reply => reply.map_err(Error::from),
        }
    }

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

/// Whether a manifest declares the object. One that is reached through an id is found by that.
pub fn declared_in<'a>(
    manifests: &'a Manifests,
    working: &'a WorkingState,
) -> impl Fn(&Object) -> bool + 'a {
    let hierarchy = hierarchy::Hierarchy::of(manifests);
    let object_of = |address: &Address, data: &Map<String, Value>, kind| {
        // Whether LDAP folds the case of names is a setting of each mount.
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
