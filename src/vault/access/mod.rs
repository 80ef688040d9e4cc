//! Access diffs: how a change to a policy, or to the policies of a role, group or entity, alters
//! what tokens may do. They are computed from masked manifests alone, and never fail a plan.

pub mod declared;
mod diff;
mod hcl;
mod listed;
mod login;
mod new_ground;
mod pattern;
mod policy;

#[cfg(test)]
pub use declared::of_texts;
mod templated;
