//! The fields of a Workspace that say how its module is run: `backend`, `tofu` and `workspaceName`.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::provider::config_from_secrets;
use crate::input::yaml::{
    Choice, Custom, Flag, Object, Shape, ShapeExt, Slot, Text, Yaml, mapping, section,
};
use crate::model::settings::SecretRef;
use crate::model::sources::{Backend, KeptBackend, TofuChoice};

/// Whether the backend is kept.
const KEEPS: Choice<bool> = Choice(&[("override", false), ("keep", true)]);

mapping! {
    struct BackendFields {
        /// Leaves the state in the module's own backend.
        keep: bool = Flag.required(),
        /// Arguments that the module's `backend` block lacks, as for `-backend-config`.
        config: Map<String, Value> = Object.or_default(),
        /// Arguments for the backend whose values come from secrets.
        config_from as "configFrom": BTreeMap<String, SecretRef> = config_from_secrets().or_default(),
    }
}

mapping! {
    struct TofuFields {
        /// The name or path of the executable. By default, `tofu.binary` of the config.
        binary: Option<String> = Text.optional(),
        /// The exact version. OpenTofu is downloaded if `PATH` does not have that version.
        version: Option<String> = Text.then(version).optional(),
        /// The SHA-256 of the executable, or of the archive of OpenTofu's release.
        sha256: Option<String> = Text.then(checksum).optional(),
    }
}

pub const BACKEND: Custom<Backend> = Custom {
    read: backend,
    schema: || json!({"anyOf": [KEEPS.schema(), section::<BackendFields>().schema()]}),
};

fn backend(slot: Slot<'_>) -> Option<Backend> {
    let BackendFields { keep, config, config_from } = match slot.node.value {
        Yaml::Map(_) => section().read(slot)?,
        _ => BackendFields {
            keep: KEEPS.read(slot)?,
            config: Map::new(),
            config_from: BTreeMap::new(),
        },
    };
    match keep {
        true => Some(Backend::Keep(KeptBackend { config, config_from })),
        false if config.is_empty() && config_from.is_empty() => Some(Backend::Override),
        false => slot.reject(
            "only a backend that is kept has `config` and `configFrom`",
            "set `keep: true`, or write `backend: override`",
        ),
    }
}

pub fn tofu_choice() -> impl Shape<Value = TofuChoice> {
    section().then(|TofuFields { binary, version, sha256 }, _| {
        Some(TofuChoice { binary, version, sha256 })
    })
}

/// Whether `text` is like `1.11.5` or `1.12.0-rc1`.
pub fn is_version(text: &str) -> bool {
    let (numbers, label) = text.split_once('-').unwrap_or((text, ""));
    numbers
        .split('.')
        .map(|number| number.parse::<u32>().is_ok() && !number.starts_with('+'))
        .eq([true; 3])
        && label.chars().all(|c| c.is_ascii_alphanumeric() || ".-".contains(c))
}

fn version(text: String, slot: Slot<'_>) -> Option<String> {
    match text.trim_start_matches('v') {
        version if is_version(version) => Some(version.to_owned()),
        _ => slot.reject(format!("`{text}` is not an exact version"), "write it like 1.11.5"),
    }
}

fn checksum(text: String, slot: Slot<'_>) -> Option<String> {
    let hex = text.trim_start_matches("sha256:").to_lowercase();
    if hex.len() == 64 && hex.chars().all(|c| c.is_ascii_hexdigit()) {
        return Some(hex);
    }
    slot.reject("`sha256` is not a SHA-256 checksum", "write all 64 hex digits, in quotes")
}

/// The name becomes that of a folder.
pub fn workspace_name(name: String, slot: Slot<'_>) -> Option<String> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.@+=~".contains(c);
    if name.chars().all(is_allowed) && !name.starts_with('.') {
        return Some(name);
    }
    slot.reject(
        format!("`{name}` is not a valid `workspaceName`"),
        "use letters, digits, `-`, `_` and `.`, and do not start with `.`",
    )
}
