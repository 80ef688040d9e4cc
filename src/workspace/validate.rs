//! What `validate`, `doctor` and the comparison of checkouts ask about Workspaces. None of it needs the
//! state.

use std::collections::BTreeSet;

use super::context::Tools;
use super::module::checkout::Checkout;
use super::module::inspect::Dialect;
use super::module::local;
use super::tofu::program::UNKNOWN_VERSION;
use crate::base::error::{Error, Problem, Result, problems_of};
use crate::input::manifest::{Manifests, Workspace};
use crate::model::sources::Module;

/// The name and version of each `tofu` that the Workspaces run, such as `OpenTofu v1.11.5`.
pub async fn tofu_versions(manifests: &Manifests, tools: &Tools) -> Result<String> {
    let mut found = BTreeSet::new();
    for workspace in manifests.workspaces.values() {
        let tofu = tools.tofu(&workspace.spec.tofu);
        let program = tofu.program().await?;
        if program.version == UNKNOWN_VERSION {
            return Err(Error::new(
                format!("`{} version` failed", tofu.name()),
                "install OpenTofu 1.11 or newer",
            ));
        }
        found.insert(format!("{} v{}", program.name(), program.version));
    }
    Ok(Vec::from_iter(found).join(", "))
}

/// `binary` is the project's `tofu.binary`.
fn dialect(workspace: &Workspace, binary: &str) -> Dialect {
    Dialect::of(workspace.spec.tofu.binary.as_deref().unwrap_or(binary))
}

/// The files that the Workspaces declare as their inputs, from the top of the repository.
pub fn files_of(manifests: &Manifests, checkout: &Checkout, binary: &str) -> Vec<String> {
    let of_one = |workspace| local::files_of(checkout, workspace, dialect(workspace, binary));
    manifests.workspaces.values().flat_map(of_one).collect()
}

/// Checks local modules, the variables passed to them, `files` and `varFiles`. Needs neither a registry
/// nor `tofu`. Returns the problems, and adds warnings to `manifests`.
pub fn check_local_files(
    manifests: &mut Manifests,
    checkout: &Checkout,
    binary: &str,
) -> Vec<Problem> {
    let mut problems = Vec::new();
    for workspace in manifests.workspaces.values() {
        problems.extend(problems_of(local::read_var_files(checkout, workspace)));
        problems.extend(problems_of(match &workspace.spec.module {
            Module::Local(source) => {
                local::pack(checkout, workspace, source, dialect(workspace, binary)).and_then(
                    |module| {
                        manifests.warnings.extend(module.warnings);
                        module.declarations.check(workspace)
                    },
                )
            }
            Module::Oci(_) | Module::Remote(_) => {
                local::pack_listed_files(checkout, workspace).map(drop)
            }
        }));
    }
    problems
}
