//! Where state is kept. A store moves bytes; it neither reads nor trusts them.

mod artifact;
pub mod contract;
mod git;
mod local;

pub use artifact::{ArtifactService, ArtifactStore};
pub use contract::{HEAD_FILE, Saved, Snapshot, Store};
pub use git::GitStore;
pub use local::LocalStore;
