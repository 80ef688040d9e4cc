//! Plans and applies OpenTofu Workspaces by running `tofu`.

mod apply;
mod as_applied;
mod context;
mod debug_log;
mod describe;
mod diff;
pub mod environment;
mod fingerprint;
mod identify;
mod inputs;
mod kept_owners;
mod listing;
pub mod module;
mod outputs;
mod overwrite;
mod plan;
mod preview;
mod removal;
mod run;
mod saved;
mod saver;
mod staleness;
mod state_moves;
mod step;
mod stored;
pub mod tofu;
mod upgrade;
mod validate;

pub use as_applied::check_drift;
pub use context::{Tools, WorkspaceContext};
pub use plan::{Parents, plan};
pub use removal::plan_removal;
pub use step::{PlanMode, WorkspaceRemoval, WorkspaceStep};
pub use stored::parts::{SealedWorkspace, WorkspaceIndex, import};
pub use stored::unconfirmed::settle;
pub use validate::{check_local_files, files_of, tofu_versions};
