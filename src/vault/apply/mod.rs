//! Carries out the steps of a Vault plan, and records their results.

pub mod applier;
pub mod remember;
pub mod resolve;
