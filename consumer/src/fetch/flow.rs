//! How much may be fetched ahead of the application.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use ottla_client::metadata::NodeId;
use tokio::time::Instant;

use crate::{
    config::Settings,
    error::Faults,
    partitions::{Delivery, PartitionTable},
};

/// How long unfinished work may hold a buffer still before others can have its memory.
const STUCK: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(crate) struct FlowControl {
    settings: Arc<Settings>,
    /// The brokers that have partitions to fetch.
    busy_sources: BTreeSet<NodeId>,
}

impl FlowControl {
    pub(crate) fn new(settings: Arc<Settings>) -> Self {
        Self { settings, busy_sources: BTreeSet::new() }
    }

    pub(super) fn set_busy(&mut self, node: NodeId, is_busy: bool) {
        match is_busy {
            true => self.busy_sources.insert(node),
            false => self.busy_sources.remove(&node),
        };
    }

    fn budget(&self, table: &PartitionTable) -> usize {
        let settings = &self.settings;
        let shares = settings.prefetch_partition_bytes.saturating_mul(table.len());
        shares.max(settings.prefetch_min_bytes).min(settings.prefetch_max_bytes)
    }

    /// Whether blocks that are decoded ahead of `poll` leave room for more.
    pub(crate) fn may_decode_ahead(&self, table: &PartitionTable) -> bool {
        table.decoded_bytes() < self.budget(table) / 2
    }

    /// The most that one broker may be asked for now. Otherwise, when to ask again at the latest.
    ///
    /// There is always room for every broker to answer at once, so nothing is reserved while a
    /// fetch waits for data.
    pub(super) fn allowance(
        &self,
        table: &mut PartitionTable,
        delivery: &mut Delivery,
        faults: &mut Faults,
        now: Instant,
    ) -> Result<usize, Option<Instant>> {
        let budget = self.budget(table);
        let brokers = self.busy_sources.len().max(1);
        let one_partition = self.settings.max_partition_fetch_bytes.min(budget / 2 / brokers);
        let size = (budget / 4 / brokers)
            .max(one_partition)
            .min(self.settings.fetch_max_bytes)
            .min(self.settings.max_response_bytes / 2)
            .max(1);
        let mut has_room = table.prefetched_bytes() + brokers * size <= budget;
        let mut recheck = None;
        if !has_room && delivery.starved_for(now).is_some() {
            recheck = table.make_room(STUCK, faults, now);
            has_room = table.prefetched_bytes() < budget;
        }
        if !has_room {
            delivery.watch_for_room();
        }
        if has_room { Ok(size) } else { Err(recheck) }
    }
}
