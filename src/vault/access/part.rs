//! Tells what part a resource plays in who has access: a policy, a principal, a way to log in.

use super::declared::{PolicyId, policy_id};
use super::{listed, login};
use crate::base::json::as_text;
use crate::model::settings::Method;
use crate::vault::paths::hierarchy::covered_by;
use crate::vault::stored::index::Entry;

/// The folders of an auth method whose objects carry policies.
const FOLDERS: [(&str, Sort); 7] = [
    ("role", Sort::Role),
    ("roles", Sort::Role),
    ("certs", Sort::Role),
    ("users", Sort::User),
    ("groups", Sort::Mapping),
    ("map/teams", Sort::Mapping),
    ("map/users", Sort::Mapping),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sort {
    Role,
    User,
    /// A group or a user of an outside directory, such as LDAP.
    Mapping,
    TokenRole,
    Token,
    /// The settings of an auth method. Their policies go to everyone who logs in there.
    Method,
    Entity,
    Group,
}

impl Sort {
    pub fn word(self) -> &'static str {
        match self {
            Self::Role => "role",
            Self::User => "user",
            Self::Mapping => "mapping",
            Self::TokenRole => "token role",
            Self::Token => "token",
            Self::Method => "auth method",
            Self::Entity => "entity",
            Self::Group => "group",
        }
    }
}

/// A principal is named by its path, after its namespace. A token is named as its resource is.
#[derive(Debug, PartialEq)]
pub enum Part {
    Policy(PolicyId),
    Principal {
        name: String,
        sort: Sort,
    },
    /// A path below a role or a user, such as `secret-id`, `password` or `policies`.
    Detail {
        of: String,
        path: String,
    },
    Alias,
}

impl Part {
    /// `name` is that of the entry's resource.
    pub fn of(name: &str, entry: &Entry) -> Option<Self> {
        let (namespace, path) = (&entry.address.namespace, entry.address.path.as_str());
        if entry.method != Method::Post {
            return None;
        }
        if let Some(id) = policy_id(entry) {
            return Some(Self::Policy(id));
        }
        if let Some(rest) = path.strip_prefix("identity/") {
            return Self::in_identity(name, rest, entry);
        }
        if listed::is_token(entry) {
            return Some(Self::Principal { name: name.to_owned(), sort: Sort::Token });
        }
        let (mount, rest) = split_at_mount(entry)?;
        let principal = |rest: &str| format!("{namespace}{mount}/{rest}");
        if rest == "config" || rest.starts_with("config/") {
            return Some(Self::Principal { name: principal(rest), sort: Sort::Method });
        }
        let in_folder = |(folder, sort): (&'static str, Sort)| {
            Some((folder, sort, rest.strip_prefix(folder)?.strip_prefix('/')?))
        };
        let Some((folder, sort, below)) = FOLDERS.into_iter().find_map(in_folder) else {
            // A plugin may keep its roles anywhere.
            let lists_policies = listed::items(entry).next().is_some();
            return lists_policies
                .then(|| Self::Principal { name: principal(rest), sort: Sort::Role });
        };
        let sort = if mount == "auth/token" { Sort::TokenRole } else { sort };
        let named = |own: &str| match sort {
            Sort::TokenRole => principal(&format!("{folder}/{own}")),
            _ => principal(&format!("{folder}/{}", own.to_lowercase())),
        };
        Some(match below.split_once('/').filter(|_| sort != Sort::Mapping) {
            Some((own, path)) => Self::Detail { of: named(own), path: path.to_owned() },
            None => Self::Principal { name: named(below), sort },
        })
    }

    fn in_identity(name: &str, rest: &str, entry: &Entry) -> Option<Self> {
        let (kind, below) = rest.split_once('/').unwrap_or((rest, ""));
        let sort = match kind {
            "entity" if below == "merge" => return Some(Self::Alias),
            "entity" => Sort::Entity,
            "group" => Sort::Group,
            _ => return (login::is_alias(entry) || kind.ends_with("alias")).then_some(Self::Alias),
        };
        let own = match (below.strip_prefix("name/"), entry.data.get("name")) {
            (Some(own), _) => own.to_lowercase(),
            (None, Some(own)) if below.is_empty() => as_text(own).to_lowercase(),
            (None, _) if below.is_empty() || below.starts_with("id/") => {
                return Some(Self::Principal { name: name.to_owned(), sort });
            }
            (None, _) => return None,
        };
        let namespace = &entry.address.namespace;
        Some(Self::Principal { name: format!("{namespace}identity/{kind}/name/{own}"), sort })
    }
}

/// The path of the auth method that `entry` is in, such as `auth/ci`, and the rest of its path.
pub fn split_at_mount(entry: &Entry) -> Option<(&str, &str)> {
    let path = entry.address.path.as_str();
    path.strip_prefix("auth/")?;
    let splits = || path.match_indices('/').skip(1).map(|(at, _)| (&path[..at], &path[at + 1..]));
    match &entry.engine {
        Some(engine) => splits().find(|(mount, _)| *mount == engine.path),
        // An auth method that is not declared ends where a known folder starts.
        None => splits()
            .find(|(_, rest)| {
                let starts = |folder: &str| format!("{rest}/").starts_with(&format!("{folder}/"));
                starts("config") || FOLDERS.iter().any(|(folder, _)| starts(folder))
            })
            .or(splits().next()),
    }
}

/// The old and the new path of the mount that writing `new` in place of `old` moves, if it moves one.
pub fn moved_mount(old: Option<&Entry>, new: &Entry) -> Option<[String; 2]> {
    if new.address.path == "sys/remount" {
        let path = |field| new.data.get(field).map(as_text).unwrap_or_default();
        return Some(
            ["from", "to"]
                .map(|field| format!("{}{}", new.address.namespace, path(field).trim_matches('/'))),
        );
    }
    let old = old.filter(|old| old.is_remounted_as(new))?;
    Some([covered_by(&old.address)?.to_string(), covered_by(&new.address)?.to_string()])
}

/// Whether the part `key` of the reply for `source` only links to the object that the path names: it is the
/// id of an entity or a group, the accessor of an auth method, a policy's name, or a role id.
pub fn is_link(source: &Entry, key: &str) -> bool {
    let path = source.address.path.as_str();
    match key {
        "id" => path.starts_with("identity/entity") || path.starts_with("identity/group"),
        "accessor" => path.starts_with("sys/auth/"),
        "name" => policy_id(source).is_some(),
        key => key == "role_id" && path.ends_with("/role-id"),
    }
}

/// For a write that picks an entity or a group by its id, in its path or in its data: the folder, such as
/// `identity/group`, and the id. Such a write may change another object than the one that it names.
pub fn written_by_id(entry: &Entry) -> Option<(&str, String)> {
    let path = entry.address.path.as_str();
    let in_folder = |folder: &'static str| Some((folder, path.strip_prefix(folder)?));
    let (folder, below) = ["identity/entity", "identity/group"].into_iter().find_map(in_folder)?;
    let id = below.strip_prefix("/id/").map(str::to_owned);
    Some((folder, id.or_else(|| entry.data.get("id").map(as_text))?))
}
