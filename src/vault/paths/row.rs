//! One row of the table of paths, and the words that rows are written in.

use serde_json::Value;

use crate::model::lifetime::Issued;

pub use crate::vault_api::Guard;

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
    /// The path has one object for each `version`, which a read or a deletion names in its query.
    Versioned,
    /// Something else made the object, and a POST would reset the settings that it leaves out. They
    /// are therefore read, and sent along.
    Merge,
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

/// What `import` and `refresh --unmanaged` do about the objects of a kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Import {
    Drafted,
    /// No manifest can be made from what Vault returns, so a warning names the objects.
    Named,
    Never,
}

/// What a request can touch besides the object at its path. A rehearsal goes by this.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    Object,
    /// With some bodies, Vault calls another system.
    MayCallOut,
    /// The request is of no use without another system, such as a database.
    CallsOut,
    /// The request acts on the server as a whole, as sealing does.
    Server,
}

type Names = &'static [&'static str];
type Pairs = &'static [(&'static str, &'static str)];

#[derive(Clone, Copy, Debug)]
pub struct Row {
    /// What plans and messages call the object.
    pub what: &'static str,
    /// Paths relative to the mount. `*` matches one segment, and `**` one or more.
    pub patterns: Names,
    /// Whether someone has looked at the path. If not, the row assumes the worse.
    pub is_known: bool,
    pub write: Write,
    pub removal: Removal,
    pub omitted: Omitted,
    pub read: Read,
    pub import: Import,
    pub reach: Reach,
    /// Where a write names the version that it replaces, if the server can require that.
    pub guard: Option<Guard>,
    /// Deleting or replacing the object loses data, keys, or a secret that exists nowhere else.
    pub precious: bool,
    /// The request itself destroys data or keys.
    pub erases: bool,
    /// A revert does not undo the deletion of the object or, for an action, the request.
    pub irreversible: bool,
    /// What the request makes has a lease, which ends with the token that asked for it.
    pub is_leased: bool,
    /// The credential that each request issues.
    pub issues: Option<Issued>,
    /// Vault needs the object to revoke the leases of its mount.
    pub revokes_leases: bool,
    /// Every value in the body is a secret.
    pub secret: bool,
    /// The server lower-cases the object's name.
    pub folds_case: bool,
    /// The path accepts fields that the server's description does not list.
    pub has_plugin_fields: bool,
    /// Two objects may conflict although their paths differ, so the old one has to be deleted
    /// before the new one can be created.
    pub is_exclusive: bool,
    /// Only Vault Enterprise, or only OpenBao, has the path.
    pub is_optional: bool,
    /// Fields of the read-back that change without anyone editing the object.
    pub volatile: Names,
    /// Fields that cannot change, each with the server's default.
    pub immutable: Pairs,
    /// Fields that Vault refuses in an update, even with the value that they have.
    pub creation_only: Names,
    /// The JSON that resets a field, where that is not the field's empty value. With `null`, leaving the
    /// field out resets it.
    pub defaults: Pairs,
    /// Fields that no request resets.
    pub sticky: Names,
    /// The fields of one login, which the server keeps when they are left out, and may have rotated.
    pub credentials: Names,
    /// The secrets that a read leaves out, each with a field that shows that the object has it. An
    /// empty name means that every object has it.
    pub withheld: Pairs,
    /// Fields that are named like a secret, and only name something.
    pub names: Names,
    /// Fields that identify an object whose path does not.
    pub natural_key: Names,
}

/// The rows for the mounts of some types.
pub struct Group {
    /// Empty for rows that apply to every type, or outside all mounts.
    pub types: Names,
    pub rows: &'static [Row],
}

pub const BUILT_IN: &str = "it is built into Vault";

/// A row for an ordinary object, which can be written, read and deleted.
pub const fn object(what: &'static str, patterns: Names) -> Row {
    Row {
        what,
        patterns,
        is_known: true,
        write: Write::Post,
        removal: Removal::Delete,
        omitted: Omitted::Stays,
        read: Read::Whole,
        import: Import::Drafted,
        reach: Reach::Object,
        guard: None,
        precious: false,
        erases: false,
        irreversible: false,
        is_leased: false,
        issues: None,
        revokes_leases: false,
        secret: false,
        folds_case: false,
        has_plugin_fields: false,
        is_exclusive: false,
        is_optional: false,
        volatile: &[],
        immutable: &[],
        creation_only: &[],
        defaults: &[],
        sticky: &[],
        credentials: &[],
        withheld: &[],
        names: &[],
        natural_key: &[],
    }
}

/// A row for settings, which always exist and cannot be deleted.
pub const fn setting(what: &'static str, patterns: Names) -> Row {
    object(what, patterns).kept("Vault cannot delete it, so it stays as it is")
}

/// A row for the login of a secrets engine to the system that it issues credentials for.
pub const fn connection(what: &'static str, patterns: Names) -> Row {
    Row { revokes_leases: true, ..object(what, patterns).reach(Reach::MayCallOut) }
}

