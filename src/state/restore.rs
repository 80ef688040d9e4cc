//! Brings back an earlier write as a new one. The latest write need not be sound for that.

use super::format::head::{Audit, Head};
use super::keys::StateKey;
use super::store::contract::Store;
use super::verified::{State, missing};
use super::writer::{successor, write};
use crate::base::digest;
use crate::base::error::{Error, ErrorKind, Result};

pub(super) const RESTORE: &str = "restore";
/// A shorter start of a commit id could be a serial.
const SHORTEST_ID: usize = 7;

pub struct Restored {
    pub serial: u64,
    /// How many real writes it undoes.
    pub undone: u64,
    /// The store's newest entry did not verify.
    pub is_tip_damaged: bool,
}

/// `wanted` is a serial, or a commit of the state's branch. By default it is the last write that `key` signed.
pub async fn restore(
    store: &dyn Store,
    project: &str,
    key: &StateKey,
    wanted: Option<&str>,
    audit: &Audit,
) -> Result<Restored> {
    let tip = store.load().await?;
    let history = store.history().await?;
    if let Some(Err(error)) = history
        .first()
        .filter(|(_, bytes)| Head::is_of_newer_format(bytes))
        .map(|(_, bytes)| Head::parse(bytes))
    {
        return Err(error);
    }
    // Oldest first, because a write that was committed again is real only the first time.
    let heads: Vec<(&str, Head)> = history
        .iter()
        .rev()
        .filter_map(|(version, bytes)| Some((version.as_str(), Head::parse(bytes).ok()?)))
        .collect();
    let ours = || {
        heads
            .iter()
            .filter(|(_, head)| head.project == project && head.public_key == key.public_key())
    };
    let newest = ours().map(|(_, head)| head.serial).max();
    let Some((last_version, last)) = ours().find(|(_, head)| Some(head.serial) == newest) else {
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
    let open = async |version: &str| {
        let gone = || {
            Error::new(
                format!("{} does not keep that write's files", store.describe()),
                "the Git store keeps every write, and the local store the last 20",
            )
        };
        State::open(store.load_earlier(version).await?, project)?.ok_or_else(gone)
    };
    let line = || ours().filter(|(_, head)| head.lineage == last.lineage);
    // The local store's files can be damaged in place, and then an older write is the last sound one.
    let mut sound = open(last_version).await;
    for (version, _) in line().rev() {
        if sound.is_ok() {
            break;
        }
        sound = open(version).await.or(sound);
    }
    let sound = sound?;
    let earlier = match wanted {
        None => sound.clone(),
        Some(wanted) => {
            let is_wanted = |(version, head): &&(&str, Head)| {
                head.serial.to_string() == wanted
                    || (wanted.len() >= SHORTEST_ID && version.starts_with(wanted))
            };
            let unknown = || {
                Error::new(
                    format!(
                        "`{wanted}` is no serial or commit of this state that the current key has signed"
                    ),
                    format!(
                        "`countersign state restore` alone brings back the last one, serial {}",
                        sound.head.serial
                    ),
                )
            };
            open(line().find(is_wanted).ok_or_else(unknown)?.0).await?
        }
    };
    // Once the state fails verification, the holder of a lock cannot save, and nobody can unlock it.
    let base = tip.version.clone();
    let current = State::open(tip, project)
        .ok()
        .flatten()
        .filter(|current| current.head_digest == sound.head_digest);
    if let Some(current) = current {
        match store.check_latest(&current.head).await {
            Ok(()) => sound.contents.refuse_if_locked(sound.contents.units())?,
            Err(error) if error.kind == ErrorKind::Tampered => {}
            Err(error) => return Err(error),
        }
    }
    let is_tip_damaged =
        history.first().is_none_or(|(_, bytes)| digest::sha256(bytes) != sound.head_digest);
    let record = sound.contents.project()?;
    if record.moved_to.is_some() {
        return Err(Error::new("the state was moved to another store", "restore it there"));
    }
    let last_bytes =
        history.iter().find(|(version, _)| version == last_version).map(|(_, bytes)| &bytes[..]);
    let latest = State {
        head: last.clone(),
        head_digest: digest::sha256(last_bytes.unwrap_or_default()),
        ..sound
    };

    let mut contents = earlier.contents;
    for lock in contents.locks() {
        contents.break_lock(&lock.id)?;
    }
    // Spent approvals must stay spent, and stricter settings in force.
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
