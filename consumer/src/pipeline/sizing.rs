//! How many records go into a transaction.

use std::time::Duration;

/// Aims for transactions that take the commit interval to transform: long enough to spread the
/// cost of a commit, and short enough not to hold up readers and rebalances.
#[derive(Debug)]
pub(super) struct Sizing {
    pub(super) interval: Duration,
    most: usize,
    next: usize,
}

impl Sizing {
    pub(super) fn new(most: usize) -> Self {
        Self { interval: Duration::from_millis(100), most, next: most.min(32) }
    }

    pub(super) fn next(&self) -> usize {
        self.next
    }

    /// When a transaction whose records turn out slow is ended early. The rest are fetched again.
    pub(super) fn cutoff(&self) -> Duration {
        self.interval.saturating_mul(4)
    }

    /// A transaction may fail for its size, such as by a timeout, and would then fail for ever.
    pub(super) fn failed(&mut self, records: usize) {
        self.next = (records / 2).max(1);
    }

    pub(super) fn observe(&mut self, records: usize, took: Duration) {
        let fitting = match took.is_zero() {
            true => usize::MAX,
            false => (records as f64 * self.interval.div_duration_f64(took)) as usize,
        };
        self.next = fitting.min(self.next.saturating_mul(4)).clamp(1, self.most);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_grows_in_steps_and_shrinks_at_once() {
        let mut sizing = Sizing::new(1000);
        let sizes = [1, 1, 1, 1, 10_000, 2_000_000].map(|micros_each| {
            sizing
                .observe(sizing.next(), Duration::from_micros(micros_each * sizing.next() as u64));
            sizing.next()
        });
        assert_eq!(sizes, [128, 512, 1000, 1000, 10, 1]);
    }
}
