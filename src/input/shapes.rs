//! Shapes (readers for one kind of YAML value) that several manifests, or a manifest and the
//! config, have in common.

use std::time::Duration;

use serde_json::json;

use super::yaml::{Choice, Count, Custom, Presence, Shape, ShapeExt, Slot, Text, mapping, section};
use crate::base::duration;
use crate::base::error::Place;
use crate::model::address::clean_path;
use crate::model::claim::check_pattern;
use crate::model::settings::{ApprovalMode, GateMode, RefreshMode, RefreshSetting, SecretRef};

/// The naming rule for projects, Workspaces and Providers, as error messages state it. It is strict
/// because such names are used in folder names and comment markers.
pub const NAME_RULE: &str = "use up to 63 lower-case letters, digits, `-`, `_` and `.`, starting \
                             and ending with a letter or digit";

pub const APPROVAL_MODE: Choice<ApprovalMode> =
    Choice(&[("auto", ApprovalMode::Auto), ("manual", ApprovalMode::Manual)]);

pub const GATE_MODE: Choice<GateMode> = Choice(&[
    ("auto", GateMode::Auto),
    ("destructive", GateMode::Destructive),
    ("manual", GateMode::Manual),
]);

/// A path, or a pattern as in a policy.
pub fn access_pattern() -> impl Shape<Value = String> {
    Text.then(|text, slot| {
        check_pattern(&text)
            .map_or_else(|(message, next_step)| slot.reject(message, next_step), Some)
    })
}

pub fn is_plain_name(name: &str) -> bool {
    let alphanumeric = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    name.len() <= 63
        && name.starts_with(alphanumeric)
        && name.ends_with(alphanumeric)
        && name.chars().all(|c| alphanumeric(c) || "-_.".contains(c))
}

/// A name that follows [`NAME_RULE`].
pub fn plain_name() -> impl Shape<Value = String> {
    let check = |name: String, slot: Slot<'_>| {
        if is_plain_name(&name) {
            Some(name)
        } else {
            slot.reject(format!("`{name}` is not a valid name"), NAME_RULE)
        }
    };
    Text.then(check).with_schema(
        || json!({"type": "string", "pattern": "^[a-z0-9]([a-z0-9._-]{0,61}[a-z0-9])?$"}),
    )
}

/// Like `Text`, but the JSON Schema allows only a string, not a number.
pub fn string() -> impl Shape<Value = String> {
    Text.with_schema(|| json!({"type": "string"}))
}

/// Text for an optional field where `""` is a mistake, and does not mean "not set".
pub const NON_EMPTY: Custom<String> = Custom {
    read: |slot| Text.required().read_in(Slot { node: slot.parent, ..slot }, slot.name),
    schema: || Text.schema(),
};

/// An identifier in OpenTofu's language, HCL.
pub fn identifier() -> impl Shape<Value = String> {
    Text.then(|name, slot| match hcl::Identifier::new(name.as_str()) {
        Ok(_) => Some(name),
        Err(_) => slot.reject(
            format!("`{name}` is not a valid `{}`", slot.name),
            "use letters, digits, `-` and `_`, starting with a letter",
        ),
    })
}

/// A secret's name becomes part of a Vault path, so it has to be a clean path itself.
pub fn is_secret_name(name: &str) -> bool {
    clean_path(name).is_ok_and(|clean| !clean.is_empty() && clean == name)
}

pub fn secret_name() -> impl Shape<Value = String> {
    NON_EMPTY.then(|name, slot| {
        if is_secret_name(&name) {
            Some(name)
        } else {
            slot.reject(
                format!("`{name}` is not a valid secret name"),
                "write it like `app-secrets`",
            )
        }
    })
}

mapping! {
    struct SecretRefFields {
        /// The secret's name.
        name: String = secret_name().required(),
        /// The key to read from the secret.
        key: String = Text.required(),
    }
}

pub fn secret_ref() -> impl Shape<Value = SecretRef> {
    section().then(|SecretRefFields { name, key }, _| Some(SecretRef { name, key }))
}

mapping! {
    struct RefreshFields {
        /// The time between drift checks, such as `30m`, `1h` or `7d`. At least `1m`.
        interval: Duration = Text.then(interval).required(),
        /// `plan` only reports drift, and `apply` repairs it too.
        mode: RefreshMode =
            Choice(&[("plan", RefreshMode::Plan), ("apply", RefreshMode::Apply)]).or(RefreshMode::Plan),
    }
}

/// A duration in whole seconds, of at least `shortest`.
pub fn seconds(shortest: u64) -> impl Shape<Value = u64> {
    Text.then(move |text, slot| match duration::with_unit(&text) {
        Some(span) if span > duration::LONGEST => {
            slot.reject(format!("`{}` is over 100 years", slot.name), "use a shorter time")
        }
        Some(span) if span.as_secs() >= shortest => Some(span.as_secs()),
        Some(_) => slot.reject(
            format!("`{}` is under {shortest}s", slot.name),
            format!("use `{shortest}s` or more"),
        ),
        None => {
            slot.reject(format!("`{text}` is not a duration with a unit"), duration::HOW_TO_WRITE)
        }
    })
}

fn interval(text: String, slot: Slot<'_>) -> Option<Duration> {
    match duration::parse(&text) {
        Some(interval) if interval >= Duration::from_secs(60) => Some(interval),
        Some(_) => slot.reject(format!("the interval `{text}` is under 1m"), "use `1m` or more"),
        None => slot.reject(format!("`{text}` is not a duration"), duration::HOW_TO_WRITE),
    }
}

pub fn refresh() -> impl Shape<Value = RefreshSetting> {
    section().then(|RefreshFields { interval, mode }, _| {
        Some(RefreshSetting { interval_seconds: interval.as_secs(), mode })
    })
}

/// A name that a manifest refers to, with the position of the reference for error messages.
#[derive(Clone, Debug)]
pub struct Mention {
    pub name: String,
    pub place: Place,
}

impl Mention {
    pub fn at(name: String, slot: Slot<'_>) -> Self {
        Self { name, place: slot.node.place.clone() }
    }
}

/// A whole number from 1 to 256.
pub fn bounded() -> impl Shape<Value = usize> {
    let check = |count: u64, slot: Slot<'_>| match usize::try_from(count) {
        Ok(count @ 1..=256) => Some(count),
        _ => slot.reject(
            format!("`{}` must be between 1 and 256", slot.name),
            "choose a number in that range",
        ),
    };
    Count.then(check).with_schema(|| json!({"type": "integer", "minimum": 1, "maximum": 256}))
}
