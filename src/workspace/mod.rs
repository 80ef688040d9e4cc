//! Workspaces: what a change to one means, and how `tofu` carries it out.

mod apply;
pub mod as_applied;
pub mod context;
mod inputs;
pub mod module;
pub mod outputs;
mod plan;
pub mod removal;
pub mod run;
pub mod saver;
pub mod step;
pub mod stored;
pub mod tofu;
pub mod validate;

pub use context::{WorkspaceContext, Workspaces};
pub use step::{WorkspaceRemoval, WorkspaceStep};
pub use stored::parts::{SealedWorkspace, WorkspaceIndex, import};
pub use validate::{check_local_modules, tofu_version};
