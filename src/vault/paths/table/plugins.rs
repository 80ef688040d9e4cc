//! The rows for mounts of any type, which follow the names that plugins commonly use, and for the paths
//! about which nothing is known.

use crate::vault::paths::row::{
    Group, Reach, Row, action, credentials, remote, revocation, unknown,
};

#[rustfmt::skip]
pub static ANY_AUTH: Group = Group { types: &[], rows: &[
    action("operation", &["login", "login/**"]).reach(Reach::MayCallOut),
    remote("operation", &["rotate-root", "**/rotate-root"]),
    revocation(&["**/destroy", "revoke", "revoke-accessor", "tidy", "tidy/**"]).reach(Reach::MayCallOut),
]};

#[rustfmt::skip]
pub static ANY_ENGINE: Group = Group { types: &[], rows: &[
    credentials(&["creds/*", "sts/*"]),
    remote("operation", &["reset/*", "rotate-root", "rotate-root/*", "rotate-role/*", "**/rotate-root", "**/rotate"]),
    action("operation", &["issue/*", "sign/*", "**/generate", "**/generate/*"]).reach(Reach::MayCallOut),
    unknown("key", &["keys/*", "key/*"]),
]};

/// Enterprise has paths under these that no server here could show.
#[rustfmt::skip]
pub static ENTERPRISE: Group = Group { types: &[], rows: &[
    unknown("resource", &["sys/sync/**", "sys/license/**", "sys/config/ui/**", "sys/events/**", "identity/scim/**"]).optional(),
]};

pub static UNKNOWN: Row = unknown("resource", &["**"]);

/// For an unknown path that the server describes as settings.
pub static UNKNOWN_SETTING: Row = UNKNOWN.undeletable();

/// For an unknown path that the server describes as neither an object nor settings.
pub static UNKNOWN_ACTION: Row =
    Row { is_known: false, ..action("operation", &["**"]).reach(Reach::MayCallOut) };

/// An unknown path is taken to destroy something if a word of it is one of these.
pub const DESTROYING_WORDS: [&str; 11] = [
    "delete", "destroy", "erase", "force", "prune", "purge", "restore", "revoke", "tidy", "trim",
    "wipe",
];
