//! Restores an earlier write by storing it as a new one. This works even if the latest write fails
//! verification.

use super::format::head::{Audit, Head};
use super::keys::StateKey;
use super::store::contract::{Snapshot, Store};
use super::verified::{State, missing};
use super::writer::{successor, write};
use crate::base::digest;
use crate::base::error::{Error, ErrorKind, Result};

pub(super) const RESTORE: &str = "restore";
/// The shortest prefix of a commit id that is accepted. A shorter one could be mistaken for a
/// serial.
const SHORTEST_ID: usize = 7;

/// A head from the history, with the store's version that contains it.
type StoredHead<'a> = (&'a str, Head);

pub struct Restored {
    /// The serial of the write that was brought back.
    pub serial: u64,
    /// How many signed writes the restore undoes.
    pub undone: u64,
    /// Whether the store's newest entry failed verification.
    pub is_tip_damaged: bool,
}

/// Stores the write `wanted` again. `wanted` is a serial, or a commit of the state's branch. The
/// default is the last intact write that `key` signed.
pub async fn restore(
    store: &dyn Store,
    project: &str,
    key: &StateKey,
    wanted: Option<&str>,
    audit: &Audit,
) -> Result<Restored> {
    let tip = store.load().await?;
    let history = store.history().await?;
    if let Some((_, newest)) = history.first()
        && Head::is_of_newer_format(newest)
    {
        // A newer format is not damage. Parsing fails with the error that asks for an upgrade.
        Head::parse(newest)?;
    }
    // Oldest first, so that a search finds the original of a write that was committed again.
    let heads: Vec<StoredHead<'_>> = history
        .iter()
        .rev()
        .filter_map(|(version, bytes)| Some((version.as_str(), Head::parse(bytes).ok()?)))
        .collect();
    let (last_version, last) = last_signed(store, project, key, &heads)?;
    let candidates: Vec<&StoredHead<'_>> = heads
        .iter()
        .filter(|(_, head)| is_signed_for(head, project, key) && head.lineage == last.lineage)
        .collect();
    // The local store's files can be damaged in place. The last intact write is then an older one.
    let mut intact = open_version(store, project, last_version).await;
    for (version, _) in candidates.iter().rev() {
        if intact.is_ok() {
            break;
        }
        intact = open_version(store, project, version).await.or(intact);
    }
    let intact = intact?;
    let earlier = match wanted {
        None => intact.clone(),
        Some(wanted) => {
            open_version(store, project, find_version(&candidates, wanted, &intact)?).await?
        }
    };
    let base = tip.version.clone();
    refuse_if_in_use(store, project, tip, &intact).await?;
    let is_tip_damaged =
        history.first().is_none_or(|(_, bytes)| digest::sha256(bytes) != intact.head_digest);
    let record = intact.contents.project()?;
    if record.has_moved() {
        return Err(Error::new("the state was moved to another store or name", "restore it there"));
    }
    let last_bytes =
        history.iter().find(|(version, _)| version == last_version).map(|(_, bytes)| &bytes[..]);
    let latest = State {
        head: last.clone(),
        head_digest: digest::sha256(last_bytes.unwrap_or_default()),
        ..intact
    };

    let mut contents = earlier.contents;
    for lock in contents.locks() {
        contents.break_lock(&lock.id)?;
    }
    // Keep the latest project record, so that a restore neither brings back used approvals nor
    // undoes stricter approval settings.
    contents.edit_project(|restored| *restored = record)?;

    let audit = Audit {
        result: Some(format!("serial {}", earlier.head.serial)),
        r#override: true,
        ..audit.named(RESTORE)
    };
    match write(store, Head { base, ..successor(&latest, key, &audit) }, contents, key).await? {
        (_, true) => Ok(Restored {
            serial: earlier.head.serial,
            undone: latest.head.serial - earlier.head.serial,
            is_tip_damaged,
        }),
        _ => Err(Error::new(
            "another run wrote the state meanwhile, so nothing was restored",
            "look at `countersign state log`, and run this again",
        )),
    }
}

fn is_signed_for(head: &Head, project: &str, key: &StateKey) -> bool {
    head.project == project && head.public_key == key.public_key()
}

/// The write with the highest serial that `key` signed. Fails if `state rekey` has replaced `key`.
fn last_signed<'a>(
    store: &dyn Store,
    project: &str,
    key: &StateKey,
    heads: &'a [StoredHead<'a>],
) -> Result<&'a StoredHead<'a>> {
    let signed = || heads.iter().filter(|(_, head)| is_signed_for(head, project, key));
    let newest = signed().map(|(_, head)| head.serial).max();
    let Some(found @ (_, last)) = signed().find(|(_, head)| Some(head.serial) == newest) else {
        return Err(if heads.is_empty() {
            missing(store, project)
        } else {
            Error::new(
                format!("no write of `{project}` is signed with COUNTERSIGN_STATE_KEY"),
                "use the project's current key",
            )
        });
    };
    if heads.iter().any(|(_, head)| head.serial == last.serial + 1 && head.is_handed_over_by(last))
    {
        return Err(Error::new(
            "wrong key: it was replaced by `state rekey`",
            "use the project's current key",
        ));
    }
    Ok(found)
}

/// The store's version for `wanted`, a serial or the start of a commit id. If there is none, the
/// error suggests restoring `intact`.
fn find_version<'a>(
    candidates: &[&StoredHead<'a>],
    wanted: &str,
    intact: &State,
) -> Result<&'a str> {
    let found = candidates.iter().find(|(version, head)| {
        head.serial.to_string() == wanted
            || (wanted.len() >= SHORTEST_ID && version.starts_with(wanted))
    });
    found.map(|(version, _)| *version).ok_or_else(|| {
        Error::new(
            format!(
                "`{wanted}` is no serial or commit of this state that the current key has signed"
            ),
            format!(
                "`countersign state restore` alone brings back the last one, serial {}",
                intact.head.serial
            ),
        )
    })
}

async fn open_version(store: &dyn Store, project: &str, version: &str) -> Result<State> {
    State::open(store.load_earlier(version).await?, project)?.ok_or_else(|| {
        Error::new(
            format!("{} does not keep that write's files", store.describe()),
            "the Git store keeps every write, and the local store the last 20",
        )
    })
}

/// Fails if a unit is locked and the store's `tip` passes verification. Locks are ignored in state
/// that fails verification, because their owners cannot save and nobody can unlock them.
async fn refuse_if_in_use(
    store: &dyn Store,
    project: &str,
    tip: Snapshot,
    intact: &State,
) -> Result<()> {
    let Ok(Some(current)) = State::open(tip, project) else { return Ok(()) };
    if current.head_digest != intact.head_digest {
        return Ok(());
    }
    match store.check_latest(&current.head).await {
        Ok(()) => intact.contents.refuse_if_locked(intact.contents.units()),
        Err(error) if error.kind == ErrorKind::Tampered => Ok(()),
        Err(error) => Err(error),
    }
}
