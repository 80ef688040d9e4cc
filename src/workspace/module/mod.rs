//! Gets a module's code, from a folder or a registry, and reads what it declares.

pub mod docker;
pub mod inspect;
pub mod local;
pub mod oci;
pub mod package;
