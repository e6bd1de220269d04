//! Taking memory back from partitions that do not move, when others need it.

use std::time::Duration;

use tokio::time::Instant;

use super::table::PartitionTable;
use crate::error::Faults;

/// How long unfinished work may hold a buffer still before the buffer is dropped: when memory is
/// full, and when that only makes other partitions' responses larger.
const STUCK_WHEN_FULL: Duration = Duration::from_secs(3);
const STUCK: Duration = Duration::from_secs(30);

impl PartitionTable {
    /// Brings the prefetched memory down to `target` if it can, and drops no more than that takes.
    /// Otherwise returns when more could be dropped. Memory is full at `bound`.
    pub(crate) fn make_room(
        &mut self,
        target: usize,
        bound: usize,
        faults: &mut Faults,
        now: Instant,
    ) -> Option<Instant> {
        // Paused partitions go first, and then those that have not moved for longest.
        let mut stationary = Vec::new();
        for (name, partition) in self.partitions.iter_mut().filter(|(_, it)| it.has_prefetch()) {
            if partition.paused || partition.is_blocked() {
                // A small part of a response keeps all of it alive.
                partition.buffer.unshare(&self.books.memory);
                let blocked_since = partition.blocked_since.filter(|_| !partition.paused);
                stationary.push((blocked_since, name.clone()));
            }
        }
        stationary.sort_unstable();
        for (blocked_since, name) in stationary {
            if self.prefetched_bytes() <= target {
                break;
            }
            let patience = if self.prefetched_bytes() >= bound { STUCK_WHEN_FULL } else { STUCK };
            let stuck_at = blocked_since.map(|since| since + patience);
            if stuck_at.is_some_and(|at| now < at) {
                return stuck_at;
            }
            self.update([&name], faults, |entry| entry.drop_prefetch());
        }
        None
    }
}
