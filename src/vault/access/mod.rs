//! Who may do what in Vault, worked out from manifests or from the state alone.
//!
//! | Files | Answer |
//! |---|---|
//! | `hcl`, `policy`, `pattern`, `templated`, `listed`, `login` | What does a policy or a role say? |
//! | `declared`, `diff`, `new_ground` | What is the access diff of one change, and which alarms does it raise? |
//! | `region`, `region_index` | Which few paths stand for all that a pattern matches? |
//! | `acl`, `token` | What may a token with these policies do? |
//! | `part`, `assembly`, `estate` | Which principals are there, and which policies does each have? |
//! | `doors`, `escalation`, `stance` | What more can a principal get? |
//! | `proof`, `query`, `gains` | Does an access test hold? Who reaches a path? Who gains by a change? |

mod acl;
mod assembly;
pub mod declared;
mod diff;
mod doors;
mod escalation;
pub mod estate;
pub mod gains;
mod hcl;
pub mod listed;
pub mod login;
mod new_ground;
pub mod part;
mod pattern;
pub mod policy;
pub mod proof;
pub mod query;
pub mod region;
mod region_index;
mod stance;
mod templated;
#[cfg(test)]
mod tests;
mod token;

#[cfg(test)]
pub use declared::of_texts;
