//! Everything that one run of `tofu` is made from.

use crate::model::ids::NodeName;
use crate::workspace::module::package::Package;
use crate::workspace::stored::parts::{Inputs, ProviderCredentials, SealedWorkspace};

pub const LOCK_FILE: &str = ".terraform.lock.hcl";

/// Everything that a run is made from.
pub struct RunInputs {
    pub name: NodeName,
    pub inputs: Inputs,
    pub credentials: ProviderCredentials,
    pub package: Package,
    pub sealed: SealedWorkspace,
    pub goal: Goal,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Goal {
    /// Make the infrastructure match the module.
    Apply,
    Destroy,
}
