//! Where each real forge differs from what one would expect. The fakes behave as the forges' own docs
//! and source say.

mod gitea;
mod github;
mod gitlab;
mod workflows;
