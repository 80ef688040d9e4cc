//! From a CI event to its work: plan and comment, or apply and report.

mod approvals;
mod comments;
mod dispatch;
mod drift_issue;
mod event;
mod job;
mod job_output;
mod multi_job;
mod on_default_branch;
mod on_pull_request;
mod post_result;

pub use dispatch::{run, waves};
pub use job::{Invocation, Work};
pub use job_output::annotations;
