//! `places.json`: where the project and its things were at the last apply. It is not encrypted.
//!
//! A later run compares it with the checkout, to tell a deliberate change from a manifest that has
//! dropped out of sight, or from another project that has the same name.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::model::ids::NodeName;

pub const PLACES_FILE: &str = "places.json";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Places {
    /// The project's folder, from the repository's root. Empty for the root itself.
    pub folder: String,
    /// The nodes in the state, by the file that declared them or had their use.
    pub manifests: BTreeMap<String, BTreeSet<NodeName>>,
    /// The nodes that come from components, by the name of the use that made them.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub uses: BTreeMap<String, BTreeSet<NodeName>>,
    /// The nodes whose manifests have moved to another project, and that wait for `state take`.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub leaving: BTreeSet<NodeName>,
    /// The config's `vault.namespace`.
    pub namespace: String,
    /// The folder in Vault that is the secret store. `None` if secrets come from the environment.
    pub secret_store: Option<String>,
    /// The Vault cluster that has the secret store. `None` until an apply has used that store.
    pub secret_store_cluster: Option<String>,
}
