//! Applies a plan: decides what may start, runs it, then reports and records the endings.

pub mod execute;
pub mod record_project;
pub mod record_status;
pub mod report;
pub mod run;
