//! Builds the plan that `plan`, `apply` and `refresh` all use.

pub mod builder;
pub mod follow_ups;
pub mod live_check;
pub mod order;
pub mod repairs;
pub mod select;
pub mod step;
pub mod waves;
