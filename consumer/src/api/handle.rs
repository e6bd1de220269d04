//! The part of a consumer that other tasks and rebalance callbacks may use.

use std::{
    borrow::Borrow,
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
};

use ottla_assignor::{Partitions, RebalanceProtocol};
use ottla_client::offset_requests::{EARLIEST, LATEST};
use ottla_protocol::TopicPartition;
use tokio::time::{Instant, timeout};

use super::commits::Selection;
use crate::{
    CommitOffset, GroupMetadata, Health, Stats, TimedOffset,
    config::GroupProtocol,
    error::Error,
    partitions::{Entry, Reset, Start},
    position,
    position::Lookups,
    state::Shared,
    state::State,
};

/// Collects before any lock is taken, since the caller's iterator may call the consumer.
pub(crate) fn collect(partitions: impl IntoIterator<Item: Borrow<TopicPartition>>) -> Partitions {
    partitions.into_iter().map(|partition| partition.borrow().clone()).collect()
}

pub(crate) fn collect_pairs<T>(
    pairs: impl IntoIterator<Item = (impl Borrow<TopicPartition>, impl Into<T>)>,
) -> BTreeMap<TopicPartition, T> {
    pairs.into_iter().map(|(name, value)| (name.borrow().clone(), value.into())).collect()
}

/// Steers a [`Consumer`](crate::Consumer) from another task, or from a rebalance callback.
///
/// It is cheap to clone, and its calls wake a waiting `poll`. It cannot poll, it runs no callback,
/// and **its commits mark no record done**. Once the consumer is gone, its calls give
/// [`Error::Closed`].
///
/// Calls that take partitions take any collection or iterator of them, owned or borrowed. An empty
/// one means nothing, not everything. Async calls give up after `default.api.timeout.ms`.
#[derive(Clone)]
pub struct ConsumerHandle {
    lookups: Lookups,
}

impl ConsumerHandle {
    pub(crate) fn new(lookups: Lookups) -> Self {
        Self { lookups }
    }

    #[inline]
    pub(crate) fn shared(&self) -> &Arc<Shared> {
        self.lookups.shared()
    }

