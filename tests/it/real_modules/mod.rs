//! Modules as other people write them, with the real `tofu`.

mod backends;
mod copies;
mod diffs;
mod inputs;
mod lasting_approvals;
mod layouts;
mod outlines;
mod pins;
mod programs;

/// Waits until `plantimestamp()` gives another value.
fn next_second() {
    std::thread::sleep(std::time::Duration::from_secs(1));
}
