//! Checks: outside programs, such as conftest, that judge the masked plan of a unit.

pub mod runner;
pub mod saved;
