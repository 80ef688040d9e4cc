//! Rehearsal: tries a plan's changes on a throwaway server, with no credentials and no network.

pub mod access;
mod excuses;
pub mod server;
pub mod stage;
mod stand_ins;
