//! What planning and applying Workspaces read, and the tools that they share.

use std::collections::BTreeMap;

use super::module::local::Folders;
use super::{module, run, tofu};
use crate::base::env::Env;
use crate::base::progress::{Cancel, Progress};
use crate::input::config::Config;
use crate::input::manifest::Manifests;
use crate::model::graph::Graph;
use crate::secrets::Sources;
use crate::state::{Contents, Keys};

/// Everything that planning and applying Workspaces reads.
pub struct WorkspaceContext<'a> {
    pub folders: Folders<'a>,
    pub config: &'a Config,
    pub env: &'a Env,
    pub manifests: &'a Manifests,
    pub graph: &'a Graph,
    /// The Vault resources that write a secret in the secret store, and that secret's name.
    pub secret_writers: &'a BTreeMap<String, String>,
    pub sources: &'a Sources<'a>,
    /// The state that the plan is made from.
    pub contents: &'a Contents,
    pub keys: &'a Keys,
    pub progress: &'a dyn Progress,
    pub cancel: &'a Cancel,
}

pub struct Workspaces<'a> {
    pub(super) context: WorkspaceContext<'a>,
    pub(super) registries: module::oci::Registries,
    pub(super) tofu: tofu::command::Tofu,
    pub(super) prepared: run::init_cache::InitCache,
    /// Only tell which would run, and start no `tofu`.
    pub outline: std::cell::Cell<bool>,
    /// Those that are planned although their inputs are unchanged.
    pub drifted: std::cell::RefCell<std::collections::BTreeSet<String>>,
}

impl<'a> Workspaces<'a> {
    pub fn new(context: WorkspaceContext<'a>) -> Self {
        let tofu = tofu::command::Tofu::new(
            &context.config.tofu.binary,
            context.folders.home,
            context.env,
            context.cancel,
        );
        Self {
            registries: module::oci::Registries::new(context.env),
            tofu,
            context,
            prepared: Default::default(),
            drifted: Default::default(),
            outline: Default::default(),
        }
    }
}
