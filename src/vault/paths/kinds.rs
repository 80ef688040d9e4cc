//! Finds the row of the table that says how a path is written, read and removed.

use serde::{Deserialize, Serialize};

use super::row::{Group, Import, Row};
pub use super::row::{Omitted, Read, Removal, Write};
use super::table::{
    auth, cloud, cloud_auth, directories, identity, keys, kv, pki, plugins, services, system,
};
use crate::model::address::Address;

static OUTSIDE_MOUNTS: &[&Group] = &[
    &system::POLICIES,
    &system::MOUNTS,
    &identity::IDENTITY,
    &system::SETTINGS,
    &system::OPERATIONS,
    &plugins::ENTERPRISE,
];

/// If a mount's type is not known, the groups are tried in this order.
static AUTH_METHODS: &[&Group] = &[
    &auth::TOKEN,
    &auth::APPROLE,
    &auth::JWT,
    &auth::KUBERNETES,
    &auth::CERT,
    &auth::USERPASS,
    &directories::LDAP_AUTH,
    &auth::GITHUB,
    &directories::KERBEROS,
    &directories::OKTA,
    &directories::RADIUS,
    &cloud_auth::AWS,
    &cloud_auth::AZURE,
    &cloud_auth::GCP,
    &cloud_auth::ALICLOUD,
    &cloud_auth::CLOUD_FOUNDRY,
    &cloud_auth::ORACLE,
    &plugins::ANY_AUTH,
];

/// If a mount's type is not known, the groups are tried in this order.
static SECRETS_ENGINES: &[&Group] = &[
    &kv::VERSION_2,
    &kv::VERSION_1,
    &keys::TRANSIT,
    &pki::PKI,
    &keys::SSH,
    &cloud::AWS,
    &services::DATABASE,
    &directories::LDAP_SECRETS,
    &directories::ACTIVE_DIRECTORY,
    &keys::TOTP,
    &cloud::AZURE,
    &cloud::GCP,
    &cloud::GCP_KMS,
    &cloud::ALICLOUD,
    &services::KUBERNETES,
    &services::CONSUL,
    &services::NOMAD,
    &services::RABBITMQ,
    &services::MONGODB_ATLAS,
    &services::TERRAFORM,
    &plugins::ANY_ENGINE,
];

/// The mount (secrets engine or auth method) that contains a path.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Engine {
    /// The mount's path, without a final slash. An auth method's path starts with `auth/`.
    pub path: String,
    /// Vault's name for the type, except that KV version 2 is `kv-v2`.
    pub r#type: String,
}

impl Engine {
    /// The groups of rows that apply to this mount.
    fn groups(&self) -> impl Iterator<Item = &'static Group> + Clone {
        let groups = if self.path.starts_with("auth/") { AUTH_METHODS } else { SECRETS_ENGINES };
        let applies =
            |group: &&Group| group.types.is_empty() || group.types.contains(&self.r#type.as_str());
        groups.iter().copied().filter(applies)
    }

    /// Whether the table has rows for the mount's type.
    pub fn is_known(&self) -> bool {
        self.groups().any(|group| !group.types.is_empty())
    }
}

/// What the server's own description makes of a path that the table does not know. The state stores it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Shape {
    Object,
    Setting,
    Action,
}

/// The rows whose objects `import` looks for in the mount `engine`, or outside all mounts for `None`,
/// each with one pattern. A pattern with a wildcard before its end cannot be listed, and is left out.
pub fn listable(engine: Option<&Engine>) -> Vec<(&'static Row, &'static str)> {
    let groups = engine.map_or(OUTSIDE_MOUNTS.to_vec(), |engine| engine.groups().collect());
    let rows = groups.into_iter().flat_map(|group| group.rows);
    rows.filter(|row| row.import != Import::Never)
        .filter(|row| !matches!(row.write, Write::Mount | Write::Audit | Write::Versioned))
        .flat_map(|row| row.patterns.iter().map(move |pattern| (row, *pattern)))
        .filter(|(_, pattern)| !pattern.trim_end_matches('*').contains('*'))
        .collect()
}

/// A path's row in the table, and whether the path's mount is known.
#[derive(Clone, Copy, Debug)]
pub struct Kind {
    row: &'static Row,
    /// The mount is neither declared nor known from the server. The row is then a guess, and the
    /// path may be a KV secret.
    guessed: bool,
}

impl std::ops::Deref for Kind {
    type Target = Row;

    fn deref(&self) -> &Row {
        self.row
    }
}

impl Kind {
    /// Finds the row for `address`. Without `engine`, the path's first segment is assumed to be the
    /// mount, and its type is guessed.
    pub fn of(address: &Address, engine: Option<&Engine>) -> Self {
        let path = address.path.as_str();
        let (row, guessed) = match (engine, path.strip_prefix("auth/")) {
            _ if is_built_in(path) => (first(OUTSIDE_MOUNTS.iter().copied(), path), false),
            (Some(engine), _) => {
                let below = path.get(engine.path.len() + 1..).unwrap_or_default();
                (first(engine.groups(), below), false)
            }
            (None, Some(path)) => (guess(AUTH_METHODS, path), false),
            (None, None) => (guess(SECRETS_ENGINES, path), true),
        };
        Self { row: row.unwrap_or(&plugins::UNKNOWN), guessed }
    }

