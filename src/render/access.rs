//! Describes an access diff in words. Each view passes its own `quote`, which escapes a name or a
//! path for that view.

use crate::model::access::{Access, PathAccess};
use crate::model::alarm::Alarm;

/// How many names a list shows before "and N more".
const MAX_NAMES: usize = 10;

type Quote<'a> = &'a dyn Fn(&str) -> String;

pub fn alarms(path: &PathAccess) -> String {
    path.alarms.iter().map(|alarm| alarm.words()).collect::<Vec<_>>().join(", ")
}

/// Describes one path, such as "`apps/*` gains create, update; loses list".
pub fn path(path: &PathAccess, quote: Quote<'_>) -> String {
    let mut parts = Vec::new();
    if !path.gains.is_empty() {
        parts.push(format!("gains {}", path.gains.join(", ")));
    }
    if !path.loses.is_empty() {
        parts.push(format!("loses {}", path.loses.join(", ")));
    }
    if path.after == ["deny"] {
        parts.push("is denied, whatever other policies allow".into());
    }
    if path.alarms.contains(&Alarm::DenyRemoved) {
        parts.push("is no longer denied".into());
    }
    if path.conditions_changed {
        parts.push("has other conditions on its parameters".into());
    }
    format!("{} {}", quote(&path.path), parts.join("; "))
}

/// A one-line summary: the policies gained and lost, and what the policy is attached to. Empty if
/// there is nothing to say.
pub fn heading(access: &Access, quote: Quote<'_>) -> String {
    let list = |label: &str, names: &[String]| {
        if names.is_empty() {
            return None;
        }
        let mut shown: Vec<String> = names.iter().take(MAX_NAMES).map(|name| quote(name)).collect();
        if names.len() > MAX_NAMES {
            shown.push(format!("and {} more", names.len() - MAX_NAMES));
        }
        Some(format!("{label} {}", shown.join(", ")))
    };
    let mut parts = Vec::new();
    if access.is_unchanged() {
        parts.push("no change in access".to_owned());
    }
    parts.extend(list("admits someone else by", &access.wider_login));
    parts.extend(list("gains the policy", &access.policies_gained));
    parts.extend(list("loses the policy", &access.policies_lost));
    if !access.is_unchanged() {
        parts.extend(list("carried by", &access.carriers));
    }
    parts.join("; ")
}
