//! A Workspace's manifest and its Providers as they were applied.
//!
//! These types are separate from the manifest types, so that a new manifest field changes the state
//! only once it is added here. A field that differs from its stored value makes `tofu` run, so give
//! a new field a default that keeps the existing behaviour.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::base::json::is_default;
use crate::input::manifest::provider::ProviderSpec;
use crate::input::manifest::workspace::{Spec, VarSource};
use crate::input::shapes::Mention;
use crate::model::settings::{DeletionPolicy, GateMode, RefreshSetting, SecretRef};
use crate::model::sources::{Backend, Import, KeptBackend, Module, Origin, TofuChoice};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AppliedSpec {
    pub module: Module,
    pub providers: Vec<String>,
    pub depends_on: Vec<String>,
    pub vars: Map<String, Value>,
    /// By the variable that each one sets.
    pub vars_from: BTreeMap<String, AppliedSource>,
    pub imports: Vec<Import>,
    pub outputs_secret: Option<String>,
    pub refresh: Option<RefreshSetting>,
    pub approval: GateMode,
    pub deletion_policy: DeletionPolicy,
    pub allow_destroy_imported: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub files: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub backend: Option<Backend>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub workspace_name: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub tofu: TofuChoice,
    #[serde(default, skip_serializing_if = "is_default")]
    pub volatile: Vec<String>,
    /// The revision of each item of `replace`, by its address.
    #[serde(default, skip_serializing_if = "is_default")]
    pub replace: BTreeMap<String, u64>,
}

impl AppliedSpec {
    pub fn kept_backend(&self) -> Option<&KeptBackend> {
        self.backend.as_ref()?.kept()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AppliedSource {
    pub from: Origin,
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "present")]
    pub default: Option<Value>,
}

/// Distinguishes `default: null` from a missing `default`.
fn present<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(deserializer).map(Some)
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AppliedProvider {
    /// The provider's local name in the module.
    pub r#type: String,
    pub alias: Option<String>,
    pub config: Map<String, Value>,
    /// Secrets by provider argument. A dotted name refers to an argument in a nested block.
    pub config_from: BTreeMap<String, SecretRef>,
    /// Secrets by environment variable.
    pub env_from: BTreeMap<String, SecretRef>,
    pub oidc: Option<AppliedOidc>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AppliedOidc {
    pub audience: String,
    pub token_file_env: String,
}

impl AppliedProvider {
    pub fn secrets(&self) -> impl Iterator<Item = &SecretRef> {
        self.config_from.values().chain(self.env_from.values())
    }
}

impl From<&Spec> for AppliedSpec {
    fn from(spec: &Spec) -> Self {
        let names =
            |mentions: &[Mention]| mentions.iter().map(|mention| mention.name.clone()).collect();
        let source = |source: &VarSource| AppliedSource {
            from: source.from.clone(),
            default: source.default.clone(),
        };
        Self {
            module: spec.module.clone(),
            providers: names(&spec.providers),
            depends_on: names(&spec.depends_on),
            vars: spec.vars.clone(),
            vars_from: spec
                .vars_from
                .iter()
                .map(|(name, from)| (name.clone(), source(from)))
                .collect(),
            imports: spec.imports.clone(),
            outputs_secret: spec.outputs.secret_name.clone(),
            refresh: spec.refresh,
            approval: spec.approval,
            deletion_policy: spec.deletion_policy,
            allow_destroy_imported: spec.allow_destroy_imported,
            files: names(&spec.files),
            backend: spec.backend.clone(),
            workspace_name: spec.workspace_name.clone(),
            tofu: spec.tofu.clone(),
            volatile: names(&spec.volatile),
            replace: spec
                .replace
                .iter()
                .map(|(address, own)| (address.clone(), own.revision))
                .collect(),
        }
    }
}

impl From<&ProviderSpec> for AppliedProvider {
    fn from(spec: &ProviderSpec) -> Self {
        let ProviderSpec { r#type, alias, config, config_from, env_from, oidc } = spec.clone();
        let oidc = oidc.map(|oidc| AppliedOidc {
            audience: oidc.audience,
            token_file_env: oidc.token_file_env,
        });
        Self { r#type, alias, config, config_from, env_from, oidc }
    }
}
