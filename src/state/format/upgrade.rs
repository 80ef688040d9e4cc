//! Brings the files of an older state format up to the current one.
//!
//! That happens in memory each time the state is opened, after its signature has been checked, so
//! no other module sees an old format. The next write stores the result. A command that writes
//! nothing leaves the state as it is.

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

/// Only readable files differ between the two formats, so this needs no key. Fingerprints and
/// plan ids are computed as before, so every grant and every held change stays valid.
///
/// Each file is written through its current type. Otherwise the order of its fields would differ
/// after the next edit, and an apply that changes nothing would write the state.
fn from_1_to_2(files: &mut BTreeMap<String, Bytes>) -> Result<()> {
    for (path, bytes) in files {
        if path == PROJECT_FILE {
            let mut record: Value = from_json(path, bytes)?;
            for list in ["grants", "held"] {
                let items =
                    record.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
                items.filter_map(Value::as_object_mut).for_each(replace_repair_flag);
            }
            *bytes = to_json(&from_json::<ProjectRecord>(path, &to_json(&record)?)?)?;
        } else if path.ends_with("/status.json") {
            let mut status: UnitStatus = from_json(path, bytes)?;
            // Format 1 gave a plan without fingerprints the hash of nothing as its id.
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
