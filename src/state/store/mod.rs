//! The stores that keep the state. A store only loads and saves files; `state::verified` checks
//! them.

mod artifact;
pub mod contract;
mod git;
mod local;

pub use artifact::{ArtifactService, ArtifactStore};
pub use contract::{HEAD_FILE, Saved, Snapshot, Store};
pub use git::{GitOptions, GitStore};
pub use local::LocalStore;
