//! The Workspace checks of the `validate` and `doctor` commands. None of them needs the state.

use std::collections::BTreeMap;
use std::path::Path;

use super::module::local::Folders;
use super::stored::parts::SealedWorkspace;
use super::{module, tofu};
use crate::base::env::Env;
use crate::base::error::{Error, Problem, Result};
use crate::base::progress::Cancel;
use crate::input::manifest::{Manifests, Workspace};
use crate::model::sources::Module;

/// The first line that `binary version` prints.
pub async fn tofu_version(binary: &str, home: &Path, env: &Env, cancel: &Cancel) -> Result<String> {
    let tofu = tofu::command::Tofu::new(binary, home, env, cancel);
    let no_state = SealedWorkspace::default();
    let output = tofu
        .run(tofu::command::TofuCommand {
            dir: home,
            args: &["version"],
            env: &BTreeMap::new(),
            state_store: &no_state,
            log: &|_| {},
        })
        .await?;
    match output.stdout.lines().next() {
        Some(line) if output.code == Some(0) => Ok(line.to_owned()),
        _ => {
            Err(Error::new(format!("`{binary} version` failed"), "install OpenTofu 1.11 or newer"))
        }
    }
}

/// Checks local modules and the variables passed to them. Needs neither a registry nor `tofu`.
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
