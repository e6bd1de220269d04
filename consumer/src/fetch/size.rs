//! Whether to ask for small responses, or for all that memory allows.
//!
//! A small response is still in cache when it is decoded, which saves about a tenth of the CPU. A
//! large one makes better use of a round trip to a broker that is far away, or slow.

use std::time::Duration;

const SMALL: usize = 2 << 20;
/// From this many partitions on, a broker's work for each request outweighs what is saved.
const MANY_PARTITIONS: usize = 256;
/// A response is late if the application has waited this long for it.
const LATE: Duration = Duration::from_millis(2);
/// A late response adds this much lateness, and a timely one takes one away. So responses are small
/// for as long as no more than one in five is late.
const LATE_WEIGHT: u32 = 4;
const TOO_LATE: u32 = 2 * LATE_WEIGHT;

#[derive(Debug, Default)]
pub(super) struct FetchSize {
    lateness: u32,
}

impl FetchSize {
    /// How much of the `allowance` to ask for from so many `partitions`.
    pub(super) fn size(&self, allowance: usize, partitions: usize) -> usize {
        match self.lateness >= TOO_LATE || partitions >= MANY_PARTITIONS {
            true => allowance,
            false => allowance.min(SMALL),
        }
    }

    /// Notes a response of `bytes`, which the application has `waited` for.
    pub(super) fn received(&mut self, bytes: usize, waited: Duration) {
        self.lateness = match waited >= LATE {
            // Asking for more would not have brought more.
            true if bytes < SMALL / 2 => self.lateness,
            true => (self.lateness + LATE_WEIGHT).min(2 * TOO_LATE),
            false => self.lateness.saturating_sub(1),
        };
    }
}
