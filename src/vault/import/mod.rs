//! `countersign import` and `state import`: takes over what exists already.

pub mod drafts;
pub mod gitops;
pub mod listing;
pub mod minimal_body;
