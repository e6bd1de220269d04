//! What to fetch from each broker, how much, and what to make of the answers.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use ottla_client::{
    metadata::{Leader, NodeId},
    reaction::Reaction,
};
use ottla_protocol::{ApiKey, ErrorCode, TopicId, TopicPartition, records::LogReader};
use tokio::time::Instant;

use super::{
    Source, State,
    buffer::{Charge, Meter},
    epoch::Epoch,
    partition::{Claim, Replica, Reset},
};
use crate::error::{Error, Failure};

/// How long unfinished work may hold a buffer still before others can have its memory.
const STUCK: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(super) struct Prefetch {
    /// Rises with every change to what is fetched from where, other than a fetch's own progress.
    layout: u64,
    pub(super) raw: Meter,
    pub(super) decoded: Meter,
    /// Brokers that were ever fetched from, and those that are now.
    pub(super) sources: BTreeSet<NodeId>,
    busy_sources: BTreeSet<NodeId>,
    /// Partitions that may have a buffer which is not moving.
    pub(super) parked: BTreeSet<TopicPartition>,
    /// A fetch waits for memory.
    pub(super) wants_room: bool,
    /// The last fetch that asked for memory was refused.
    is_short: bool,
}

/// One partition of a fetch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Want {
    pub(crate) epoch: Epoch,
    pub(crate) offset: i64,
    pub(crate) leader_epoch: Option<i32>,
    pub(crate) topic_id: TopicId,
}

/// Everything to fetch from one broker.
#[derive(Debug, Default)]
pub(crate) struct Plan {
    pub(crate) layout: u64,
    pub(crate) wants: BTreeMap<TopicPartition, Want>,
    /// Some of the broker's partitions are left out, and may come back at any moment.
    pub(crate) partial: bool,
    /// When the plan changes without anything else happening.
    pub(crate) expires: Option<Instant>,
}

/// One partition of a response.
#[derive(Debug)]
pub(crate) struct Fetched {
    pub(crate) name: TopicPartition,
    pub(crate) want: Want,
    /// The request named the topic by its id.
    pub(crate) by_id: bool,
    pub(crate) error: ErrorCode,
    pub(crate) leader_hint: Leader,
    pub(crate) replica: Option<NodeId>,
    pub(crate) log_end: Option<i64>,
    /// `None` if no bytes came.
    pub(crate) reader: Option<LogReader>,
}

impl Fetched {
    /// The offset after the data, if that gets anywhere. A malformed first batch gets nowhere.
    fn end_offset(&self) -> Option<i64> {
        self.reader.as_ref()?.end_offset().filter(|end| *end > self.want.offset)
    }
}

impl State {
    pub(super) fn layout_changed(&mut self) {
        self.prefetch.layout += 1;
        self.wake.fetchers = true;
    }

    pub(crate) fn layout(&self) -> u64 {
        self.prefetch.layout
    }

    pub(crate) fn fetch_sources(&self) -> &BTreeSet<NodeId> {
        &self.prefetch.sources
    }

    pub(crate) fn plan_fetch(&mut self, node: NodeId, now: Instant) -> Plan {
        let mut plan = Plan::default();
        let mut wants = Vec::new();
        let (mut sent_back, mut has_partitions) = (false, false);
        for (name, partition) in &mut self.partitions {
            if partition.route.source() != Some(node) || partition.claim != Claim::Held {
                continue;
            }
            if partition.leave_follower(self.prefetch.is_short, self.settings.metadata_max_age, now)
            {
                sent_back = true;
                continue;
            }
            has_partitions = true;
            let retry_at = partition.retry_at.filter(|at| now < *at);
            let replica_until = partition.route.replica.map(|replica| replica.until);
            plan.expires = [plan.expires, retry_at, replica_until].into_iter().flatten().min();
            if partition.is_fetchable(now) {
                let want = Want {
                    epoch: partition.epoch,
                    offset: partition.fetch_offset,
                    leader_epoch: partition.route.leader.epoch,
                    topic_id: partition.route.incarnation.unwrap_or_default().id,
                };
                wants.push((name.clone(), want));
            } else {
                plan.partial |= retry_at.is_none();
            }
        }
        if sent_back {
            self.layout_changed();
        }
        // Not if they are only paused, or pausing now and then would hide a fault for ever.
        if !has_partitions {
            self.faults.clear(&Source::Broker(node));
        }
        if wants.is_empty() {
            self.prefetch.busy_sources.remove(&node);
        } else {
            self.prefetch.busy_sources.insert(node);
        }
        Plan { layout: self.prefetch.layout, wants: wants.into_iter().collect(), ..plan }
    }

