//! Where `tofu` reads and writes a Workspace's state during a run.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::base::error::{Error, Result};
use crate::base::files;
use crate::workspace::module::package::relative;
use crate::workspace::stored::parts::items;
use crate::workspace::stored::spec::AppliedSpec;

const WORKSPACES: &str = "state";
const DEFAULT_WORKSPACE: &str = "default";

pub enum Custody {
    /// Countersign serves it to the `http` backend, which knows only the workspace `default`.
    Served,
    /// Countersign puts it in a file for the `local` backend, and saves that file whenever it changes.
    /// `workspaces` is the backend's `workspace_dir`, from the module's folder.
    File { path: PathBuf, workspaces: String },
    /// The module's own backend has it.
    Kept,
}

impl Custody {
    /// `folder` is the run's own, and `root` is the module's folder in the copy there.
    pub fn of(spec: &AppliedSpec, folder: &Path, root: &str) -> Self {
        match &spec.workspace_name {
            _ if spec.kept_backend().is_some() => Self::Kept,
            Some(name) if name != DEFAULT_WORKSPACE => {
                let path = folder.join(WORKSPACES).join(name).join("terraform.tfstate");
                Self::File { path, workspaces: format!("{}/../{WORKSPACES}", relative(root, "")) }
            }
            _ => Self::Served,
        }
    }

    /// The type of the backend that overrides the module's, and its arguments.
    pub fn backend(&self) -> Option<(&str, Value)> {
        match self {
            Self::Served => Some(("http", json!({}))),
            Self::File { workspaces, .. } => Some(("local", json!({"workspace_dir": workspaces}))),
            Self::Kept => None,
        }
    }

    pub fn file(&self) -> Option<&Path> {
        match self {
            Self::File { path, .. } => Some(path),
            Self::Served | Self::Kept => None,
        }
    }

    /// Puts `state` where `tofu` will look for it, if that is a file.
    pub fn provide(&self, state: Option<&str>) -> Result<()> {
        let Some(file) = self.file() else { return Ok(()) };
        files::create_parent(file)?;
        state.map_or(Ok(()), |state| files::write(file, state.as_bytes()))
    }

    /// Checks the backend that `tofu init` has chosen in `dir`. A module's own override file can take
    /// precedence over the generated one, and `tofu` does not report that.
    pub fn check_choice(&self, dir: &Path, workspace: Option<&str>) -> Result<()> {
        let chosen = std::fs::read(dir.join(".terraform/terraform.tfstate")).unwrap_or_default();
        let chosen: Value = serde_json::from_slice(&chosen).unwrap_or_default();
        let (kind, config) = (&chosen["backend"]["type"], &chosen["backend"]["config"]);
        let is_default = workspace.is_none_or(|name| name == DEFAULT_WORKSPACE);
        let place = config[if is_default { "path" } else { "workspace_dir" }].as_str();
        match self {
            Self::Served if kind == "http" => Ok(()),
            Self::File { workspaces, .. } if place == Some(workspaces) => Ok(()),
            Self::Served | Self::File { .. } => Err(foreign_backend()),
            Self::Kept
                if (kind == "local" || kind.is_null())
                    && !place.is_some_and(|own| Path::new(own).is_absolute()) =>
            {
                Err(Error::new(
                    "the module's backend is a file in its own folder, which would be lost with the run's copy",
                    "move the state in with `countersign state import`, and set `backend: override`",
                ))
            }
            Self::Kept => Ok(()),
        }
    }
}

pub fn foreign_backend() -> Error {
    Error::new(
        "the module overrides its backend, so its state would not reach Countersign",
        "remove the `backend` block from the module's override file, or set `backend: keep`",
    )
}

/// What Countersign stores of a state that stays in its backend: the outputs, and each resource's address
/// and id. It has the form of a state file.
pub fn summary(state: &Value) -> Value {
    let instance = |own: &Value| {
        let mut kept = json!({"attributes": {"id": own["attributes"]["id"]}});
        if let Some(key) = own.get("index_key") {
            kept["index_key"] = key.clone();
        }
        kept
    };
    let resource = |own: &Value| {
        let instances = Vec::from_iter(items(&own["instances"]).iter().map(instance));
        json!({"module": own["module"], "mode": own["mode"], "type": own["type"], "name": own["name"], "instances": instances})
    };
    json!({"lineage": state["lineage"], "serial": state["serial"], "outputs": state["outputs"], "resources": Vec::from_iter(items(&state["resources"]).iter().map(resource))})
}
