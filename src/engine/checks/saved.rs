//! Keeps the files of the checks that are in force in the state, so that the apply job runs them as they
//! were approved.

use crate::base::error::{Error, Result};
use crate::engine::project::loaded::Loaded;
use crate::model::rules::Check;
use crate::state::Contents;
use crate::state::format::check_files::{CheckFiles, SavedChecks};

/// The files of `check`. Those of the project's folder serve only if their digest is the check's.
pub fn files_of(check: &Check, loaded: &Loaded, contents: &Contents) -> Result<CheckFiles> {
    match loaded.checks.iter().find(|(declared, _)| declared.digest == check.digest) {
        Some((_, files)) => Ok(files.clone()),
        None => contents.saved_checks()?.remove(&check.digest).ok_or_else(|| {
            Error::new(
                format!("the state lacks the files of the check `{}`", check.name),
                "have a change to the check approved",
            )
        }),
    }
}

/// Makes `contents` have the files of exactly the checks that its settings name.
pub fn update(contents: &mut Contents, loaded: &Loaded) -> Result<()> {
    let (settings, mut saved) = (contents.project()?.settings, SavedChecks::new());
    for check in settings.iter().flat_map(|settings| &settings.rulebook.checks) {
        saved.extend(
            files_of(check, loaded, contents).ok().map(|files| (check.digest.clone(), files)),
        );
    }
    contents.set_saved_checks(&saved)
}
