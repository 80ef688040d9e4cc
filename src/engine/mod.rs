//! Plans, applies and refreshes over the whole graph, and looks after the state.

pub mod apply;
pub mod commands;
pub mod plan;
pub mod project;
mod schedule;

pub use apply::run::{ApplyOptions, Approver, apply};
pub use plan::builder::{Live, PlanOptions, Preview, plan};
pub use project::folder::Project;
pub use project::loaded::Loaded;
