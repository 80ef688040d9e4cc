//! The table of path kinds. By default a resource is written with a POST and removed with a DELETE,
//! and the table lists the paths where that would fail or destroy data.
//!
//! To support another path, add a row to `KINDS`. The first row that matches wins.

use serde::{Deserialize, Serialize};

use crate::model::address::Address;

/// The mount (secrets engine or auth method) that contains a path.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Engine {
    /// The mount's path, without a final slash. An auth method's path starts with `auth/`.
    pub path: String,
    /// Vault's name for the type, except that KV version 2 is `kv-v2`.
    pub r#type: String,
}

/// How an object is created and updated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Write {
    Post,
    /// Enable the mount, or tune it if it exists.
    Mount,
    /// An audit device cannot be edited, so it is disabled and then enabled again.
    Audit,
    Namespace,
    /// A second POST to a transit key changes nothing, so its settings go to `/config`.
    TransitKey,
    /// Vault chooses an id and returns it in `id_field`. Later requests go to `{path}/{under}{id}`.
    ById {
        under: &'static str,
        id_field: &'static str,
    },
    /// The object cannot be edited, so it is deleted and created again, which generates a new key.
    Recreate,
    /// Each request creates or does something new, so a request is not safe to repeat.
    Once,
}

/// What happens to an object when its manifest is removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Removal {
    Delete,
    /// The entry is dropped without a request. The text tells the user what stays in Vault.
    Forget(&'static str),
}

/// What the server does with a field that the next POST leaves out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Omitted {
    Resets,
    Stays,
    Unknown,
}

/// How the object is read back, and which of its fields count as drift.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Read {
    /// Every field counts.
    Whole,
    /// Only the fields in the manifest count, because something else manages the others.
    Declared,
    /// Like `Declared`, but the object is read from the parent path.
    FromParent,
    /// Like `Declared`, but the object is read only if the server's description of the path shows
    /// that a GET has no side effects.
    IfSafe,
    Never,
}

/// The mounts that a row applies to.
#[derive(Clone, Copy, Debug)]
enum Under {
    /// No mount: the paths under `sys/` and `identity/`.
    Root,
    /// Auth methods of these types, or of any type if the list is empty.
    Auth(&'static [&'static str]),
    /// Secrets engines of these types, or of any type if the list is empty.
    Secrets(&'static [&'static str]),
}

#[derive(Clone, Copy, Debug)]
pub struct PathKind {
    /// What plans and messages call the object.
    pub what: &'static str,
    under: Under,
    /// Paths relative to the mount. `*` matches one segment, and `**` one or more.
    patterns: &'static [&'static str],
    pub write: Write,
    pub removal: Removal,
    pub omitted: Omitted,
    /// Deleting or replacing the object loses data or keys.
    pub precious: bool,
    /// The request itself destroys data or keys.
    pub erases: bool,
    /// Every value in the body is a secret.
    pub secret: bool,
    /// The server lower-cases the object's name.
    pub folds_case: bool,
    pub read: Read,
    /// Fields of the read-back that change without anyone editing the object.
    pub volatile: &'static [&'static str],
    /// `import` and `refresh --unmanaged` look for objects of this kind.
    pub is_imported: bool,
    /// The path accepts fields that the server's description does not list.
    pub has_plugin_fields: bool,
    /// Two objects may conflict although their paths differ, so the old one has to be deleted
    /// before the new one can be created.
    pub is_exclusive: bool,
    /// Fields that cannot change, each with the server's default.
    pub immutable: &'static [(&'static str, &'static str)],
    /// Fields that the server keeps when they are left out, and may have rotated.
    pub credentials: &'static [&'static str],
    /// Fields that identify an object whose path does not.
    pub natural_key: &'static [&'static str],
}

