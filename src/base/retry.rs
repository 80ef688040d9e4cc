//! Trying again after a pause. `backon` computes the pauses, and this is the one loop around them.

use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBuilder};

use super::error::{Error, Result};

/// What one try came to.
pub enum Try<T> {
    Done(T),
    /// Try again after the next pause. If no try is left, this is the error.
    Again(Error),
    /// The same, after the pause that the server has asked for.
    AgainAfter(Duration, Error),
}

/// Pauses without end, doubling from 100 ms to 5 s. Jitter takes up to half off each, so that runs
/// which collided do not collide again.
pub fn pauses() -> impl Iterator<Item = Duration> {
    pauses_up_to(Duration::from_secs(5))
}

pub fn pauses_up_to(longest: Duration) -> impl Iterator<Item = Duration> {
    // `backon` adds its jitter, up to as much again, on top of these.
    let pauses = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(50))
        .with_max_delay(longest / 2);
    pauses.with_jitter().without_max_times().build()
}

/// The pauses between `count` tries.
pub fn tries(count: usize) -> impl Iterator<Item = Duration> {
    pauses().take(count.saturating_sub(1))
}

/// Pauses until `timeout` has passed, counted from now. For waiting on a server's background work.
pub fn for_up_to(timeout: Duration) -> impl Iterator<Item = Duration> {
    let start = Instant::now();
    pauses().take_while(move |_| start.elapsed() < timeout)
}

/// Calls `attempt` until it is done, fails for good, or `pauses` run out.
pub async fn retry<T>(
    mut pauses: impl Iterator<Item = Duration>,
    mut attempt: impl AsyncFnMut() -> Result<Try<T>>,
) -> Result<T> {
    loop {
        let pause = match attempt().await? {
            Try::Done(value) => return Ok(value),
            Try::Again(error) => pauses.next().ok_or(error)?,
            Try::AgainAfter(asked, error) => pauses.next().map(|_| asked).ok_or(error)?,
        };
        tokio::time::sleep(pause).await;
    }
}

/// Whether a request may be sent again when it is not known to have failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Repeat {
    Safe,
    Never,
}
