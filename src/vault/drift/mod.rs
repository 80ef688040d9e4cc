//! Finds what was changed in Vault by hand, and turns that into repairs.

pub mod check;
pub mod overwrite;
pub mod repair;