/// A row for a request that does something new each time, and cannot be read back or deleted.
pub const fn action(what: &'static str, patterns: Names) -> Row {
    let row = object(what, patterns).written(Write::Once).kept("what it made stays valid");
    row.resets().read(Read::Never).never_imported()
}

/// A row for an action that destroys data or keys.
pub const fn erasure(what: &'static str, patterns: Names) -> Row {
    Row { erases: true, ..action(what, patterns).kept("what it deleted stays deleted") }
}

/// A row for an action that ends tokens, leases or certificates.
pub const fn revocation(patterns: Names) -> Row {
    action("revocation", patterns).irreversible().kept("what it revoked stays revoked")
}

/// A row for an action that another system carries out.
pub const fn remote(what: &'static str, patterns: Names) -> Row {
    action(what, patterns).reach(Reach::CallsOut)
}

/// A row for an action that makes credentials in another system.
pub const fn credentials(patterns: Names) -> Row {
    remote("operation", patterns).leased().issues(Issued::Lease)
}

/// A row for paths about which nothing is known. Their object may be the only copy of something.
pub const fn unknown(what: &'static str, patterns: Names) -> Row {
    let row = connection(what, patterns).precious().read(Read::IfSafe).never_imported();
    Row { is_known: false, omitted: Omitted::Unknown, ..row }
}

/// Each of these changes one thing about a row. The fields of [`Row`] say what it means.
impl Row {
    pub const fn written(self, write: Write) -> Self {
        Self { write, ..self }
    }

    pub const fn read(self, read: Read) -> Self {
        Self { read, ..self }
    }

    pub const fn reach(self, reach: Reach) -> Self {
        Self { reach, ..self }
    }

    pub const fn guarded(self, guard: Guard) -> Self {
        Self { guard: Some(guard), ..self }
    }

    pub const fn kept(self, why: &'static str) -> Self {
        Self { removal: Removal::Forget(why), ..self }
    }

    pub const fn undeletable(self) -> Self {
        Self { removal: setting("", &[]).removal, ..self }
    }

    pub const fn resets(self) -> Self {
        Self { omitted: Omitted::Resets, ..self }
    }

    /// For a path that no test can write to, so that what it does with a removed field is not known.
    pub const fn untried(self) -> Self {
        Self { omitted: Omitted::Unknown, read: Read::Declared, ..self }
    }

    pub const fn never_imported(self) -> Self {
        Self { import: Import::Never, ..self }
    }

    pub const fn only_named(self) -> Self {
        Self { import: Import::Named, ..self }
    }

    pub const fn precious(self) -> Self {
        Self { precious: true, ..self }
    }

    pub const fn irreversible(self) -> Self {
        Self { irreversible: true, ..self }
    }

    pub const fn leased(self) -> Self {
        Self { is_leased: true, ..self }
    }

    pub const fn issues(self, issued: Issued) -> Self {
        Self { issues: Some(issued), ..self }
    }

    pub const fn secret(self) -> Self {
        Self { secret: true, ..self }
    }

    pub const fn folded(self) -> Self {
        Self { folds_case: true, ..self }
    }

    pub const fn with_plugin_fields(self) -> Self {
        Self { has_plugin_fields: true, ..self }
    }

    pub const fn exclusive(self) -> Self {
        Self { is_exclusive: true, ..self }
    }

    pub const fn optional(self) -> Self {
        Self { is_optional: true, ..self }
    }

    pub const fn volatile(self, volatile: Names) -> Self {
        Self { volatile, ..self }
    }

    pub const fn immutable(self, immutable: Pairs) -> Self {
        Self { immutable, ..self }
    }

    pub const fn creation_only(self, creation_only: Names) -> Self {
        Self { creation_only, ..self }
    }

    pub const fn defaults(self, defaults: Pairs) -> Self {
        Self { defaults, ..self }
    }

    pub const fn sticky(self, sticky: Names) -> Self {
        Self { sticky, ..self }
    }

    pub const fn credentials(self, credentials: Names) -> Self {
        Self { credentials, ..self }
    }

    /// For credentials that Vault can replace by ones which only it knows.
    pub const fn rotated(self, credentials: Names) -> Self {
        self.credentials(credentials).precious()
    }

    pub const fn withheld(self, withheld: Pairs) -> Self {
        Self { withheld, ..self }
    }

    pub const fn names(self, names: Names) -> Self {
        Self { names, ..self }
    }

    pub const fn by_id(self, natural_key: Names) -> Self {
        let row = self.written(Write::ById { under: "id/", id_field: "id" }).exclusive();
        Self { natural_key, ..row }
    }
}

impl Row {
    pub fn is_built_in(&self) -> bool {
        self.removal == Removal::Forget(BUILT_IN)
    }

    /// The entry of `defaults` for `field`.
    pub fn default_of(&self, field: &str) -> Option<Value> {
        serde_json::from_str(self.defaults.iter().find(|(name, _)| *name == field)?.1).ok()
    }

    /// Whether `path`, which is relative to its mount, matches one of the row's patterns.
    pub fn matches(&self, path: &str) -> bool {
        self.patterns.iter().any(|pattern| matches(pattern.as_bytes(), path.as_bytes()))
    }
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