    /// The kind of an unknown path once the server has described it.
    pub fn shaped(self, shape: Option<Shape>) -> Self {
        match shape.filter(|_| !self.is_known && !self.secret) {
            Some(Shape::Setting) => Self { row: &plugins::UNKNOWN_SETTING, ..self },
            Some(Shape::Action) => Self { row: &plugins::UNKNOWN_ACTION, ..self },
            Some(Shape::Object) | None => self,
        }
    }

    pub fn is_guessed(self) -> bool {
        self.guessed
    }

    pub fn is_secret(self) -> bool {
        self.secret || self.guessed
    }

    pub fn is_precious(self) -> bool {
        self.precious || (self.guessed && self.removal == Removal::Delete)
    }

    /// Whether an edit creates a new object in place of a precious one, instead of updating it.
    pub fn is_replaced_by_edits(self) -> bool {
        self.precious && matches!(self.write, Write::Audit | Write::Recreate | Write::Once)
    }
}

fn first(groups: impl Iterator<Item = &'static Group>, below: &str) -> Option<&'static Row> {
    groups.flat_map(|group| group.rows).find(|row| row.matches(below))
}

/// Guesses the row for `path`, which starts with the name of a mount of unknown type. A mount is often
/// named after its type. If the path destroys something in any type of mount, it is taken to do so here.
fn guess(groups: &[&'static Group], path: &str) -> Option<&'static Row> {
    let (mount, below) = path.split_once('/').unwrap_or((path, ""));
    let found = groups.iter().filter_map(|group| {
        let row = group.rows.iter().find(|row| row.patterns != ["**"] && row.matches(below))?;
        Some((group, row))
    });
    let best = found.min_by_key(|(group, row)| (!group.types.contains(&mount), !row.erases));
    best.map(|(_, row)| row)
}

/// Whether the name of an unknown path says that a request to it destroys something. The mount's name does
/// not count.
pub fn sounds_destructive(address: &Address, engine: Option<&Engine>) -> bool {
    let below = engine.and_then(|engine| address.path.strip_prefix(&engine.path));
    let below = below.or(address.path.split_once('/').map(|(_, below)| below)).unwrap_or_default();
    below.split(['/', '-', '_']).any(|word| plugins::DESTROYING_WORDS.contains(&word))
}

/// Whether the path belongs to no mount.
pub fn is_built_in(path: &str) -> bool {
    path.starts_with("sys/") || path.starts_with("identity/")
}

pub fn is_mount_address(address: &Address) -> bool {
    address.path.starts_with("sys/") && Kind::of(address, None).write == Write::Mount
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kind(path: &str, engine: Option<(&str, &str)>) -> Kind {
        let engine = engine.map(|(path, kind)| Engine { path: path.into(), r#type: kind.into() });
        Kind::of(&Address::root(path), engine.as_ref())
    }

    #[test]
    fn the_mounts_type_decides_not_its_name() {
        assert_eq!(kind("a/b/keys/k", Some(("a/b", "transit"))).what, "transit key");
        assert_eq!(kind("transit/keys/k", Some(("transit", "kv"))).what, "KV secret");
        assert_eq!(kind("kv/data/root/generate/x", Some(("kv", "kv-v2"))).what, "KV secret");
        assert_eq!(kind("sys/mounts/a/b/tune", None).what, "mount settings");
        assert_eq!(
            kind("auth/ci/role/r/secret-id", Some(("auth/ci", "approle"))).write,
            Write::Once
        );
    }

    #[test]
    fn a_path_in_an_unknown_mount_may_be_a_secret() {
        for path in ["secret/app", "database/roles/app", "x"] {
            assert!(kind(path, None).is_secret() && kind(path, None).is_precious(), "{path}");
        }
        assert_eq!(kind("pki/root/generate/internal", None).write, Write::Once);
        assert!(!kind("auth/approle/role/app", None).is_precious());
    }

    #[test]
    fn a_guess_goes_by_the_mounts_name_and_otherwise_assumes_the_worse() {
        assert_eq!(kind("database/config/root", None).what, "database connection");
        assert_eq!(kind("aws/config/root", None).what, "root credentials");
        assert!(kind("kms/keys/trim/k", None).erases);
    }

    #[test]
    fn each_default_in_the_table_is_json() {
        let groups = [OUTSIDE_MOUNTS, AUTH_METHODS, SECRETS_ENGINES].concat();
        for row in groups.iter().flat_map(|group| group.rows) {
            for (field, _) in row.defaults {
                assert!(row.default_of(field).is_some(), "{field} of {:?}", row.patterns);
            }
        }
    }
}
