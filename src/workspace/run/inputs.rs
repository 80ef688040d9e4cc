//! The inputs of one run of `tofu`, and the cache key for its `tofu init`.

use std::collections::BTreeSet;

use crate::model::ids::NodeName;
use crate::workspace::module::package::Package;
use crate::workspace::stored::parts::{Inputs, ProviderCredentials, SealedWorkspace};

pub struct RunInputs {
    pub name: NodeName,
    pub inputs: Inputs,
    pub credentials: ProviderCredentials,
    pub package: Package,
    pub sealed: SealedWorkspace,
    pub goal: Goal,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Goal {
    /// Make the infrastructure match the module.
    Apply,
    Destroy,
}

/// The key under which the result of `tofu init` is shared. Two Workspaces have the same key only
/// if `init` gives them the same lock file, which is part of a plan's fingerprint. `None` if a
/// variable may choose a module's `source` or `version`.
pub fn init_cache_key(RunInputs { package, inputs, sealed, .. }: &RunInputs) -> Option<String> {
    let is_chosen = |line: &str| {
        let mut words = line.split(|c: char| !(c.is_alphanumeric() || c == '_'));
        words.any(|word| matches!(word, "source" | "version"))
            && (line.contains("var.") || line.contains("local."))
    };
    let mut code =
        package.files.iter().filter(|(name, _)| name.contains(".tf") || name.contains(".tofu"));
    if code.any(|(_, file)| String::from_utf8_lossy(&file.bytes).lines().any(is_chosen)) {
        return None;
    }
    // `init` also installs the providers that only the state still needs.
    let state: serde_json::Value = sealed
        .tofu_state
        .as_deref()
        .and_then(|text| serde_json::from_str(text).ok())
        .unwrap_or_default();
    let in_state = state["resources"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|resource| resource["provider"].as_str());
    let declared = inputs.providers.values().map(|provider| provider.r#type.as_str());
    let providers: BTreeSet<&str> = in_state.chain(declared).collect();
    Some(format!("{} {} {providers:?}", package.digest(), package.root))
}
