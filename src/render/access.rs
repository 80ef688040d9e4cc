//! An access diff in words. `quote` makes a name or a path safe for the view that asks.

use crate::model::access::{Access, Alarm, PathAccess};

/// How many carriers are named.
const NAMED: usize = 10;

type Quote<'a> = &'a dyn Fn(&str) -> String;

pub fn alarms(path: &PathAccess) -> String {
    let words = path.alarms.iter().map(|alarm| match alarm {
        Alarm::Sudo => "sudo",
        Alarm::WritesToSys => "writes to sys/",
        Alarm::DenyRemoved => "deny removed",
        Alarm::NewWildcard => "new wildcard",
    });
    words.collect::<Vec<_>>().join(", ")
}

/// "`apps/*` gains create, update; loses list".
pub fn path(path: &PathAccess, quote: Quote<'_>) -> String {
    let parts = [
        (!path.gains.is_empty()).then(|| format!("gains {}", path.gains.join(", "))),
        (!path.loses.is_empty()).then(|| format!("loses {}", path.loses.join(", "))),
        (path.after == ["deny"]).then(|| "is denied, whatever other policies allow".into()),
        path.alarms.contains(&Alarm::DenyRemoved).then(|| "is no longer denied".into()),
        path.conditions_changed.then(|| "has other conditions on its parameters".into()),
    ];
    format!("{} {}", quote(&path.path), parts.into_iter().flatten().collect::<Vec<_>>().join("; "))
}

/// Who is concerned, and through which policies. Empty if there is nothing to say.
pub fn heading(access: &Access, quote: Quote<'_>) -> String {
    let list = |label: &str, names: &[String]| {
        let rest = (names.len() > NAMED).then(|| format!("and {} more", names.len() - NAMED));
        let names: Vec<String> =
            names.iter().take(NAMED).map(|name| quote(name)).chain(rest).collect();
        (!names.is_empty()).then(|| format!("{label} {}", names.join(", ")))
    };
    let parts = [
        access.is_unchanged().then(|| "no change in access".to_owned()),
        list("gains the policy", &access.policies_gained),
        list("loses the policy", &access.policies_lost),
        list("carried by", &access.carriers).filter(|_| !access.is_unchanged()),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join("; ")
}
