//! Applies a plan: decides what may start, runs it, then reports and records how each step ended.

mod endings;
mod execute;
pub mod guards;
mod logging;
mod record;
mod report;
pub mod run;
mod status;
#[cfg(test)]
mod tests;
pub mod turn;
mod unlock;
