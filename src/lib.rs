//! Countersign plans Vault and OpenTofu changes on a pull request, and applies what was approved
//! on merge. Its interface is the command line; `docs/architecture.md` describes the inside.

mod approval;
mod base;
mod ci;
mod cli;
mod engine;
mod forge;
#[cfg(test)]
mod fuzz;
mod git;
mod input;
mod model;
mod render;
mod secrets;
mod state;
#[cfg(test)]
mod testing;
mod unit;
mod vault;
mod vault_api;
mod workspace;

pub use cli::run;
