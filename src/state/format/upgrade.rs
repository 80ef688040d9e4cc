//! Converts the files of an older state format to the current one.
//!
//! The conversion happens in memory each time the state is opened, after its signature has been
//! checked, so no other module sees an old format. The next write stores the result. A command that
//! writes nothing leaves the stored state as it is.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::record::{PROJECT_FILE, ProjectRecord, UnitStatus};
use crate::base::digest;
use crate::base::error::Result;
use crate::state::encoding::{Bytes, from_json, to_json};

/// Converts `files`, stored in `format_version`, one version at a time.
pub fn to_current(format_version: u64, files: &mut BTreeMap<String, Bytes>) -> Result<()> {
    if format_version < 2 {
        from_1_to_2(files)?;
    }
    Ok(())
}

/// Formats 1 and 2 differ only in unencrypted files, so the conversion needs no key. Both compute
/// fingerprints and plan ids in the same way, so every grant and held change stays valid.
///
/// Each converted file is serialised from its current type. Otherwise the next edit would reorder
/// its fields, and an apply that changes nothing would write the state.
fn from_1_to_2(files: &mut BTreeMap<String, Bytes>) -> Result<()> {
    for (path, bytes) in files {
        if path == PROJECT_FILE {
            let mut record: Value = from_json(path, bytes)?;
            for list in ["grants", "held"] {
                let items =
                    record.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
                for item in items.filter_map(Value::as_object_mut) {
                    replace_repair_flag(item);
                }
            }
            *bytes = to_json(&from_json::<ProjectRecord>(path, &to_json(&record)?)?)?;
        } else if path.ends_with("/status.json") {
            let mut status: UnitStatus = from_json(path, bytes)?;
            // In format 1, the id of a plan without fingerprints is the hash of the empty string.
            if let Some(plan) = &mut status.last_plan
                && plan.hash == Some(digest::sha256(""))
            {
                (plan.id, plan.hash) = (None, None);
                *bytes = to_json(&status)?;
            }
        }
    }
    Ok(())
}

/// Format 1 has `repair: true` where format 2 has `cause: drift`.
fn replace_repair_flag(item: &mut Map<String, Value>) {
    let cause = if item.remove("repair") == Some(true.into()) { "drift" } else { "manifest" };
    item.insert("cause".into(), cause.into());
}
