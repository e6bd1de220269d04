//! Flow control: how much is fetched ahead of the application. This is where a fetch is sized.
//!
//! It does no I/O, and makes three decisions:
//!
//! | Decision | Made by | Rule |
//! |---|---|---|
//! | How large a response may be | a broker's [`Window`] | Small, unless the application keeps waiting for a distant broker |
//! | Which partitions are asked for, and for how much | [`Shares`] | One that is empty, or whose last data is being read |
//! | Whether there is memory for a fetch | [`FlowControl::allowance`] | Every broker could answer at once within the bound |
//!
//! So a slow reader holds little of each partition, and a fast one far away gets large responses.
//! What is fetched is kept, unless a partition that does not move has memory that others need.

mod limits;
mod pace;
mod shares;
mod window;

use std::collections::BTreeMap;

use ottla_client::metadata::NodeId;
use tokio::time::Instant;

use self::{limits::Limits, pace::Pace};
pub(super) use self::{
    shares::Shares,
    window::{Arrival, Window},
};
use crate::{
    config::Settings,
    error::Faults,
    partitions::{Delivery, PartitionTable},
};

/// A fast reader gains nothing from more than two responses of each broker, and this.
const SLACK_BYTES: usize = 4 << 20;

#[derive(Debug)]
pub(crate) struct FlowControl {
    limits: Limits,
    pace: Pace,
    /// The brokers that have partitions to fetch, and the size of their responses.
    brokers: BTreeMap<NodeId, usize>,
}

impl FlowControl {
    pub(crate) fn new(settings: &Settings, now: Instant) -> Self {
        Self { limits: Limits::new(settings), pace: Pace::new(now), brokers: BTreeMap::new() }
    }

    /// Traces each given fetch size that a given prefetch bound does not leave room for.
    pub(crate) fn warn_of_contradictions(settings: &Settings) {
        for (size, bound) in limits::contradictions(settings) {
            tracing::warn!(
                "`{size}` is more than `{bound}` leaves room for, so fetches are smaller"
            );
        }
    }

    pub(super) fn set_has_partitions(&mut self, node: NodeId, has_partitions: bool) {
        match has_partitions {
            true => _ = self.brokers.entry(node).or_default(),
            false => _ = self.brokers.remove(&node),
        }
    }

    pub(crate) fn fetches_from(&self, node: NodeId) -> bool {
        self.brokers.contains_key(&node)
    }

    fn brokers(&self) -> usize {
        self.brokers.len().max(1)
    }

    fn bound(&self, table: &PartitionTable) -> usize {
        self.limits.bound(table.len(), self.brokers())
    }

    /// Whether blocks that are decoded ahead of `poll` leave room for more.
    pub(crate) fn may_decode_ahead(&self, table: &PartitionTable) -> bool {
        table.decoded_bytes() < (self.bound(table) / 2).min(table.len().max(2) << 20)
    }

    /// The most that a broker's window may grow to. One response is read while the next arrives, and
    /// the buffer of a third waits in the pool.
    pub(super) fn largest_window(&self, table: &PartitionTable) -> usize {
        self.bound(table) / 3 / self.brokers()
    }

    /// What a broker with this `window` and so many `partitions` is asked for.
    pub(super) fn shares(
        &mut self,
        node: NodeId,
        window: &Window,
        partitions: usize,
        table: &PartitionTable,
        delivery: &Delivery,
        now: Instant,
    ) -> Shares {
        let reader_is_fast = self.pace.is_fast(delivery.consumed_bytes(), now);
        let (bound, brokers) = (self.bound(table), self.brokers());
        let shares = Shares::new(
            &self.limits,
            bound,
            brokers,
            window,
            partitions,
            table.len(),
            reader_is_fast,
        );
        self.brokers.entry(node).and_modify(|size| *size = shares.response_bytes());
        shares
    }

    /// Every broker is held to this size when it waits for memory. Were each held to its own, some
    /// would keep the memory at a level at which the others never fetch.
    fn largest_response(&self, shares: &Shares) -> usize {
        self.brokers.values().copied().fold(shares.response_bytes(), usize::max)
    }

