//! Modules as other people write them, with the real `tofu`.

mod backends;
mod copies;
mod diffs;
mod lasting_approvals;
mod layouts;
mod outlines;
mod pins;
mod programs;
