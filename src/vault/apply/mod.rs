//! Carries out the steps of a Vault plan, and records their results.

pub mod applier;
mod preflight;
pub mod remember;
mod removal;
mod requests;
pub mod resolve;
mod saver;
mod sender;
