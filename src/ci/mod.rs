//! `countersign ci`: reads the CI event, then plans and comments on a pull request, or applies and
//! reports on the default branch.

mod approval_request;
mod approvals;
mod comments;
mod dispatch;
mod drift_issue;
mod event;
mod failure_issue;
mod issues;
mod job;
mod job_output;
mod multi_job;
mod on_default_branch;
mod on_pull_request;
mod operations;
mod post_result;
mod teams;

pub use dispatch::{run, waves};
pub use job::{Invocation, Work};
pub use job_output::annotations;
