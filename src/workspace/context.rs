//! The data and tools that are needed to plan and apply Workspaces.

use std::collections::BTreeMap;
use std::path::Path;

use super::module::local::Folders;
use super::module::oci::Registries;
use super::tofu::command::Tofu;
use super::tofu::init_cache::InitCache;
use crate::base::env::Env;
use crate::base::progress::{Cancel, Progress};
use crate::input::manifest::Manifests;
use crate::model::graph::Graph;
use crate::model::ids::NodeName;
use crate::secrets::Sources;
use crate::state::{Contents, Keys};

pub struct WorkspaceContext<'a> {
    /// The project's name.
    pub project: &'a str,
    pub folders: Folders<'a>,
    pub env: &'a Env,
    pub manifests: &'a Manifests,
    pub graph: &'a Graph,
    /// The Vault resources that write a secret in the secret store, each with that secret's name.
    pub secret_writers: &'a BTreeMap<NodeName, String>,
    pub sources: &'a Sources<'a>,
    /// The state that the plan is made from.
    pub contents: &'a Contents,
    pub keys: &'a Keys,
    pub progress: &'a dyn Progress,
    pub tools: &'a Tools,
    /// Whether the project has rules or checks, which need the facts of each change.
    pub needs_facts: bool,
}

/// The tools that all Workspaces of a run share, because each tool caches what it has found or
/// downloaded.
pub struct Tools {
    pub(super) registries: Registries,
    pub(super) tofu: Tofu,
    pub(super) init_cache: InitCache,
}

impl Tools {
    pub fn new(binary: &str, home: &Path, env: &Env, cancel: &Cancel) -> Self {
        Self {
            registries: Registries::new(env),
            tofu: Tofu::new(binary, home, env, cancel),
            init_cache: InitCache::default(),
        }
    }
}
