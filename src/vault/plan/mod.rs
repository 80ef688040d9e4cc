//! Plans Vault resources from the manifests and the readable index. No I/O.

pub mod access_diffs;
mod alarms;
mod cautions;
pub mod change;
pub mod diff;
pub mod facts;
mod own_login;
pub mod owners;
pub mod pair;
pub mod planner;
pub mod refusals;
mod removal;
pub mod rotation;
pub mod step;
mod template_gains;
#[cfg(test)]
mod tests;