    fn prefetch_budget(&self) -> usize {
        let settings = &self.settings;
        let shares = settings.prefetch_partition_bytes.saturating_mul(self.partitions.len());
        shares.max(settings.prefetch_min_bytes).min(settings.prefetch_max_bytes)
    }

    pub(super) fn prefetched_bytes(&self) -> usize {
        self.prefetch.raw.bytes() + self.prefetch.decoded.bytes()
    }

    /// Whether blocks that are decoded ahead of `poll` leave room for more.
    pub(super) fn may_decode_ahead(&self) -> bool {
        self.prefetch.decoded.bytes() < self.prefetch_budget() / 2
    }

    /// The most that one broker may be asked for now. Otherwise, when to ask again at the latest.
    ///
    /// There is always room for every broker to answer at once, so nothing is reserved while a
    /// fetch waits for data.
    pub(crate) fn fetch_allowance(&mut self, now: Instant) -> Result<usize, Option<Instant>> {
        let budget = self.prefetch_budget();
        let brokers = self.prefetch.busy_sources.len().max(1);
        let one_partition = self.settings.max_partition_fetch_bytes.min(budget / 2 / brokers);
        let size = (budget / 4 / brokers)
            .max(one_partition)
            .min(self.settings.fetch_max_bytes)
            .min(self.settings.max_response_bytes / 2)
            .max(1);
        let mut has_room = self.prefetched_bytes() + brokers * size <= budget;
        let mut recheck = None;
        if !has_room && self.delivery.starved_since.is_some() {
            recheck = self.make_room(now);
            has_room = self.prefetched_bytes() < budget;
        }
        if std::mem::replace(&mut self.prefetch.is_short, !has_room) {
            self.faults.remember_fetches(now);
        }
        self.prefetch.wants_room |= !has_room;
        if has_room { Ok(size) } else { Err(recheck) }
    }

    /// The application has nothing to read, so memory is taken from buffers that are not moving.
    fn make_room(&mut self, now: Instant) -> Option<Instant> {
        let mut recheck = None;
        for name in std::mem::take(&mut self.prefetch.parked) {
            let Some(partition) = self.partitions.get_mut(&name).filter(|p| !p.buffer.is_empty())
            else {
                continue;
            };
            let stuck_at = partition.held_since.map(|since| since + STUCK);
            if partition.paused || stuck_at.is_some_and(|at| now >= at) {
                tracing::debug!(partition = %name, "dropping its prefetch to make room");
                partition.renew(self.last_epoch.next());
                self.layout_changed();
            } else if stuck_at.is_some() {
                partition.buffer.unshare(&self.prefetch.raw, &self.prefetch.decoded);
                recheck = recheck.into_iter().chain(stuck_at).min();
                self.prefetch.parked.insert(name);
            }
        }
        recheck
    }

    /// A broker cannot be fetched from. Its partitions may have moved, and followers are given up.
    pub(crate) fn fetch_failed(&mut self, node: NodeId, failure: Failure, now: Instant) {
        self.request_refresh();
        let mut sent_back = Vec::new();
        for (name, partition) in &mut self.partitions {
            let follower = partition.route.replica.take_if(|replica| replica.node == node);
            sent_back.extend(follower.map(|_| name.clone()));
        }
        // A broker with nothing to fetch is not at fault, yet the leader may name it again and again.
        for name in sent_back {
            self.raise(Source::Partition(name), failure.clone(), now);
            self.layout_changed();
        }
        self.raise(Source::Broker(node), failure, now);
    }

    /// A broker's quota holds all data back. Returns when to say so again if that still lasts.
    pub(crate) fn fetch_throttled(&mut self, node: NodeId, error: Error, now: Instant) -> Instant {
        self.raise(Source::Broker(node), Failure::Retriable(error), now);
        self.faults.report_due(&Source::Broker(node)).unwrap_or(now)
    }