    /// Changes all of `partitions`, or none if one is not assigned.
    fn update(
        &self,
        partitions: &Partitions,
        change: impl FnMut(&mut Entry<'_>),
    ) -> Result<(), Error> {
        let state = &mut *self.shared().lock();
        state.check_open()?;
        state.table.check_assigned(partitions)?;
        state.table.update(partitions, &mut state.faults, change);
        Ok(())
    }

    /// The topics that are subscribed to, or that the pattern matches at present.
    pub fn subscription(&self) -> BTreeSet<String> {
        self.shared().lock().subscription.topics().cloned().unwrap_or_default()
    }

    /// The partitions that the application has. In a group, this changes only inside a call that
    /// runs callbacks.
    pub fn assignment(&self) -> Partitions {
        self.shared().lock().table.assignment()
    }

    /// Whether the assignment has been lost, so that other members may have it already and no commit
    /// is accepted. It stays true until the revoke or lost callback has returned.
    pub fn assignment_lost(&self) -> bool {
        let table = &self.shared().lock().table;
        table
            .leaving()
            .iter()
            .any(|name| table.get(name).is_some_and(|it| it.ownership().is_lost()))
    }

    /// Cooperative if every configured assignor is, and under `group.protocol=consumer`.
    pub fn rebalance_protocol(&self) -> RebalanceProtocol {
        self.shared().settings.rebalance_protocol()
    }

    /// Starts a rebalance, for example because a custom assignor's user data has changed.
    ///
    /// Under `group.protocol=consumer` the broker rebalances whenever that would change anything,
    /// and this does nothing.
    #[doc(alias = "enforceRebalance", alias = "enforce_rebalance")]
    pub fn request_rebalance(&self) -> Result<(), Error> {
        let mut state = self.shared().lock();
        state.check_open()?;
        if !state.subscription.needs_group() {
            return Err(Error::usage(
                "only a member can ask for a rebalance; call `subscribe` first",
            ));
        }
        if self.shared().settings.group_protocol == GroupProtocol::Classic {
            state.member.request_rebalance("the application asked for it");
        }
        Ok(())
    }

    /// What a transactional producer needs to commit offsets in this member's name. `None` without
    /// a `group.id`, and before the first join.
    ///
    /// After a loss it keeps the old generation, so the coordinator refuses such a commit.
    pub fn group_metadata(&self) -> Option<GroupMetadata> {
        self.shared().lock().group_metadata()
    }

    /// Lag, positions, commits and counters. It asks no broker, and works while `poll` runs.
    pub fn stats(&self) -> Stats {
        self.shared().stats()
    }

    /// Whether the consumer is live and ready, and if not, why. It asks no broker, and works while
    /// `poll` runs.
    pub fn health(&self) -> Health {
        self.shared().health()
    }

    /// Ends each partition before an offset, for as long as it stays assigned: no record from there on
    /// is delivered or committed. [`poll_until_end`](crate::Consumer::poll_until_end) tells when all
    /// have got there. To go on, give a later offset.
    ///
    /// Fails whole if a partition is not assigned.
    pub fn stop_at(
        &self,
        offsets: impl IntoIterator<Item = (impl Borrow<TopicPartition>, impl Borrow<i64>)>,
    ) -> Result<(), Error> {
        let offsets: BTreeMap<_, i64> =
            offsets.into_iter().map(|(name, at)| (name.borrow().clone(), *at.borrow())).collect();
        offsets.iter().try_for_each(|(name, offset)| position::check_offset(name, *offset))?;
        self.update(&offsets.keys().collect(), |entry| entry.stop_at(offsets[entry.name()]))
    }

    /// Stops delivery from partitions until they are resumed or revoked. Their positions stay.
    ///
    /// Fails whole if one is not assigned.
    pub fn pause(
        &self,
        partitions: impl IntoIterator<Item: Borrow<TopicPartition>>,
    ) -> Result<(), Error> {
        self.update(&collect(partitions), |entry| entry.set_paused(true))
    }

    /// Undoes [`pause`](Self::pause). Fails whole if a partition is not assigned.
    pub fn resume(
        &self,
        partitions: impl IntoIterator<Item: Borrow<TopicPartition>>,
    ) -> Result<(), Error> {
        self.update(&collect(partitions), |entry| entry.set_paused(false))
    }

    /// The assigned partitions that are paused.
    pub fn paused(&self) -> Partitions {
        self.shared().lock().table.names_where(|it| it.ownership().is_assigned() && it.is_paused())
    }

    /// Makes `offset` the next to be delivered from an assigned partition, and its commit point.
    /// Acks of records delivered earlier no longer count.
    ///
    /// A seek that an error asks for gives up no unfinished work. Earlier acks still count after a
    /// seek to the `resume_offset` of [`Error::BadBatch`], and unfinished records come again after one
    /// to the `end_offset` of [`Error::LogTruncated`].
    pub fn seek(&self, partition: &TopicPartition, offset: i64) -> Result<(), Error> {
        let state = &mut *self.shared().lock();
        state.check_open()?;
        position::seek(partition, offset, &mut state.table, &mut state.faults, Instant::now())
    }

    /// Seeks to the start of each log. Fails whole if a partition is not assigned.
    pub fn seek_to_beginning(
        &self,
        partitions: impl IntoIterator<Item: Borrow<TopicPartition>>,
    ) -> Result<(), Error> {
        self.update(&collect(partitions), |entry| entry.start_from(Start::Sought(Reset::Earliest)))
    }

    /// Seeks to the end of each log. Fails whole if a partition is not assigned.
    ///
    /// The end is looked up in the background; await [`position`](Self::position) to be sure that
    /// records written from then on are delivered.
    pub fn seek_to_end(
        &self,
        partitions: impl IntoIterator<Item: Borrow<TopicPartition>>,
    ) -> Result<(), Error> {
        self.update(&collect(partitions), |entry| entry.start_from(Start::Sought(Reset::Latest)))
    }

    /// The offset of the next record to be delivered from an assigned partition. Cancel-safe.
    pub async fn position(&self, partition: &TopicPartition) -> Result<i64, Error> {
        let shared = self.shared();
        let limit = shared.settings.api_timeout;
        let known = shared.until(|state| {
            let open = state.check_open();
            open.and_then(|()| position::position(partition, &state.table, &state.faults))
                .transpose()
        });
        let position = timeout(limit, known).await;
        position.unwrap_or_else(|_| Err(shared.timed_out("position", limit, None)))
    }

    /// Commits what is done in every assigned partition.
    ///
    /// Cancel-safe: once polled, the commit goes on in its order, and only its outcome is lost.
    pub async fn commit(&self) -> Result<(), Error> {
        self.commit_and_wait(Selection::Done(None)).await
    }

    /// Commits what is done in some partitions. Fails whole if one is not assigned.
    ///
    /// Cancel-safe, as [`commit`](Self::commit) is.
    pub async fn commit_partitions(
        &self,
        partitions: impl IntoIterator<Item: Borrow<TopicPartition>>,
    ) -> Result<(), Error> {
        let partitions = Some(collect(partitions));
        self.commit_and_wait(Selection::Done(partitions)).await
    }

    /// Commits the given offsets, each that of the **next** record to read, whatever is done.
    /// A member's commit fails whole if a partition is not assigned.
    ///
    /// Cancel-safe, as [`commit`](Self::commit) is.
    pub async fn commit_offsets(
        &self,
        offsets: impl IntoIterator<Item = (impl Borrow<TopicPartition>, impl Into<CommitOffset>)>,
    ) -> Result<(), Error> {
        let offsets = collect_pairs(offsets);
        self.commit_and_wait(Selection::Given(offsets)).await
    }

    /// Issues a [`commit`](Self::commit) and does not wait for it. A failure comes out of `poll`,
    /// `unsubscribe` or `close`.
    #[doc(alias = "commitAsync", alias = "commit_async")]
    pub fn commit_nowait(&self) -> Result<(), Error> {
        self.issue_commit(Selection::Done(None))
    }

    /// Issues a [`commit_offsets`](Self::commit_offsets) and does not wait for it. A failure comes
    /// out of `poll`, `unsubscribe` or `close`.
    pub fn commit_offsets_nowait(
        &self,
        offsets: impl IntoIterator<Item = (impl Borrow<TopicPartition>, impl Into<CommitOffset>)>,
    ) -> Result<(), Error> {
        let offsets = collect_pairs(offsets);
        self.issue_commit(Selection::Given(offsets))
    }

    /// Waits for the tracked records of assigned partitions to be acked, for up to
    /// `ack.drain.timeout.ms`, and returns how many are still running.
    ///
    /// A revoke drains by itself after the callback. Call this inside the callback to commit by
    /// hand after the drain. Lost partitions are not waited for. Cancel-safe.
    pub async fn drain(
        &self,
        partitions: impl IntoIterator<Item: Borrow<TopicPartition>>,
    ) -> Result<usize, Error> {
        let (shared, partitions) = (self.shared(), collect(partitions));
        let deadline = shared.lock().releases.drain_deadline(Instant::now());
        self.update(&partitions, |entry| entry.drain_in_callback(deadline))?;
        let drained = |state: &mut State, now| {
            state.table.acks().settle(&mut state.faults, now);
            let running = partitions.iter().map(|name| state.table.running_records(name)).sum();
            if running == 0 || now >= deadline {
                return Ok(running);
            }
            state.table.acks().watch_for_drain();
            Err(Some(deadline))
        };
        Ok(shared.wait(&shared.signals.control, drained).await)
    }

    /// The group's offsets for any partitions, after the commits issued so far. A partition without
    /// one is left out. Cancel-safe.
    pub async fn committed(
        &self,
        partitions: impl IntoIterator<Item: Borrow<TopicPartition>>,
    ) -> Result<BTreeMap<TopicPartition, CommitOffset>, Error> {
        self.lookups.committed(collect(partitions)).await
    }

    /// The first offset of any partitions. Cancel-safe.
    #[doc(alias = "fetch_watermarks")]
    pub async fn beginning_offsets(
        &self,
        partitions: impl IntoIterator<Item: Borrow<TopicPartition>>,
    ) -> Result<BTreeMap<TopicPartition, i64>, Error> {
        self.log_ends("beginning_offsets", collect(partitions), EARLIEST).await
    }

    /// The offset after the last readable record of any partitions: the last stable offset under
    /// `read_committed`, and otherwise the high watermark. Cancel-safe.
    #[doc(alias = "fetch_watermarks")]
    pub async fn end_offsets(
        &self,
        partitions: impl IntoIterator<Item: Borrow<TopicPartition>>,
    ) -> Result<BTreeMap<TopicPartition, i64>, Error> {
        self.log_ends("end_offsets", collect(partitions), LATEST).await
    }

    async fn log_ends(
        &self,
        call: &'static str,
        partitions: Partitions,
        end: i64,
    ) -> Result<BTreeMap<TopicPartition, i64>, Error> {
        let ends = partitions.into_iter().map(|name| (name, end)).collect();
        let found = self.lookups.list_offsets(call, ends).await?;
        Ok(found.into_iter().map(|(name, found)| (name, found.offset())).collect())
    }

    /// The first record at or after a time, in milliseconds since the Unix epoch, in any
    /// partitions. A partition without such a record is left out. Cancel-safe.
    pub async fn offsets_for_times(
        &self,
        timestamps: impl IntoIterator<Item = (impl Borrow<TopicPartition>, impl Borrow<i64>)>,
    ) -> Result<BTreeMap<TopicPartition, TimedOffset>, Error> {
        let timestamps: BTreeMap<_, i64> = timestamps
            .into_iter()
            .map(|(name, at)| (name.borrow().clone(), *at.borrow()))
            .collect();
        if let Some((name, at)) = timestamps.iter().find(|(_, at)| **at < 0) {
            return Err(Error::usage(format!(
                "timestamp {at} for {name} is negative; `beginning_offsets` and `end_offsets` give \
                 the ends of a log"
            )));
        }
        self.lookups.list_offsets("offsets_for_times", timestamps).await
    }

    /// A topic's partitions, from fresh metadata. Cancel-safe.
    #[doc(alias = "fetch_metadata")]
    pub async fn partitions_for(&self, topic: impl AsRef<str>) -> Result<Partitions, Error> {
        let topic = topic.as_ref().to_owned();
        self.lookups.partitions_for(&topic).await
    }
}

impl fmt::Debug for ConsumerHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let settings = &self.shared().settings;
        f.debug_struct("ConsumerHandle")
            .field("client_id", &settings.client_id)
            .field("group_id", &settings.group_id)
            .finish_non_exhaustive()
    }
}