/// A row for an ordinary object, which can be written, read and deleted.
const fn object(what: &'static str, under: Under, patterns: &'static [&'static str]) -> PathKind {
    PathKind {
        what,
        under,
        patterns,
        write: Write::Post,
        removal: Removal::Delete,
        omitted: Omitted::Stays,
        precious: false,
        erases: false,
        secret: false,
        folds_case: false,
        read: Read::Whole,
        volatile: &[],
        is_imported: true,
        has_plugin_fields: false,
        is_exclusive: false,
        immutable: &[],
        credentials: &[],
        natural_key: &[],
    }
}

/// A row for settings, which always exist and cannot be deleted.
const fn setting(what: &'static str, under: Under, patterns: &'static [&'static str]) -> PathKind {
    PathKind {
        removal: Removal::Forget("Vault cannot delete it, so it stays as it is"),
        ..object(what, under, patterns)
    }
}

/// A row for a request that does something new each time, and cannot be read back or deleted.
const fn action(what: &'static str, under: Under, patterns: &'static [&'static str]) -> PathKind {
    let removal = Removal::Forget("what it made stays valid");
    PathKind {
        write: Write::Once,
        removal,
        omitted: Omitted::Resets,
        read: Read::Never,
        is_imported: false,
        ..object(what, under, patterns)
    }
}

/// A catch-all row for paths about which nothing is known.
const fn unknown(what: &'static str, under: Under) -> PathKind {
    PathKind {
        omitted: Omitted::Unknown,
        read: Read::IfSafe,
        is_imported: false,
        ..object(what, under, &["**"])
    }
}

impl PathKind {
    const fn written(self, write: Write) -> Self {
        Self { write, ..self }
    }

    const fn precious(self) -> Self {
        Self { precious: true, ..self }
    }

    const fn erases(self) -> Self {
        Self { erases: true, ..self }
    }

    const fn resets(self) -> Self {
        Self { omitted: Omitted::Resets, ..self }
    }

    const fn folded(self) -> Self {
        Self { folds_case: true, ..self }
    }

    const fn secret(self) -> Self {
        Self { secret: true, ..self }
    }

    const fn read(self, read: Read) -> Self {
        Self { read, ..self }
    }

    const fn volatile(self, volatile: &'static [&'static str]) -> Self {
        Self { volatile, ..self }
    }

    const fn never_imported(self) -> Self {
        Self { is_imported: false, ..self }
    }

    const fn kept(self, why: &'static str) -> Self {
        Self { removal: Removal::Forget(why), ..self }
    }

    const fn immutable(self, immutable: &'static [(&'static str, &'static str)]) -> Self {
        Self { immutable, ..self }
    }

    const fn credentials(self, credentials: &'static [&'static str]) -> Self {
        Self { credentials, ..self }
    }

    const fn by_id(self, natural_key: &'static [&'static str]) -> Self {
        Self {
            natural_key,
            is_exclusive: true,
            write: Write::ById { under: "id/", id_field: "id" },
            ..self
        }
    }
}

use Under::{Auth, Root, Secrets};

const KV1: Under = Secrets(&["kv", "generic", "cubbyhole"]);
const KV2: Under = Secrets(&["kv-v2"]);
const TRANSIT: Under = Secrets(&["transit"]);
const PKI: Under = Secrets(&["pki"]);
const SSH: Under = Secrets(&["ssh"]);
const DATABASE: Under = Secrets(&["database"]);
const BUILT_IN: &str = "it is built into Vault";
const GROUP_TYPE: &[(&str, &str)] = &[("type", "internal")];
const ENTITY_LINKS: &[&str] = &[
    "aliases",
    "group_ids",
    "direct_group_ids",
    "inherited_group_ids",
    "merged_entity_ids",
    "mfa_secrets",
];
const GROUP_LINKS: &[&str] = &["alias", "parent_group_ids", "modify_index"];
const ALIAS_LINKS: &[&str] = &["metadata", "mount_path", "mount_type", "merged_from_canonical_ids"];

