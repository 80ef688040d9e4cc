//! The Vault unit: plans changes to Vault resources, applies them, and compares the state with what
//! is on the server.

pub mod access;
pub mod apply;
mod compare;
pub mod drift;
pub mod handover;
pub mod import;
pub mod issued;
pub mod lints;
pub mod live_check;
pub mod paths;
pub mod plan;
pub mod rehearsal;
pub mod server;
pub mod stored;
pub mod working_state;

pub use apply::applier::Applier;
pub use drift::check::{DriftChecker, DriftFindings};
pub use drift::repair::plan_repair;
pub use lints::{check_credentials, lints};
pub use live_check::findings::LiveChecker;
pub use paths::hierarchy::{check_writers, implied_edges};
pub use plan::change::applied_diff;
pub use plan::owners::Owners;
pub use plan::planner::Planner;
pub use plan::step::{VaultPlan, VaultRemoval, VaultWrite};
pub use stored::index::VaultIndex;
pub use working_state::WorkingState;