    /// Whether partitions that still have data may be fetched again.
    pub(super) fn has_room_ahead(
        &self,
        shares: &Shares,
        table: &PartitionTable,
        delivery: &Delivery,
    ) -> bool {
        // Memory that partitions take ahead of their need must not keep empty ones waiting.
        table.prefetched_bytes() < self.enough(shares) + self.bound(table) / 8
            && delivery.moving_bytes(table) < self.enough(shares)
    }

    fn enough(&self, shares: &Shares) -> usize {
        (2 * self.brokers())
            .saturating_mul(self.largest_response(shares))
            .saturating_add(SLACK_BYTES)
    }

    /// The most that one broker may be asked for now. Otherwise, when to ask again at the latest.
    ///
    /// There is always room for every broker to answer at once. So nothing is reserved while a fetch
    /// waits for data, and a quiet broker keeps no other from being asked.
    pub(super) fn allowance(
        &self,
        shares: &Shares,
        table: &mut PartitionTable,
        delivery: &mut Delivery,
        faults: &mut Faults,
        now: Instant,
    ) -> Result<usize, Option<Instant>> {
        let (bound, brokers, size) = (self.bound(table), self.brokers(), shares.response_bytes());
        delivery.set_memory_bound(bound);
        // A response's envelope, and the indexes of what is decoded, come on top of what is asked for.
        let bound = bound - bound / 64;
        // Rounded up, or a bound below the number of brokers would let nothing be fetched.
        let room = |table: &PartitionTable| {
            bound.saturating_sub(table.prefetched_bytes()).div_ceil(brokers)
        };
        let mut recheck = None;
        let size = if delivery.starved_for(now).is_some() {
            // The application has nothing to read, so all memory is in buffers that do not move.
            if room(table) < size {
                recheck = table.make_room(bound.saturating_sub(brokers * size), bound, faults, now);
            }
            size.min(room(table))
        } else if shares.reader_is_fast() && delivery.moving_bytes(table) >= self.enough(shares) {
            0
        } else {
            // Waiting for the whole size keeps responses from shrinking to a batch each.
            if self.largest_response(shares) <= room(table) { size } else { 0 }
        };
        if size == 0 {
            delivery.watch_for_room();
            return Err(recheck);
        }
        Ok(size)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::{
        ConsumerConfig,
        partitions::testing::{Fixture, name},
    };

    fn allowance(fixture: &mut Fixture, after: Duration) -> Result<usize, Option<Instant>> {
        let Fixture { settings, table, delivery, faults, now, .. } = fixture;
        let mut flow = FlowControl::new(settings, *now);
        let shares = flow.shares(NodeId(0), &Window::default(), table.len(), table, delivery, *now);
        flow.allowance(&shares, table, delivery, faults, *now + after)
    }

    /// Two partitions, of which the first has filled a small bound.
    fn full() -> Fixture {
        let config = ConsumerConfig::new("localhost:9092").prefetch_max_bytes(1000);
        let mut fixture = Fixture::with(2, config.max_unacked_records(2));
        fixture.feed(0, 500);
        fixture
    }

    #[test]
    fn a_fetch_waits_for_memory_while_the_application_has_records_to_read() {
        let mut fixture = full();
        assert_eq!(allowance(&mut fixture, Duration::from_secs(60)), Err(None));
        fixture.poll(500, false);
        assert_eq!(allowance(&mut fixture, Duration::ZERO), Ok(500));
    }

    #[test]
    fn a_paused_partition_gives_its_memory_up_once_the_application_waits() {
        let mut fixture = full();
        fixture.entry(&name(0)).set_paused(true);
        assert_eq!(allowance(&mut fixture, Duration::ZERO), Err(None));
        fixture.poll(1, false);
        assert_eq!(allowance(&mut fixture, Duration::ZERO), Ok(500));
    }

    #[test]
    fn a_partition_with_unfinished_work_keeps_its_memory_until_it_is_stuck() {
        let mut fixture = full();
        let _unfinished = [fixture.poll(10, true), fixture.poll(10, true)];
        let Err(Some(stuck_at)) = allowance(&mut fixture, Duration::ZERO) else { panic!() };
        let after = stuck_at - fixture.now;
        assert_eq!(allowance(&mut fixture, after), Ok(500));
    }
}
