//! The stage between parsing and reading: turns YAML documents into the manifests that they stand
//! for in one environment. It fills in variables and files, and expands each use of a component.
//!
//! This stage sees the documents of all files at once. It works on YAML values, so no value can add
//! YAML, and its output is read exactly like what a user wrote.

pub mod component;
mod documents;
mod expander;
mod fill;
mod include;
mod ledger;
mod manifests;
mod parameters;
mod scope;
mod sort;

pub use expander::{Unread, expand};
