//! Whether the application reads so fast that prefetched memory turns over within seconds.

use std::time::Duration;

use tokio::time::Instant;

/// A reader is fast if it gets through this much within [`PERIOD`].
const BYTES: u64 = 8 << 20;
const PERIOD: Duration = Duration::from_secs(2);

/// A reader counts as slow until it has shown otherwise, so the first fill is a small one.
#[derive(Debug)]
pub(super) struct Pace {
    /// When the present measurement began, and how much had been read by then.
    since: (Instant, u64),
    is_fast: bool,
}

impl Pace {
    pub(super) fn new(now: Instant) -> Self {
        Self { since: (now, 0), is_fast: false }
    }

    /// `consumed` counts all fetched bytes that the application has read.
    pub(super) fn is_fast(&mut self, consumed: u64, now: Instant) -> bool {
        let (began, before) = self.since;
        let in_time = now <= began + PERIOD;
        if consumed - before >= BYTES || !in_time {
            (self.since, self.is_fast) = ((now, consumed), in_time);
        }
        self.is_fast
    }
}