    /// Buffers a response of `bytes`. Returns where each partition that got data continues.
    pub(crate) fn accept_fetch(
        &mut self,
        node: NodeId,
        response: Vec<Fetched>,
        bytes: usize,
        now: Instant,
    ) -> Vec<(TopicPartition, i64)> {
        self.faults.clear(&Source::Broker(node));
        let charge = Arc::new(self.prefetch.raw.charge(bytes));
        let any_progress = response.iter().any(|fetched| fetched.end_offset().is_some());
        let mut advanced = Vec::new();
        for fetched in response {
            let Some(partition) = self.partitions.get_mut(&fetched.name) else { continue };
            if partition.epoch != fetched.want.epoch
                || partition.fetch_offset != fetched.want.offset
                || partition.route.source() != Some(node)
            {
                continue;
            }
            if !fetched.error.is_ok() {
                self.fetch_refused(&fetched, now);
                continue;
            }
            partition.route.hearsay.take_if(|_| fetched.by_id);
            partition.log_end = fetched.log_end.or(partition.log_end);
            if let Some(replica) = fetched.replica.filter(|replica| *replica != node) {
                self.prefer_replica(&fetched.name, replica, now);
                continue;
            }
            let has_batch = fetched.reader.as_ref().is_some_and(|reader| !reader.is_finished());
            let is_malformed = fetched.reader.as_ref().is_some_and(|r| r.end_offset().is_none());
            match fetched.end_offset() {
                Some(end) => advanced.push((fetched.name.clone(), end)),
                // Reading the buffer reports the batch, and until then nothing follows it.
                None if has_batch && is_malformed => {
                    self.back_off_for_bad_batch(&fetched.name, now);
                }
                // Bytes that get nowhere would come again at once, for ever.
                None if fetched.reader.is_some() && !any_progress => {
                    let error = Error::partition(&fetched.name, ErrorCode::CORRUPT_MESSAGE);
                    self.back_off(&fetched.name, Some(Failure::Retriable(error)), now);
                    continue;
                }
                None => {
                    partition.failures = 0;
                    self.partition_works(&fetched.name);
                    continue;
                }
            }
            self.buffer(fetched, &charge);
        }
        advanced
    }

    fn partition_works(&mut self, name: &TopicPartition) {
        if !self.faults.is_empty() {
            self.faults.clear(&Source::Partition(name.clone()));
        }
    }

    fn back_off_for_bad_batch(&mut self, name: &TopicPartition, now: Instant) {
        if let Some(partition) = self.partitions.get_mut(name) {
            partition.retry_at = Some(now + self.settings.fault_report_interval);
            self.layout_changed();
        }
    }

    fn buffer(&mut self, fetched: Fetched, charge: &Arc<Charge>) {
        let end = fetched.end_offset().unwrap_or(fetched.want.offset);
        let Fetched { name, reader: Some(reader), .. } = fetched else { return };
        let Some(partition) = self.partitions.get_mut(&name) else { return };
        partition.failures = 0;
        partition.fetch_offset = end;
        partition.buffer.push(reader, Arc::clone(charge));
        if partition.paused || partition.held_since.is_some() {
            self.prefetch.parked.insert(name.clone());
        }
        if !std::mem::replace(&mut partition.queued, true) {
            self.delivery.queue.push_back(name.clone());
        }
        self.data_arrived();
        self.partition_works(&name);
    }

    fn prefer_replica(&mut self, name: &TopicPartition, replica: NodeId, now: Instant) {
        let known = self.metadata.address(replica).is_some();
        let Some(partition) = self.partitions.get_mut(name).filter(|_| known) else {
            self.request_refresh();
            let error = Error::partition(name, ErrorCode::REPLICA_NOT_AVAILABLE);
            return self.back_off(name, Some(Failure::Retriable(error)), now);
        };
        tracing::debug!(partition = %name, %replica, "reading from a follower");
        let (until, first_offset) = (now + self.settings.metadata_max_age, partition.fetch_offset);
        partition.route.replica = Some(Replica { node: replica, until, first_offset });
        self.wake.control |= self.prefetch.sources.insert(replica);
        self.layout_changed();
    }

    fn fetch_refused(&mut self, fetched: &Fetched, now: Instant) {
        let name = &fetched.name;
        let Some(partition) = self.partitions.get_mut(name) else { return };
        let from_follower = partition.route.replica.take().is_some();
        // Only the leader's word counts, and only once what precedes the gap is delivered.
        if fetched.error == ErrorCode::OFFSET_OUT_OF_RANGE && !from_follower {
            return match partition.buffer.is_empty() {
                true => self.out_of_range(name, Reset::Nearest(fetched.want.offset), now),
                false => self.back_off(name, None, now),
            };
        }
        partition.route.doubted |= matches!(
            fetched.error,
            ErrorCode::UNKNOWN_TOPIC_OR_PARTITION
                | ErrorCode::UNKNOWN_TOPIC_ID
                | ErrorCode::INCONSISTENT_TOPIC_ID
        );
        let reaction = Reaction::to(ApiKey::Fetch, fetched.error);
        let hint = fetched.leader_hint;
        let hint_is_news = partition.route.leader.is_older_than(hint)
            && hint.node.is_some_and(|node| self.metadata.address(node).is_some());
        if reaction == Reaction::Refresh {
            self.request_refresh();
            if hint_is_news {
                self.metadata.note_leader(name, hint);
                return self.follow(name, hint);
            }
        }
        self.back_off(
            name,
            Some(Failure::new(reaction, Error::partition(name, fetched.error))),
            now,
        );
    }
}
