//! Git, through the `git` command. The user's repository is only ever read; fetching, merging
//! and committing happen in a [`Scratch`] repository.

pub mod ancestry;
pub mod checkout;
pub mod command;
pub mod merge;
pub mod repo;
mod scratch;

pub use command::version;
pub use repo::{ForgeLogin, Remote, Repo, is_commit_id};
pub use scratch::Scratch;
