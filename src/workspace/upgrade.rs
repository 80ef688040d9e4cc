//! Goes on from a Workspace that Countersign 0.1 has applied. That version packed a module's files by its
//! text, and recorded neither what the module read nor what it downloaded.

use super::context::WorkspaceContext;
use super::inputs::Resolved;
use super::module::inspect::{Declarations, is_loaded};
use super::module::package::{Package, join, split};
use super::run::inputs::{RunInputs, Surroundings};
use super::run::work_dir::TofuRun;
use super::saved::saved_package;
use super::step::{Edits, WorkspaceStep};
use super::stored::parts::{Inputs, ModuleId, SealedWorkspace};
use super::tofu::folder::usual_top;
use crate::base::error::{Error, Result};
use crate::base::text::first_few;
use crate::model::change::{Change, Doubt};
use crate::model::ids::NodeName;

/// What has happened to the inputs since the apply of `applied`. A module that may read or download more than
/// was saved is planned until an apply has recorded that.
pub fn edits_since_0_1(
    context: &WorkspaceContext<'_>,
    step: &WorkspaceStep,
    resolved: &Resolved,
    (applied, sealed): (&Inputs, &SealedWorkspace),
) -> Result<Edits> {
    let saved = || saved_package(context, &step.stored_as, sealed);
    if *applied == resolved.inputs {
        let traits = match &resolved.module.traits {
            Some(traits) => traits.clone(),
            None => {
                Declarations::of_all(&saved()?, context.tools.dialect(&applied.spec.tofu)).traits
            }
        };
        let looks_around = traits.asks_which_exist && resolved.module.traits.is_some();
        return Ok(if traits.needs_get || looks_around { Edits::Possible } else { Edits::None });
    }
    let with_same_files =
        Inputs { module: ModuleId::clone(&applied.module), ..resolved.inputs.clone() };
    let Some(package) = resolved
        .module
        .local_package()
        .filter(|_| applied.is_same_but_for_folder(&with_same_files))
    else {
        return Ok(Edits::Certain);
    };
    let saved = saved()?;
    let (top, dialect) = (top_of(&saved, package), context.tools.dialect(&applied.spec.tofu));
    let is_code =
        |path: &String| split(path).0 == package.root && is_loaded(split(path).1, dialect);
    if let Some(path) = left_out(context, &saved, package).into_iter().find(is_code) {
        return Err(Error::new(
            format!(
                "`{}` was applied with {path}, which Git does not track, and which would now be left out",
                step.name
            ),
            "add it with `git add`, or list it under `files`",
        ));
    }
    let is_edited = saved.files.iter().any(|(path, old)| {
        package.files.get(&join(top, path)).is_some_and(|file| file.sha256 != old.sha256)
    });
    Ok(if is_edited { Edits::Certain } else { Edits::Possible })
}

/// The folder of the repository that `saved`, an earlier version of `package`, starts at.
fn top_of<'p>(saved: &Package, package: &'p Package) -> &'p str {
    package.root.strip_suffix(&saved.root).unwrap_or_default().trim_end_matches('/')
}

/// The files of `saved` that are still in the work tree, and that a copy of `package` does not get.
fn left_out(context: &WorkspaceContext<'_>, saved: &Package, package: &Package) -> Vec<String> {
    let checkout = context.folders.checkout;
    let is_tracked = |path: &String| checkout.tracked().is_ok_and(|all| all.contains_key(path));
    let paths = saved.files.keys().map(|path| join(top_of(saved, package), path));
    paths
        .filter(|path| !package.has(path) && !is_tracked(path) && checkout.entry(path).is_some())
        .collect()
}

/// Gates `change` if it may only come from the lack of untracked files that Countersign 0.1 ran with.
pub fn doubt_left_out_files(
    context: &WorkspaceContext<'_>,
    step: &WorkspaceStep,
    change: &mut Change,
    run: &TofuRun,
) -> Result<()> {
    let RunInputs { package, sealed, surroundings, .. } = &run.made_from;
    let is_of_0_1 = sealed.code.is_none() && sealed.inputs.is_some();
    if !is_of_0_1 || change.resources.is_empty() || !matches!(surroundings, Surroundings::Checkout)
    {
        return Ok(());
    }
    let paths = left_out(context, &saved_package(context, &step.stored_as, sealed)?, package);
    if !paths.is_empty() {
        change.notes.push(format!(
            "its last apply had {}, which Git does not track, and which this plan does not see; list under `files` what the module needs",
            first_few(paths, 5)
        ));
        change.doubt.get_or_insert(Doubt::FilesLeftOut);
    }
    Ok(())
}

/// Countersign 0.1 started a run's copy at the module's own folder, or at the first one above it that had
/// all its files. This rewrites the paths in its state for a copy that starts where `package` does.
pub fn adapt_paths_of_0_1(
    context: &WorkspaceContext<'_>,
    stored_as: &NodeName,
    package: &Package,
    sealed: &mut SealedWorkspace,
) {
    let old_root =
        sealed.inputs.as_ref().filter(|_| sealed.code.is_none()).map(|inputs| &inputs.module.root);
    let Some(above) = old_root.and_then(|root| package.root.strip_suffix(root)) else { return };
    let top = usual_top(context.folders.home, stored_as).to_string_lossy().into_owned();
    sealed.copy_path = Some(top.clone());
    sealed.move_to(&join(&top, above.trim_end_matches('/')));
    sealed.copy_path = Some(top);
}
