//! The objects that were found in Vault, and the paths that could not be listed.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde::Serialize;
use serde_json::{Map, Value};

use crate::base::error::{Error, Result};
use crate::base::json::as_text;
use crate::input::manifest::Manifests;
use crate::model::address::Address;
use crate::model::settings::Method;
use crate::vault::paths::hierarchy::{self, Item, covered_by};
use crate::vault::paths::kinds::{Engine, Kind};
use crate::vault::paths::values::is_empty;
use crate::vault::working_state::WorkingState;
use crate::vault_api::ApiError;

/// Few servers have anything under these, and some of them need `sudo`.
const RARELY_USED: [&str; 3] = ["identity/mfa", "sys/config/auditing", "sys/plugins"];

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
    /// The path and the kind of each object for which no manifest can be made.
    pub undrafted: Vec<(String, &'static str)>,
    /// The paths that the token may not list or read, and that most servers have nothing under.
    pub unseen: BTreeSet<String>,
}

#[derive(Serialize)]
pub struct Unmanaged {
    pub path: String,
    pub what: &'static str,
}

impl Object {
    /// An issuer is listed by its id. Its name, if it has one, is the same in every Vault.
    pub(super) fn named(address: Address, engine: Option<Engine>, live: Value) -> Self {
        let name = live["issuer_name"].as_str().filter(|name| !name.is_empty());
        let folder = address.path.rsplit_once('/').map(|(folder, _)| folder);
        let renamed =
            name.zip(folder).map(|(name, folder)| address.with_path(format!("{folder}/{name}")));
        Self { address: renamed.unwrap_or(address), engine, live }
    }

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

/// Whether a token that may not read `path` gets a warning, and no error. Few issuers have settings.
fn is_rarely_used(path: &str) -> bool {
    RARELY_USED.iter().any(|folder| is_within(path, folder)) || path.contains("/issuer/")
}

pub(super) fn is_within(path: &str, folder: &str) -> bool {
    folder.is_empty()
        || path.strip_prefix(folder).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

impl Listing {
    /// If the server refused `path`, records it as unchecked and returns an empty result. Any other
    /// error, such as an outage, stops the listing.
    pub(super) fn skip_if_refused<T: Default>(
        &mut self,
        path: &str,
        reply: Result<T, ApiError>,
    ) -> Result<T> {
        match reply {
            Err(error) if error.is_about_path() && is_rarely_used(path) => {
                self.unseen.insert(path.trim_end_matches('/').to_owned());
                Ok(T::default())
            }
            Err(error) if error.is_about_path() => {
                self.unchecked.insert(path.to_owned(), error.summary());
                Ok(T::default())
            }
            reply => reply.map_err(Error::from),
        }
    }

    /// Moves the MFA methods that have no name to `undrafted`. An apply finds a method by its name, and would
    /// make a second one.
    pub fn set_aside_unnamed_methods(&mut self) {
        let is_unnamed =
            |own: &mut Object| own.is_in("identity/mfa/method") && is_empty(&own.live["name"]);
        let described = |own: Object| {
            (
                format!("{}/{}", own.address, as_text(&own.live["id"])),
                "MFA method without a `method_name`",
            )
        };
        self.undrafted.extend(self.objects.extract_if(.., is_unnamed).map(described));
    }

    /// Removes the entities that logins created, and their aliases. An entity that is a member of
    /// an internal group stays.
    pub(super) fn drop_logins(&mut self) {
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
