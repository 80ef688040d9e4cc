//! Where a Workspace's module and values come from.
//!
//! The state stores these with each apply, so their serialized forms are part of the state format.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::settings::SecretRef;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Module {
    /// A folder, relative to the project's root.
    Local(String),
    Oci(OciModule),
    Remote(RemoteModule),
}

/// A module that `tofu` downloads, as from Git or a module registry.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RemoteModule {
    /// As in a `module` block.
    pub source: String,
    /// A version constraint, for a module in a registry.
    pub version: Option<String>,
}

/// Who keeps a Workspace's state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Backend {
    /// Countersign does, whatever backend the module has.
    Override,
    /// The module's own backend does.
    Keep(KeptBackend),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KeptBackend {
    /// Arguments that the module's `backend` block lacks.
    pub config: Map<String, Value>,
    /// Secrets by argument. A dotted name refers to an argument in a nested block.
    pub config_from: BTreeMap<String, SecretRef>,
}

impl Backend {
    pub fn kept(&self) -> Option<&KeptBackend> {
        match self {
            Self::Override => None,
            Self::Keep(kept) => Some(kept),
        }
    }
}

/// Which `tofu` a Workspace runs. By default it is the project's, in any version.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TofuChoice {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub binary: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// Of the executable, or of the release's archive.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sha256: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OciModule {
    pub registry: String,
    pub repository: String,
    /// The module's folder inside the package. Empty for the package's root.
    pub subdirectory: String,
    /// A tag or a digest. Only a digest contains a colon.
    pub version: String,
    pub pull_secret: Option<String>,
}

impl OciModule {
    pub fn is_pinned(&self) -> bool {
        self.version.contains(':')
    }

    /// The package as Docker names it, such as `host/name:tag`.
    pub fn reference(&self) -> String {
        let separator = if self.is_pinned() { '@' } else { ':' };
        format!("{}/{}{separator}{}", self.registry, self.repository, self.version)
    }
}

impl fmt::Display for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local(path) => f.write_str(path),
            Self::Remote(RemoteModule { source, version: None }) => f.write_str(source),
            Self::Remote(RemoteModule { source, version: Some(version) }) => {
                write!(f, "{source} {version}")
            }
            Self::Oci(oci) => {
                let separator = if oci.is_pinned() { '@' } else { ':' };
                let slashes = if oci.subdirectory.is_empty() { "" } else { "//" };
                write!(
                    f,
                    "oci://{}/{}{slashes}{}{separator}{}",
                    oci.registry, oci.repository, oci.subdirectory, oci.version
                )
            }
        }
    }
}

/// Where a variable in `varsFrom` gets its value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    Secret(SecretRef),
    Output { workspace: String, output: String },
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Secret(secret) => write!(f, "<secret:{secret}>"),
            Self::Output { workspace, output } => write!(f, "<{workspace}:{output}>"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Import {
    pub to: String,
    pub id: ImportId,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ImportId {
    Literal(String),
    Secret(SecretRef),
}
