//! Goes on from a Workspace that Countersign 0.1 has applied. That version packed a module's files by its
//! text, and recorded neither what the module read nor what it downloaded.

use super::as_applied::saved_package;
use super::context::WorkspaceContext;
use super::inputs::Resolved;
use super::module::inspect::{Declarations, is_loaded};
use super::module::package::{Package, join, split};
use super::step::{Edits, WorkspaceStep};
use super::stored::parts::{Inputs, ModuleId, SealedWorkspace};
use super::tofu::folder::usual_top;
use crate::base::error::{Error, Result};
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
    let top = package.root.strip_suffix(&saved.root).unwrap_or_default().trim_end_matches('/');
    let is_left_out = |path: &String| {
        let (own, dialect) = (join(top, path), context.tools.dialect(&applied.spec.tofu));
        let (folder, name) = split(&own);
        folder == package.root
            && is_loaded(name, dialect)
            && !package.has(&own)
            && context.folders.checkout.entry(&own).is_some()
    };
    if let Some(path) = saved.files.keys().find(|path| is_left_out(path)) {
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