#[rustfmt::skip]
static KINDS: &[PathKind] = &[
    // The system backend.
    action("operation", Root, &["sys/namespaces/api-lock/**", "sys/remount", "sys/rotate", "sys/leases/**", "sys/plugins/reload/**"]),
    action("operation", Root, &["sys/tools/**", "sys/wrapping/**"]).secret(),
    object("namespace", Root, &["sys/namespaces/*"]).written(Write::Namespace).precious().resets().read(Read::Declared).never_imported(),
    setting("mount settings", Root, &["sys/mounts/**/tune", "sys/auth/**/tune"]).read(Read::Declared),
    object("built-in mount", Root, &["sys/auth/token", "sys/mounts/identity", "sys/mounts/sys", "sys/mounts/cubbyhole", "sys/mounts/agent-registry"]).written(Write::Mount).kept(BUILT_IN),
    object("secrets engine", Root, &["sys/mounts/**"]).written(Write::Mount).precious(),
    object("auth method", Root, &["sys/auth/**"]).written(Write::Mount).precious(),
    object("audit device", Root, &["sys/audit/**"]).written(Write::Audit).precious().resets(),
    object("ACL policy", Root, &["sys/policies/acl/default", "sys/policy/default"]).resets().kept(BUILT_IN).never_imported(),
    object("ACL policy", Root, &["sys/policies/acl/**"]).resets().folded(),
    object("ACL policy", Root, &["sys/policy/**"]).resets().folded().never_imported(),
    object("password policy", Root, &["sys/policies/password/*"]).resets(),
    setting("quota settings", Root, &["sys/quotas/config"]),
    object("CORS settings", Root, &["sys/config/cors"]).resets(),
    PathKind { is_exclusive: true, ..object("quota", Root, &["sys/quotas/rate-limit/*", "sys/quotas/*/*"]).resets() },
    object("managed key", Root, &["sys/managed-keys/*/*"]).precious(),

    // Identity.
    object("entity", Root, &["identity/entity/name/**"]).folded().volatile(ENTITY_LINKS),
    object("group", Root, &["identity/group/name/**"]).folded().immutable(GROUP_TYPE).volatile(GROUP_LINKS),
    object("entity", Root, &["identity/entity"]).by_id(&["name"]).volatile(ENTITY_LINKS).never_imported(),
    object("group", Root, &["identity/group"]).by_id(&["name"]).immutable(GROUP_TYPE).volatile(GROUP_LINKS).never_imported(),
    object("entity alias", Root, &["identity/entity-alias"]).by_id(&["name", "mount_accessor"]).volatile(ALIAS_LINKS),
    object("entity alias", Root, &["identity/alias"]).by_id(&["name", "mount_accessor"]).volatile(ALIAS_LINKS).never_imported(),
    object("group alias", Root, &["identity/group-alias"]).by_id(&["name", "mount_accessor"]).volatile(ALIAS_LINKS),
    object("MFA method", Root, &["identity/mfa/method/*"]).written(Write::ById { under: "", id_field: "method_id" }).never_imported(),
    action("operation", Root, &["identity/oidc/key/*/rotate", "identity/lookup/*", "identity/entity/merge", "identity/mfa/method/totp/*"]),
    object("OIDC signing key", Root, &["identity/oidc/key/*"]).precious(),
    setting("OIDC settings", Root, &["identity/oidc/config"]),
    object("OIDC object", Root, &["identity/oidc/role/*", "identity/oidc/scope/*", "identity/oidc/client/*", "identity/oidc/provider/*", "identity/oidc/assignment/*"]),
    object("identity object", Root, &["identity/*/id/*"]).read(Read::Declared),
    unknown("resource", Root),

    // Auth methods.
    action("token", Auth(&["token"]), &["create", "create/*", "create-orphan"]),
    object("token role", Auth(&["token"]), &["roles/*"]),
    action("secret id", Auth(&["approle"]), &["role/*/secret-id", "role/*/custom-secret-id"]),
    setting("role id", Auth(&["approle"]), &["role/*/role-id"]).read(Read::Declared),
    object("role", Auth(&["approle"]), &["role/*"]).folded().immutable(&[("local_secret_ids", "false")]),
    object("role", Auth(&["jwt", "oidc", "kubernetes"]), &["role/*"]).folded(),
    object("certificate role", Auth(&["cert"]), &["certs/*"]).folded(),
    object("user", Auth(&["userpass"]), &["users/*"]).folded().credentials(&["password", "password_hash"]),
    object("mapping", Auth(&["ldap"]), &["users/*", "groups/**"]).resets(),
    object("mapping", Auth(&["github"]), &["map/teams/*", "map/users/*"]).resets(),
    setting("auth settings", Auth(&["ldap"]), &["config"]).credentials(&["bindpass"]),
    setting("auth settings", Auth(&["jwt", "oidc", "kubernetes"]), &["config"]).resets(),
    setting("auth settings", Auth(&["cert", "github"]), &["config"]),
    action("operation", Auth(&[]), &["login", "login/**", "**/rotate-root", "**/destroy", "revoke", "revoke-accessor", "tidy", "tidy/**"]),
    unknown("resource", Auth(&[])),

    // Secrets engines. KV comes first, because a secret's path may match any other pattern.
    object("KV secret", KV2, &["data/**"]).secret().precious().resets().volatile(&["metadata"]).never_imported(),
    object("KV metadata", KV2, &["metadata/**"]).kept("deleting it would erase every version of the secret")
        .volatile(&["versions", "current_version", "oldest_version"]).never_imported(),
    action("KV deletion", KV2, &["delete/**", "destroy/**"]).erases().kept("what it deleted stays deleted"),
    setting("KV settings", KV2, &["config"]),
    unknown("resource", KV2).secret().precious(),
    object("KV secret", KV1, &["**"]).secret().precious().resets().never_imported(),

    object("transit key", TRANSIT, &["keys/*"]).written(Write::TransitKey).precious()
        .immutable(&[("type", "aes256-gcm96"), ("derived", "false"), ("convergent_encryption", "false"), ("key_size", "0")])
        .volatile(&["keys", "latest_version", "min_available_version", "backup_info", "restore_info"]),
    setting("key settings", TRANSIT, &["keys/*/config"]).read(Read::FromParent),
    setting("transit settings", TRANSIT, &["config/keys", "cache-config"]),
    action("key trim", TRANSIT, &["keys/*/trim"]).erases().kept("what it deleted stays deleted"),
    action("operation", TRANSIT, &["keys/*/*", "encrypt/*", "decrypt/*", "rewrap/*", "datakey/**", "hmac/**", "sign/**", "verify/**", "random", "random/**", "restore", "restore/*"]).secret(),

    action("CA", PKI, &["root/generate/*", "root/rotate/*", "intermediate/generate/*", "issuers/generate/**"]).precious().kept("the CA and its key stay"),
    action("PKI operation", PKI, &[
        "issue/*", "sign/*", "sign-verbatim", "sign-verbatim/*", "root/sign-intermediate", "root/sign-self-issued", "root/replace",
        "intermediate/set-signed", "intermediate/cross-sign", "issuer/*/**", "issuers/import/*", "keys/generate/*", "keys/import", "config/ca", "revoke", "tidy",
    ]),
    object("CA", PKI, &["issuer/*", "key/*"]).precious().resets().read(Read::Declared).never_imported(),
    object("role", PKI, &["roles/*"]).resets(),
    setting("PKI settings", PKI, &["config/urls", "config/crl", "config/cluster", "config/acme", "config/auto-tidy"]),
    setting("PKI settings", PKI, &["config/issuers", "config/keys"]).read(Read::Declared).never_imported(),

    object("SSH CA", SSH, &["config/ca"]).written(Write::Recreate).precious().resets().never_imported(),
    object("role", SSH, &["roles/*"]).resets(),
    object("SSH settings", SSH, &["config/zeroaddress"]).resets(),

    PathKind { has_plugin_fields: true, ..object("database connection", DATABASE, &["config/*"]).credentials(&["password", "private_key"]) },
    object("role", DATABASE, &["roles/*", "static-roles/*"]).volatile(&["ttl", "next_vault_rotation"]),
    object("connection", Secrets(&["ldap", "openldap", "ad"]), &["config"]).credentials(&["bindpass"]),
    object("TOTP key", Secrets(&["totp"]), &["keys/*"]).written(Write::Recreate).precious().resets().never_imported(),

    action("operation", Secrets(&[]), &["creds/*", "sts/*", "issue/*", "sign/*", "reset/*", "rotate-root", "rotate-root/*", "rotate-role/*", "**/rotate-root", "**/rotate", "**/generate", "**/generate/*"]),
    // Nothing is known about a plugin's keys, so assume that deleting one loses it.
    PathKind { patterns: &["keys/*", "key/*"], ..unknown("key", Secrets(&[])).precious() },
];

