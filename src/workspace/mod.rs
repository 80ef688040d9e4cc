//! Plans and applies OpenTofu Workspaces by running `tofu`.

mod apply;
mod as_applied;
mod context;
mod diff;
pub mod environment;
mod fingerprint;
mod inputs;
pub mod module;
mod outputs;
mod plan;
mod removal;
mod run;
mod saver;
mod step;
mod stored;
pub mod tofu;
mod validate;

pub use as_applied::check_drift;
pub use context::{Tools, WorkspaceContext};
pub use plan::{Parents, PlanMode, plan};
pub use removal::plan_removal;
pub use step::{WorkspaceRemoval, WorkspaceStep};
pub use stored::parts::{SealedWorkspace, WorkspaceIndex, import};
pub use stored::unconfirmed::settle;
pub use validate::{check_local_modules, tofu_version};
