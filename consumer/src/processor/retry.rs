//! Whether and when a failed record is tried again.

use std::time::Duration;

use ottla_client::net::Backoff;

use crate::error::BoxError;

/// Longer than any process runs, and short enough to add to any `Instant`.
const LONGEST_PAUSE: Duration = Duration::from_secs(u32::MAX as u64);

pub(super) struct Retry {
    pub(super) limit: u32,
    pub(super) first_pause: Duration,
    pub(super) max_pause: Duration,
    pub(super) test: Box<dyn Fn(&BoxError) -> bool + Send + Sync>,
}

impl Default for Retry {
    fn default() -> Self {
        Self {
            limit: 5,
            first_pause: Duration::from_millis(100),
            max_pause: Duration::from_secs(10),
            test: Box::new(|_| true),
        }
    }
}

impl Retry {
    /// The pause after the attempt with this number has failed, unless it was the last.
    pub(super) fn pause(
        &self,
        attempt: u32,
        error: &BoxError,
        rng: &mut fastrand::Rng,
    ) -> Option<Duration> {
        (attempt <= self.limit && (self.test)(error)).then(|| {
            Backoff::new(self.first_pause, self.max_pause.min(LONGEST_PAUSE), rng.fork())
                .after(attempt - 1)
        })
    }
}
