//! Access diffs: what a change to a policy, or to who carries one, lets tokens do. They are made
//! from masked manifests alone, and never stop a plan.

pub mod declared;
mod diff;
mod hcl;
mod pattern;
mod policy;

#[cfg(test)]
pub use declared::of_texts;
