//! `countersign import` and `state import`: bring objects that already exist in Vault under
//! Countersign's management.

pub mod drafts;
pub mod gitops;
pub mod lister;
pub mod listing;
pub mod minimal_body;
