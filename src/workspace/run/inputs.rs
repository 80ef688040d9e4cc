//! The inputs of one run of `tofu`.

use std::rc::Rc;

use crate::model::ids::NodeName;
use crate::model::pin::Pin;
use crate::workspace::module::checkout::Entries;
use crate::workspace::module::downloads::Downloads;
use crate::workspace::module::package::Package;
use crate::workspace::stored::parts::{Inputs, ProviderCredentials, SealedWorkspace};

pub struct RunInputs {
    pub name: NodeName,
    /// `name`, or the old name during a rename.
    pub stored_as: NodeName,
    pub inputs: Inputs,
    pub credentials: ProviderCredentials,
    /// The module with its declared inputs, or all that the last apply has saved.
    pub package: Package,
    pub surroundings: Surroundings,
    /// `None` until the modules that it calls are downloaded, and if it calls only local ones.
    pub downloads: Option<Rc<Downloads>>,
    pub sealed: SealedWorkspace,
    pub goal: Goal,
}

impl RunInputs {
    /// The pins of the downloaded modules that the root module calls, at any depth.
    pub fn nested_pins(&self) -> &[Pin] {
        self.downloads.as_ref().map_or(&[], |downloads| &downloads.pins)
    }
}

/// What a run's copy has besides its package.
pub enum Surroundings {
    /// The checkout's tracked files.
    Checkout,
    /// Links, and stand-ins for the files whose names alone are known.
    StandIns(Entries),
}

impl Surroundings {
    pub fn none() -> Self {
        Self::StandIns(Entries::new())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Goal {
    /// Make the infrastructure match the module.
    Apply,
    Destroy,
}
