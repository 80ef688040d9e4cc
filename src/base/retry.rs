//! Retries with exponential backoff. `backon` computes the pauses, and [`retry`] is the loop that
//! uses them.

use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBuilder};

use super::duration;
use super::env::Env;
use super::error::{Error, Result};

/// The result of one attempt.
pub enum Try<T> {
    Done(T),
    /// Retry after the next pause. If no attempt is left, fail with this error.
    Again(Error),
    /// Like `Again`, but pause for as long as the server asked.
    AgainAfter(Duration, Error),
}

/// An endless series of pauses, doubling from 100 ms to 5 s. Jitter takes up to half off each, so
/// that runs which collided do not collide again.
pub fn pauses() -> impl Iterator<Item = Duration> {
    pauses_up_to(Duration::from_secs(5))
}

pub fn pauses_up_to(longest: Duration) -> impl Iterator<Item = Duration> {
    // The delays are halved here, because the jitter that `backon` adds can double them.
    let pauses = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(50))
        .with_max_delay(longest / 2);
    pauses.with_jitter().without_max_times().build()
}

/// The pauses between `count` tries.
pub fn tries(count: usize) -> impl Iterator<Item = Duration> {
    pauses().take(count.saturating_sub(1))
}

/// A series of pauses that ends once `timeout` has passed, counted from now. For polling a server's
/// background work.
pub fn for_up_to(timeout: Duration) -> impl Iterator<Item = Duration> {
    let start = Instant::now();
    pauses().take_while(move |_| start.elapsed() < timeout)
}

/// Calls `attempt` until it returns `Done` or `Err`, or `pauses` run out. An `Err` is not retried.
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

/// Whether a request may be retried when it is unknown if the first attempt took effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Repeat {
    Safe,
    Never,
}

/// How long to keep trying where a forge is known to need time: a minute, unless
/// `COUNTERSIGN_RETRY_TIME` says otherwise.
pub fn patience(env: &Env) -> Result<Duration> {
    const NAME: &str = "COUNTERSIGN_RETRY_TIME";
    let Some(text) = env.get(NAME) else { return Ok(Duration::from_secs(60)) };
    duration::parse(text.trim()).ok_or_else(|| {
        Error::new(format!("{NAME} is not valid"), "set it to a duration such as 60s")
    })
}
