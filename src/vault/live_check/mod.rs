//! `plan --live`: checks a plan's changes against the server, without writing anything.

pub mod fields;
pub mod findings;
