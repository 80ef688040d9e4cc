//! Checks for `validate` and `doctor`, which need no state.

use std::collections::BTreeMap;
use std::path::Path;

use super::module::local::Folders;
use super::stored::parts::SealedWorkspace;
use super::{module, tofu};
use crate::base::env::Env;
use crate::base::error::Problem;
use crate::base::progress::Cancel;
use crate::input::manifest::{Manifests, Workspace};
use crate::model::sources::Module;

/// The first line of what the configured command says of itself.
pub async fn tofu_version(
    binary: &str,
    home: &Path,
    env: &Env,
    cancel: &Cancel,
) -> crate::base::error::Result<String> {
    let (tofu, nothing) =
        (tofu::command::Tofu::new(binary, home, env, cancel), SealedWorkspace::default());
    let said = tofu
        .run(tofu::command::TofuCommand {
            dir: home,
            args: &["version"],
            env: &BTreeMap::new(),
            state_store: &nothing,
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
            .map_err(|error| error.at(&workspace.module_place))?;
        module::inspect::Declarations::of(&package).check(workspace)
    };
    manifests
        .workspaces
        .values()
        .filter_map(|workspace| check(workspace).err())
        .flat_map(|error| error.problems)
        .collect()
}
