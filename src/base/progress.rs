//! How a run tells its caller what it is doing, and how the caller tells it to stop.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

/// How long work that is under way may go on after a signal. GitHub sends its next signal after
/// 7.5 seconds, and the rest of that time is for saving.
const GRACE: Duration = Duration::from_secs(4);
/// How long after a signal the last save is given up.
pub const LAST_SAVE: Duration = Duration::from_secs(20);

pub trait Progress {
    /// `total` changes are about to be applied.
    fn begin(&self, total: usize);
    /// One of them ended.
    fn advance(&self, name: &str);
    /// One line for the log. Secrets are already out of it.
    fn log(&self, subject: &str, line: &str);
    fn end(&self);
}

/// Set once, when the run should start nothing new and save what it has.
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
        // `self` keeps the channel open, so this ends only on a request.
        let _ = self.0.subscribe().wait_for(Option::is_some).await;
    }

    /// Ends `delay` after the first request.
    pub async fn after(&self, delay: Duration) {
        self.requested().await;
        let since = self.0.borrow().unwrap_or_else(Instant::now);
        tokio::time::sleep_until(since + delay).await;
    }

    /// Whether the time for work that was under way is over.
    pub fn is_overdue(&self) -> bool {
        self.0.borrow().is_some_and(|since| since.elapsed() >= GRACE)
    }

    /// `None` if that time ran out first. `work` is then dropped where it stood.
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
