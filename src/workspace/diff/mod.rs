//! What OpenTofu's plan changes, attribute by attribute. The comment, the fingerprint and the check
//! of an outline all start from this one diff, so an approval covers what its reviewer was shown.

pub mod edits;
mod embedded;
pub mod guard;
pub mod items;
pub mod masked_plan;
pub mod outline;
pub mod show;
#[cfg(test)]
mod tests;
pub mod tree;
pub mod volatile;
