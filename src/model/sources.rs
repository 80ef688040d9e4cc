//! Where a Workspace's module and values come from.
//!
//! The state stores these with each apply, so their serialized forms are part of the state format.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::settings::SecretRef;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Module {
    /// A folder, relative to the project's root.
    Local(String),
    Oci(OciModule),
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
}

impl fmt::Display for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local(path) => f.write_str(path),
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
