//! The contents of a Workspace's files in the state. Every type here is part of the state format.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::spec::{AppliedProvider, AppliedSpec};
use crate::base::error::{Error, Result};
use crate::model::ids::{Fingerprint, NodeName, UnitId};
use crate::model::settings::{DeletionPolicy, RefreshSetting, SecretRef};
use crate::secrets::{Output, Outputs};
use crate::state::{self, Contents, Keys, Part, StateKey};
use crate::workspace::tofu::json_plan::PlannedResource;

/// A Workspace's files, besides its status.
pub const WORKSPACE_PARTS: [Part; 4] = [Part::Index, Part::Sealed, Part::Module, Part::Credentials];

/// A Workspace's unencrypted `index.json`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct WorkspaceIndex {
    /// Absent for imported state that has not been applied yet.
    pub module: Option<String>,
    /// The nodes that the Workspace depended on, so that removals can run in reverse order.
    pub parents: Vec<String>,
    pub deletion_policy: DeletionPolicy,
    pub outputs_secret: Option<String>,
    /// The path of `outputs_secret` in the secret store, which this Workspace owns. `None` if the
    /// store is read-only.
    pub published_at: Option<String>,
    pub refresh: Option<RefreshSetting>,
    pub resources: usize,
}

/// A Workspace's `sealed.age`, which both the plan key and the state key decrypt.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SealedWorkspace {
    /// OpenTofu's state file, byte for byte.
    pub tofu_state: Option<String>,
    pub outputs: Outputs,
    /// Saved before each apply. Together with the module and the credentials, the inputs are enough
    /// to destroy the Workspace.
    pub inputs: Option<Inputs>,
    pub lock_file: Option<String>,
    /// Whether the apply of `inputs` finished.
    pub complete: bool,
    /// The plan of an apply that has not finished.
    pub attempt: Option<Attempt>,
    /// The plan of a destroy that has not finished.
    pub destruction: Option<Destruction>,
    /// A random id of the `tofu apply` that is running, or that was killed or crashed.
    pub unended_apply: Option<String>,
    /// The resources that a killed or crashed `tofu` may have created without saving them. Maps
    /// each address to the id that it had before, or to null.
    pub unconfirmed: BTreeMap<String, Value>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Attempt {
    pub fingerprint: Fingerprint,
    pub changes: Vec<PlannedResource>,
    #[serde(default)]
    pub repair: bool,
    /// The `tofu` that made the plan, if it was not the usual one.
    #[serde(default)]
    pub binary: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Destruction {
    pub fingerprint: Fingerprint,
    /// The address and id of each resource to destroy.
    pub resources: Vec<(String, Value)>,
    /// The `tofu` that was to destroy them, if it was not the usual one.
    #[serde(default)]
    pub binary: Option<String>,
}

/// A spec with everything that it refers to filled in, except Provider credentials.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Inputs {
    pub spec: AppliedSpec,
    pub module: ModuleId,
    pub variables: BTreeMap<String, Output>,
    /// By the Provider's name.
    pub providers: BTreeMap<String, AppliedProvider>,
    /// Ids by address.
    pub imports: BTreeMap<String, Output>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ModuleId {
    /// The digest of the OCI manifest. `None` for a local module.
    pub manifest: Option<String>,
    /// The digest of the files, or of the OCI layer that contains them.
    pub content: String,
    pub root: String,
}

/// The values of the Providers' secrets. Only the state key decrypts them, because a pull request
/// must not read the credentials of an apply.
pub type ProviderCredentials = Vec<(SecretRef, String)>;

impl WorkspaceIndex {
    pub fn read(contents: &Contents, name: &NodeName) -> Result<Option<Self>> {
        contents.json(&UnitId::workspace(name), Part::Index)
    }
}

impl SealedWorkspace {
    pub fn read(contents: &Contents, name: &NodeName, keys: &Keys) -> Result<Self> {
        Ok(contents.open_json(&UnitId::workspace(name), Part::Sealed, keys)?.unwrap_or_default())
    }

    pub fn state_json(&self) -> Value {
        self.tofu_state
            .as_ref()
            .and_then(|text| serde_json::from_str(text).ok())
            .unwrap_or_default()
    }

    /// The address and id of each managed resource.
    pub fn resources(&self) -> Vec<(String, Value)> {
        let state = self.state_json();
        let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
        let mut found = Vec::new();
        for resource in
            list(&state["resources"]).iter().filter(|resource| resource["mode"] == "managed")
        {
            let address = ["module", "type", "name"]
                .iter()
                .filter_map(|part| resource[part].as_str())
                .collect::<Vec<_>>()
                .join(".");
            for instance in list(&resource["instances"]) {
                let key =
                    instance.get("index_key").map(|key| format!("[{key}]")).unwrap_or_default();
                found.push((format!("{address}{key}"), instance["attributes"]["id"].clone()));
            }
        }
        found
    }

    /// The outputs in OpenTofu's state, which leaves out those that are null.
    pub fn outputs_in_state(&self) -> Outputs {
        let state = self.state_json();
        let outputs = state["outputs"].as_object().into_iter().flatten();
        outputs
            .map(|(name, output)| {
                (
                    name.clone(),
                    Output {
                        value: output["value"].clone(),
                        sensitive: output["sensitive"] == true,
                    },
                )
            })
            .collect()
    }
}

/// Makes `text`, a `terraform.tfstate`, the state of a Workspace that has no resources yet.
pub fn import(contents: &mut Contents, name: &NodeName, text: &str, key: &StateKey) -> Result<()> {
    let mut sealed =
        SealedWorkspace { tofu_state: Some(text.to_owned()), ..SealedWorkspace::default() };
    let state = sealed.state_json();
    if state.get("encrypted_data").is_some() {
        return Err(Error::new(
            "this state file is encrypted",
            "export it in plain form with `tofu state pull`",
        ));
    }
    if state["version"] != 4 || !state["lineage"].is_string() {
        return Err(Error::new(
            "this is not an OpenTofu or Terraform state file of version 4",
            "export it with `tofu state pull > terraform.tfstate`",
        ));
    }
    let unit = UnitId::workspace(name);
    contents.refuse_if_locked([unit.clone()])?;
    if !SealedWorkspace::read(contents, name, &key.clone().into())?.resources().is_empty() {
        return Err(Error::new(
            format!("the Workspace `{name}` has resources in its state already"),
            format!(
                "keep a copy with `countersign state show {name} --tofu`, drop it with \
                 `countersign state forget {name}`, then import"
            ),
        ));
    }
    sealed.outputs = sealed.outputs_in_state();
    let index = WorkspaceIndex { resources: sealed.resources().len(), ..WorkspaceIndex::default() };
    contents.set(&unit, Part::Index, Some(state::to_json(&index)?));
    contents.set(&unit, Part::Sealed, Some(Part::Sealed.seal_json(&unit, key, &sealed)?));
    Ok(())
}
