//! Progress reporting and cancellation: how a run reports to its caller, and how the caller stops
//! it.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

/// The grace period: how long work in progress may continue after a signal. GitHub sends its next
/// signal after 7.5 seconds, and the rest of that time is needed to save the state.
const GRACE: Duration = Duration::from_secs(4);
/// The timeout for the final save of the state, counted from the signal.
pub const LAST_SAVE: Duration = Duration::from_secs(20);

pub trait Progress {
    /// `total` changes are about to be applied.
    fn begin(&self, total: usize);
    /// The change to `name` has been applied.
    fn advance(&self, name: &str);
    /// Logs one line. The caller has already redacted secrets from it.
    fn log(&self, subject: &str, line: &str);
    fn end(&self);
}

/// A cancellation flag that remembers when it was first set. Once it is set, the run should start
/// no new work and save what it has done.
#[derive(Clone, Default)]
pub struct Cancel(watch::Sender<Option<Instant>>);

impl Cancel {
    pub fn request(&self) {
        self.0.send_modify(|since| _ = since.get_or_insert_with(Instant::now));
    }

    pub fn is_requested(&self) -> bool {
        self.0.borrow().is_some()
    }

    pub async fn requested(&self) {
        // `self` keeps the channel open, so the wait ends only when cancellation is requested.
        let _ = self.0.subscribe().wait_for(Option::is_some).await;
    }

    /// Waits until `delay` has passed since cancellation was first requested.
    pub async fn after(&self, delay: Duration) {
        self.requested().await;
        let since = self.0.borrow().unwrap_or_else(Instant::now);
        tokio::time::sleep_until(since + delay).await;
    }

    /// Whether cancellation was requested and the grace period has run out.
    pub fn is_overdue(&self) -> bool {
        self.0.borrow().is_some_and(|since| since.elapsed() >= GRACE)
    }

    /// Runs `work`. If the grace period runs out first, drops `work` unfinished and returns `None`.
    pub async fn within_grace<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        if self.is_overdue() {
            return None;
        }
        tokio::select! {
            biased;
            result = work => Some(result),
            () = self.after(GRACE) => None,
        }
    }
}
