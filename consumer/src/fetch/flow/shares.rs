//! How one broker's response is shared among its partitions.

use super::{limits::Limits, window::Window};
use crate::partitions::Partition;

/// What other clients ask of each partition.
const USUAL_SHARE: usize = 1 << 20;
/// Below this, the cost of a partition's place in a response outweighs the memory that is saved.
const SMALLEST_SHARE: usize = 128 << 10;
/// From this many partitions on, a broker's work for each request calls for large responses.
const MANY_PARTITIONS: usize = 256;
/// A window that has grown is divided among at most this many partitions, so that a few busy ones
/// among many quiet ones can fill it.
const BUSY_PARTITIONS: usize = 4;

/// It changes seldom, and each change makes a fetch list all of its partitions again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Shares {
    response_bytes: usize,
    partition_bytes: usize,
    /// The partition's size was given, or the broker must gather `fetch.min.bytes` from it.
    is_exact: bool,
    reader_is_fast: bool,
    spares_open_transactions: bool,
}

impl Shares {
    /// `partitions` are routed to this broker, out of all that are `assigned`.
    pub(super) fn new(
        limits: &Limits,
        bound: usize,
        brokers: usize,
        window: &Window,
        partitions: usize,
        assigned: usize,
        reader_is_fast: bool,
    ) -> Self {
        let for_many = if partitions >= MANY_PARTITIONS { bound / 4 / brokers } else { 0 };
        let adapted = window.size().max(for_many).min(limits.largest_response);
        let response_bytes = (limits.response.unwrap_or(adapted.max(limits.smallest_response())))
            .min(bound / 2 / brokers)
            .max(1);

        // Behind a slow reader, memory that one partition takes is gone for long. So all partitions
        // together then take a small part of the bound, and one that wakes up always finds room.
        let share = match window.grown() {
            Some(size) => USUAL_SHARE.max(size / partitions.clamp(1, BUSY_PARTITIONS)),
            None if reader_is_fast => USUAL_SHARE,
            None => (bound / 8 / assigned.max(1)).clamp(SMALLEST_SHARE, USUAL_SHARE),
        };
        let for_minimum = 2 * limits.minimum;
        Self {
            response_bytes,
            partition_bytes: limits.partition.unwrap_or(share.max(for_minimum)).min(response_bytes),
            is_exact: limits.partition.is_some() || for_minimum > share,
            reader_is_fast,
            spares_open_transactions: window.charges_in_advance(),
        }
    }

    pub(crate) fn response_bytes(&self) -> usize {
        self.response_bytes
    }

    pub(super) fn reader_is_fast(&self) -> bool {
        self.reader_is_fast
    }

    /// How much to ask of `partition`, or `None` if it has enough. `has_room_ahead` says whether one
    /// that still has data may be given more.
    pub(crate) fn of(
        &self,
        partition: &Partition,
        window: &Window,
        has_room_ahead: bool,
    ) -> Option<usize> {
        // Until a partition has had data, its batches are taken to be like its neighbours'.
        let limit = self.limit(match partition.batch_bytes() {
            0 => window.batch_bytes(),
            own => own,
        });
        let has_enough = match partition.prefetched_bytes() {
            // Its buffer was taken from it, and nothing of it could be handed out now.
            0 => partition.is_blocked(),
            // The records that wait for their acks will last a slow reader longer than a round trip.
            _ if partition.is_blocked() && !self.reader_is_fast => true,
            bytes => !has_room_ahead || bytes > limit.max(partition.batch_bytes()),
        };
        let is_spared = self.spares_open_transactions && partition.awaits_transaction();
        (!has_enough).then_some(if is_spared { 1 } else { limit })
    }

    /// A broker cuts the last batch short at the limit, and that part is fetched again. So a limit
    /// that adapts is a whole number of the partition's batches, with a little to spare.
    fn limit(&self, batch_bytes: usize) -> usize {
        match self.partition_bytes.checked_div(batch_bytes) {
            Some(batches @ ..32) if !self.is_exact => {
                batches.max(1) * batch_bytes + batch_bytes / 64
            }
            _ => self.partition_bytes,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        ConsumerConfig,
        partitions::testing::{Fixture, name},
    };

    const MIB: usize = 1 << 20;

    fn shares(config: ConsumerConfig, partitions: usize, reader_is_fast: bool) -> Shares {
        let limits = Limits::new(&config.into_settings().unwrap());
        let (bound, window) = (limits.bound(partitions, 1), Window::default());
        Shares::new(&limits, bound, 1, &window, partitions, partitions, reader_is_fast)
    }

    fn defaults() -> ConsumerConfig {
        ConsumerConfig::new("localhost:9092")
    }

    #[test]
    fn a_slow_readers_partitions_take_little_each() {
        let sizes = [1, 16, 64].map(|count| shares(defaults(), count, false).partition_bytes);
        assert_eq!(sizes, [MIB, MIB / 2, MIB / 8]);
        assert_eq!(shares(defaults(), 64, true).partition_bytes, MIB);
    }

    #[test]
    fn a_limit_holds_whole_batches_unless_it_was_given() {
        let limits =
            [0, 16_000, 320_000, 3_200_000].map(|it| shares(defaults(), 1, true).limit(it));
        assert_eq!(limits, [MIB, MIB, 965_000, 3_250_000]);
        let given = shares(defaults().max_partition_fetch_bytes(100 * MIB), 1, false);
        assert_eq!((given.limit(320_000), given.response_bytes), (100 * MIB, 100 * MIB));
    }

    #[test]
    fn a_partition_is_fetched_while_it_has_at_most_one_response_left() {
        let shares = shares(defaults().max_partition_fetch_bytes(100), 1, true);
        let mut fixture = Fixture::new(1);
        let mut asked = || {
            let partition = fixture.table.get(&name(0)).unwrap();
            let asked =
                [true, false].map(|room| shares.of(partition, &Window::default(), room).is_some());
            fixture.feed(0, 100);
            asked
        };
        assert_eq!([asked(), asked(), asked()], [[true, true], [true, false], [false, false]]);
    }
}
