//! Approval rules and checks.

mod bad_input;
mod checks;
mod on_a_forge;
mod story;
mod wherever_a_change_runs;