static OTHER: PathKind = unknown("resource", Secrets(&[]));

/// The part of Vault's API that a path is in.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Area {
    Root,
    Auth,
    Secrets,
}

impl Area {
    fn of(path: &str) -> Self {
        if is_built_in(path) {
            Self::Root
        } else if path.starts_with("auth/") {
            Self::Auth
        } else {
            Self::Secrets
        }
    }
}

impl PathKind {
    fn applies(&self, area: Area, engine: Option<&Engine>) -> bool {
        let of_type = |types: &[&str]| {
            types.is_empty()
                || engine.map_or(self.patterns != ["**"], |engine| {
                    types.contains(&engine.r#type.as_str())
                })
        };
        match self.under {
            Root => area == Area::Root,
            Auth(types) => area == Area::Auth && of_type(types),
            Secrets(types) => area == Area::Secrets && of_type(types),
        }
    }

    pub fn is_built_in(&self) -> bool {
        self.removal == Removal::Forget(BUILT_IN)
    }
}

/// The patterns of the objects that `import` can list in the mount `engine`, or outside all mounts
/// for `None`. A pattern with a wildcard before its end cannot be listed, and is left out.
pub fn importable(engine: Option<&Engine>) -> impl Iterator<Item = &'static str> {
    let area = match engine {
        None => Area::Root,
        Some(engine) if engine.path.starts_with("auth/") => Area::Auth,
        Some(_) => Area::Secrets,
    };
    let rows = KINDS.iter().filter(move |row| row.is_imported && row.applies(area, engine));
    let rows = rows.filter(|row| !matches!(row.write, Write::Mount | Write::Audit));
    rows.flat_map(|row| row.patterns.iter().copied())
        .filter(|pattern| !pattern.trim_end_matches('*').contains('*'))
}

