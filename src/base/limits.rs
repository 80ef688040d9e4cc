//! Size limits on input, as listed in `docs/guarantees.md`. Each is far above real use, but low
//! enough that oversized input is refused quickly.

/// The size of one YAML file.
pub const FILE_BYTES: u64 = 16 << 20;
/// How deeply YAML may be nested.
pub const NESTING: usize = 64;
/// Keys, values, lists and mappings in one file, with aliases expanded.
pub const VALUES_IN_FILE: usize = 400_000;
/// Keys, values, lists and mappings in all manifests together, with aliases expanded.
pub const VALUES: usize = 1_000_000;
/// The text in all manifests together, with aliases expanded.
pub const TEXT_BYTES: usize = 32 << 20;
/// YAML documents in one project.
pub const DOCUMENTS: usize = 50_000;
/// How deeply components may use other components, and files may include other files.
pub const USES_NESTING: usize = 16;
/// The length of a Vault path.
pub const PATH_BYTES: usize = 2048;
pub const VAULT_REPLY_BYTES: usize = 32 << 20;
/// The size of all the files of one check.
pub const CHECK_BYTES: u64 = 16 << 20;
/// What a check may print on standard output, and on standard error.
pub const CHECK_OUTPUT_BYTES: u64 = 1 << 20;
/// The size of an OpenTofu module, unpacked.
pub const MODULE_BYTES: u64 = 128 << 20;
pub const MODULE_FILES: usize = 20_000;
/// How many times those limits all the modules that one Workspace downloads may be.
pub const DOWNLOADS_FACTOR: u8 = 8;
