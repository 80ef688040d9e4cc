//! Carries out the steps of a Vault plan, and records their results.

pub mod applier;
pub mod confirm;
pub mod credentials;
pub mod deliver;
mod preflight;
pub mod remember;
pub mod removal;
pub mod requests;
pub mod resolve;
mod rotate;
mod saver;
mod sender;
