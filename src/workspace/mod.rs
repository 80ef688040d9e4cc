//! Workspaces: what a change to one means, and how `tofu` carries it out.

mod apply;
pub mod as_applied;
mod inputs;
pub mod module;
mod plan;
pub mod run;
pub mod stored;
pub mod tofu;

use std::collections::BTreeMap;
use std::path::Path;

pub use plan::{RemoveStep, WorkspaceStep};
pub use stored::parts::{Index, Sealed, import};

use crate::base::env::Env;
use crate::base::error::Problem;
use crate::base::progress::{Cancel, Progress};
use crate::input::config::Config;
use crate::input::manifest::workspace::Module;
use crate::input::manifest::{Manifests, Workspace};
use crate::model::graph::Graph;
use crate::secrets::Sources;
use crate::state::{Contents, Keys};

/// Where a project's files are.
#[derive(Clone, Copy)]
pub struct Folders<'a> {
    /// Holds the manifests; local modules are named from here.
    pub root: &'a Path,
    /// Local modules may not lie outside this: the repository, or else the project.
    pub boundary: &'a Path,
    /// Holds `.countersign/`.
    pub home: &'a Path,
}

/// Everything that planning and applying Workspaces reads.
pub struct Context<'a> {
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
    context: Context<'a>,
    registries: module::oci::Registries,
    tofu: tofu::command::Tofu,
    prepared: run::init_cache::Prepared,
    /// Only tell which would run, and start no `tofu`.
    pub outline: std::cell::Cell<bool>,
    /// Those that are planned although their inputs are unchanged.
    pub drifted: std::cell::RefCell<std::collections::BTreeSet<String>>,
}

impl<'a> Workspaces<'a> {
    pub fn new(context: Context<'a>) -> Self {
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

/// The first line of what the configured command says of itself.
pub async fn tofu_version(
    binary: &str,
    home: &Path,
    env: &Env,
    cancel: &Cancel,
) -> crate::base::error::Result<String> {
    let (tofu, nothing) = (tofu::command::Tofu::new(binary, home, env, cancel), Sealed::default());
    let said = tofu
        .run(tofu::command::Command {
            dir: home,
            args: &["version"],
            env: &BTreeMap::new(),
            custody: &nothing,
            log: &|_| {},
        })
        .await?;
    let line = said.stdout.lines().next().filter(|_| said.code == Some(0)).map(str::to_owned);
    line.ok_or_else(|| {
        crate::base::error::Error::new(
            format!("`{binary} version` failed"),
            "install OpenTofu 1.11 or newer",
        )
    })
}

/// What can be checked without a registry or `tofu`: local modules, and the variables given to them.
pub fn check_local_modules(manifests: &Manifests, folders: Folders<'_>) -> Vec<Problem> {
    let check = |workspace: &Workspace| {
        let Module::Local(source) = &workspace.spec.module else {
            return Ok(());
        };
        let package = module::local::pack(folders, source)
            .map_err(|error| error.at(&workspace.places.module))?;
        module::inspect::Declarations::of(&package).check(workspace)
    };
    manifests
        .workspaces
        .values()
        .filter_map(|workspace| check(workspace).err())
        .flat_map(|error| error.problems)
        .collect()
}
