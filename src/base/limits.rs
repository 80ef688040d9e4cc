//! How large input may be. Each is far above real use, and low enough that reaching it is quick.
//! `docs/guarantees.md` lists them.

pub const FILE_BYTES: u64 = 16 << 20;
pub const NESTING: usize = 64;
/// Keys, values, lists and mappings in one file, with aliases expanded.
pub const VALUES_IN_FILE: usize = 400_000;
/// The same in all manifests together, and the bytes of their text.
pub const VALUES: usize = 1_000_000;
pub const TEXT_BYTES: usize = 32 << 20;
pub const DOCUMENTS: usize = 50_000;
pub const PATH_BYTES: usize = 2048;
pub const VAULT_REPLY_BYTES: usize = 32 << 20;
pub const MODULE_BYTES: u64 = 128 << 20;
pub const MODULE_FILES: usize = 20_000;
