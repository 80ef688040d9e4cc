//! Finds the fields of a change that let someone else log in to a role, or belong to a group or an
//! entity.

use std::collections::BTreeSet;

use serde_json::Value;

use super::listed::{has_two_lists, is_token, texts};
use crate::base::json::is_true;
use crate::vault::stored::index::Entry;

/// The fields that together say whose login an alias turns into which entity or group.
const ALIAS_FIELDS: [&str; 3] = ["name", "mount_accessor", "canonical_id"];
/// The fields that admit whom they list, and nobody if they are empty.
const MEMBER_FIELDS: [&str; 5] = [
    "member_entity_ids",
    "member_group_ids",
    "groups",
    "allowed_entity_aliases",
    "bound_service_account_namespaces",
];
/// The fields of a role, besides `bound_…` and `…_bound_cidrs`, that decide who can log in.
const LOGIN_FIELDS: [&str; 11] = [
    "bind_secret_id",
    "certificate",
    "user_claim",
    "groups_claim",
    "required_extensions",
    "allowed_names",
    "allowed_common_names",
    "allowed_dns_sans",
    "allowed_email_sans",
    "allowed_uri_sans",
    "allowed_organizational_units",
];

/// How the names of the fields end that admit nobody new.
const HARMLESS_ENDS: [&str; 12] = [
    "ttl",
    "period",
    "num_uses",
    "policies",
    "policies_glob",
    "no_default_policy",
    "token_type",
    "renewable",
    "description",
    "display_name",
    "default_role",
    "leeway",
];

pub fn is_alias(entry: &Entry) -> bool {
    entry.kind().natural_key.contains(&"mount_accessor")
}

/// The names of the fields in which `new` admits someone whom `old` did not. Only an alias can do
/// that without an earlier version: whoever a new role or group admits is part of creating it.
pub fn widening_fields(old: Option<&Entry>, new: &Entry) -> Vec<String> {
    let before = |name: &str| old?.data.get(name);
    if is_alias(new) {
        let changed = ALIAS_FIELDS.into_iter().filter(|name| before(name) != new.data.get(*name));
        return changed.map(str::to_owned).collect();
    }
    let Some(old) = old.filter(|_| !new.kind().is_secret()) else { return Vec::new() };
    let names: BTreeSet<&String> = old.data.keys().chain(new.data.keys()).collect();
    let widens = |name: &&String| {
        let (before, after) = (before(name), new.data.get(*name));
        admits_more(name, before, after) == Some(true)
    };
    names.into_iter().filter(widens).cloned().collect()
}

/// Whether `new` lets someone log in as, or belong to, the principal whom `old` did not. A field that is not
/// known to be harmless may. So may an edit after which it is not known which policies are new.
pub fn admits_someone_else(old: &Entry, new: &Entry) -> bool {
    let admits = |name: &String| {
        let (before, after) = (old.data.get(name), new.data.get(name));
        let lifts_a_ban =
            name.starts_with("disallowed_") && !texts(before).is_subset(&texts(after));
        let picks_a_list = name.ends_with("policies") && has_two_lists(old);
        let is_harmless = HARMLESS_ENDS.iter().any(|end| name.ends_with(end))
            || ["metadata", "value"].contains(&name.as_str())
            || (name == "disabled" && !is_true(before));
        before != after
            && (lifts_a_ban
                || picks_a_list
                || admits_more(name, before, after).unwrap_or(!is_harmless))
    };
    // Each request for a token makes a new one.
    is_token(new) || old.data.keys().chain(new.data.keys()).any(admits)
}

/// Whether the field `name` admits someone `after` whom it refused `before`. `None` if it is not known as a
/// field that decides who is admitted.
fn admits_more(name: &str, before: Option<&Value>, after: Option<&Value>) -> Option<bool> {
    if MEMBER_FIELDS.contains(&name) {
        Some(!texts(after).is_subset(&texts(before)))
    } else {
        is_login_field(name).then(|| !is_at_least_as_narrow(name, before, after))
    }
}

fn is_login_field(name: &str) -> bool {
    name.starts_with("bound_") || name.ends_with("_bound_cidrs") || LOGIN_FIELDS.contains(&name)
}

/// Whether the restriction `after` admits nobody whom `before` refused. In doubt, it does not.
fn is_at_least_as_narrow(name: &str, before: Option<&Value>, after: Option<&Value>) -> bool {
    match (before, after) {
        _ if before == after => true,
        // Each claim has to match, so a further claim only narrows the login.
        (Some(Value::Object(before)), Some(Value::Object(after))) => before
            .iter()
            .all(|(claim, value)| is_at_least_as_narrow("", Some(value), after.get(claim))),
        _ if name == "bind_secret_id" => after == Some(&Value::Bool(true)),
        // These fields say how a login's claims are read, and are no list of who is admitted.
        _ if name == "bound_claims_type" || name.ends_with("_claim") => false,
        // Kubernetes admits the namespaces that a selector picks besides those that are listed.
        _ if name.ends_with("_selector") => texts(after).is_empty(),
        _ => {
            let (before, after) = (texts(before), texts(after));
            before.is_empty() || (!after.is_empty() && after.is_subset(&before))
        }
    }
}
