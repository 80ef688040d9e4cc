//! The key-value engines. Their rows match every path, because a secret may have any name.

use crate::vault::paths::row::{Group, Guard, Row, action, erasure, object, setting, unknown};

const SECRET: Row = object("KV secret", &["**"]).secret().precious().resets().never_imported();

#[rustfmt::skip]
pub static VERSION_1: Group = Group { types: &["kv", "generic", "cubbyhole"], rows: &[SECRET] };

#[rustfmt::skip]
pub static VERSION_2: Group = Group { types: &["kv-v2"], rows: &[
    Row { patterns: &["data/**"], ..SECRET.volatile(&["metadata"]).guarded(Guard::KV_SECRET) },
    object("KV metadata", &["metadata/**"]).kept("deleting it would erase every version of the secret").never_imported().guarded(Guard::KV_METADATA)
        .volatile(&["versions", "current_version", "oldest_version", "current_metadata_version"]).sticky(&["metadata_cas"]),
    erasure("KV deletion", &["delete/**", "destroy/**"]),
    action("operation", &["undelete/**"]),
    setting("KV settings", &["config"]),
    unknown("resource", &["**"]).secret(),
]};
