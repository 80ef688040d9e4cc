//! Everything that one run of `tofu` is made from.

use crate::workspace::module::package::Package;
use crate::workspace::stored::parts::{Credentials, Inputs, Sealed};

pub const LOCK_FILE: &str = ".terraform.lock.hcl";

/// Everything that a run is made from.
pub struct Material {
    pub name: String,
    pub inputs: Inputs,
    pub credentials: Credentials,
    pub package: Package,
    pub sealed: Sealed,
    pub destroy: bool,
}
