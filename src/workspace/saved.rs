//! Reads the code that a Workspace's last apply has saved.

use std::rc::Rc;

use super::context::WorkspaceContext;
use super::module::downloads::Downloads;
use super::module::package::Package;
use super::stored::parts::SealedWorkspace;
use crate::base::error::Result;
use crate::model::ids::{NodeName, UnitId};
use crate::state::Part;

/// The module's files as the last apply saved them in the state.
pub fn saved_package(
    context: &WorkspaceContext<'_>,
    name: &NodeName,
    sealed: &SealedWorkspace,
) -> Result<Package> {
    let archive = context.contents.open(&UnitId::workspace(name), Part::Module, context.keys)?;
    let mut package = Package::default().with_tar_gz(&archive.unwrap_or_default())?;
    let of_inputs = sealed.inputs.as_ref().map(|inputs| &inputs.module.root);
    package.root =
        sealed.code.as_ref().map(|code| &code.root).or(of_inputs).cloned().unwrap_or_default();
    Ok(package)
}

/// The modules that the last apply downloaded, if it saved any.
pub fn saved_downloads(
    context: &WorkspaceContext<'_>,
    name: &NodeName,
    sealed: &SealedWorkspace,
) -> Result<Option<Rc<Downloads>>> {
    let archive = context.contents.open(&UnitId::workspace(name), Part::Downloads, context.keys)?;
    let Some((archive, code)) =
        archive.zip(sealed.code.as_ref().filter(|code| code.downloads.is_some()))
    else {
        return Ok(None);
    };
    let package = Package::of_downloads().with_tar_gz(&archive)?;
    Ok(Some(Rc::new(Downloads { package, pins: code.pins.clone() })))
}
