//! `plan --live`: asks the server what it would make of a plan's changes.

pub mod fields;
pub mod findings;
