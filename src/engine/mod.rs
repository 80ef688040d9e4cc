//! Plans, applies and refreshes over the whole graph, and looks after the state.

pub mod apply;
mod checks;
pub mod commands;
pub mod plan;
pub mod project;

pub use apply::guards::OldCommit;
pub use apply::run::{ApplyOptions, ApprovalSource, apply};
pub use apply::turn::Turn;
pub use plan::dry_run::{LiveCheck, dry_run, dry_run_all};
pub use plan::request::{Depth, PlanRequest};
pub use project::folder::Project;
pub use project::loaded::Loaded;
pub use project::source::Source;
