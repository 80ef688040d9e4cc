//! Snapshots of what the release prints and posts, so that a change to any of it is a decision.
//!
//! A snapshot that differs fails its test, and no file is written. To accept the difference, run
//! `INSTA_UPDATE=always cargo test --test it released::` and read the diff of `snapshots/`.

mod recorder;
mod sample;

mod apply;
mod comments;
mod doctor;
mod examples;
mod help;
mod plan;
mod refresh;
mod shared_comments;
mod state;
mod validate;