/// A path's row in `KINDS`, and whether the path's mount is known.
#[derive(Clone, Copy, Debug)]
pub struct Kind {
    row: &'static PathKind,
    /// The mount is neither declared nor known from the server. The row is then a guess, and the
    /// path may be a KV secret.
    guessed: bool,
}

impl std::ops::Deref for Kind {
    type Target = PathKind;

    fn deref(&self) -> &PathKind {
        self.row
    }
}

impl Kind {
    /// Finds the row for `address`. Without `engine`, the path's first segment is assumed to be the
    /// mount, and the rows of all mount types are tried.
    pub fn of(address: &Address, engine: Option<&Engine>) -> Self {
        let path = address.path.as_str();
        let area = Area::of(path);
        let below = match (area, engine) {
            (Area::Root, _) => path,
            (_, Some(engine)) => path.get(engine.path.len() + 1..).unwrap_or_default(),
            (Area::Auth, None) => path.splitn(3, '/').nth(2).unwrap_or_default(),
            (Area::Secrets, None) => path.split_once('/').map_or("", |(_, below)| below),
        };

        let found = KINDS.iter().find(|row| {
            row.applies(area, engine)
                && row.patterns.iter().any(|pattern| matches(pattern.as_bytes(), below.as_bytes()))
        });
        Self { row: found.unwrap_or(&OTHER), guessed: engine.is_none() && area == Area::Secrets }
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

/// Whether the path belongs to no mount.
pub fn is_built_in(path: &str) -> bool {
    path.starts_with("sys/") || path.starts_with("identity/")
}

/// Whether `path` matches `pattern`. This runs for every row, and most rows differ from a path in
/// the first bytes, so it compares byte by byte.
fn matches(pattern: &[u8], path: &[u8]) -> bool {
    let same =
        pattern.iter().zip(path).take_while(|(own, other)| own == other && **own != b'*').count();
    let (pattern, path) = (&pattern[same..], &path[same..]);
    let mut segment_ends =
        (0..=path.len()).filter(|at| path.get(*at).is_none_or(|byte| *byte == b'/'));
    match pattern {
        [b'*', b'*', rest @ ..] => segment_ends.any(|end| matches(rest, &path[end..])),
        [b'*', rest @ ..] => segment_ends.next().is_some_and(|end| matches(rest, &path[end..])),
        _ => pattern.is_empty() && path.is_empty(),
    }
}

pub fn is_mount_address(address: &Address) -> bool {
    Kind::of(address, None).write == Write::Mount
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
}
