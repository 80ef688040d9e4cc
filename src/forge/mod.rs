//! GitHub, GitLab and Gitea behind one trait. User names are lower case throughout.

mod api;
pub mod connect;
pub mod contract;
mod gitea;
mod github;
mod github_artifacts;
pub mod github_like;
mod gitlab;
mod gitlab_packages;
mod host;

pub use contract::{
    CheckState, Comment, CommitStatus, Forge, Issue, PullRequest, Review, Stance, Topic,
};
pub use host::{Flavor, Host};
