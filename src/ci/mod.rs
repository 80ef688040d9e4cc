//! From a CI event to its workflow: plan and comment, or apply and report.

pub mod approvals;
pub mod comments;
pub mod dispatch;
pub mod drift_issue;
mod event;
pub mod job;
pub mod job_output;
pub mod multi_job;
pub mod on_default_branch;
pub mod on_pull_request;

pub use dispatch::{run, waves};
pub use job::{Invocation, JobResult, Work};
pub use job_output::annotations;
