//! The calls that a consumer shares with its handle.

use std::{
    borrow::Borrow,
    collections::{BTreeMap, BTreeSet},
};

use ottla_assignor::{Partitions, RebalanceProtocol};
use ottla_protocol::TopicPartition;

use super::Consumer;
#[cfg(doc)]
use crate::ConsumerHandle;
use crate::{
    CommitOffset, GroupMetadata, Health, Stats, TimedOffset,
    api::{collect, commits::Selection},
    error::Error,
};

impl Consumer {
    /// Declares every record that `poll` or `recv` has returned done, and commits what is done in
    /// every assigned partition. Tracked records count only once acked.
    ///
    /// Passing faults are retried up to `default.api.timeout.ms`, and [`Error::Commit`] lists the
    /// partitions that failed. Cancel-safe: a commit that was issued goes on in its order.
    #[doc(alias = "commitSync", alias = "commit_consumer_state")]
    pub async fn commit(&mut self) -> Result<(), Error> {
        self.finish_rebalance().await?;
        self.handle.commit_and_wait(Selection::Finish(None)).await
    }

    /// [`commit`](Self::commit) for some partitions only. Fails whole if one is not assigned.
    /// Cancel-safe.
    pub async fn commit_partitions(
        &self,
        partitions: impl IntoIterator<Item: Borrow<TopicPartition>>,
    ) -> Result<(), Error> {
        let partitions = Some(collect(partitions));
        self.finish_rebalance().await?;
        self.handle.commit_and_wait(Selection::Finish(partitions)).await
    }

    /// Issues a [`commit`](Self::commit) and does not wait for it. A failure comes out of `poll`,
    /// `unsubscribe` or `close`.
    #[doc(alias = "commitAsync", alias = "commit_async")]
    pub fn commit_nowait(&mut self) -> Result<(), Error> {
        self.handle.issue_commit(Selection::Finish(None))
    }

    /// Commits the given offsets, each that of the **next** record to read. Cancel-safe.
    /// See [`ConsumerHandle::commit_offsets`].
    pub async fn commit_offsets(
        &self,
        offsets: impl IntoIterator<Item = (impl Borrow<TopicPartition>, impl Into<CommitOffset>)>,
    ) -> Result<(), Error> {
        self.finish_rebalance().await?;
        self.handle.commit_offsets(offsets).await
    }

    /// Commits the given offsets without waiting.
    /// See [`ConsumerHandle::commit_offsets_nowait`].
    pub fn commit_offsets_nowait(
        &self,
        offsets: impl IntoIterator<Item = (impl Borrow<TopicPartition>, impl Into<CommitOffset>)>,
    ) -> Result<(), Error> {
        self.handle.commit_offsets_nowait(offsets)
    }

    /// The group's offsets for any partitions. Cancel-safe.
    /// See [`ConsumerHandle::committed`].
    pub async fn committed(
        &self,
        partitions: impl IntoIterator<Item: Borrow<TopicPartition>>,
    ) -> Result<BTreeMap<TopicPartition, CommitOffset>, Error> {
        self.finish_rebalance().await?;
        self.handle.committed(partitions).await
    }

    /// Waits for tracked records to be acked, and returns how many are still running. Cancel-safe.
    /// See [`ConsumerHandle::drain`].
    pub async fn drain(
        &self,
        partitions: impl IntoIterator<Item: Borrow<TopicPartition>>,
    ) -> Result<usize, Error> {
        self.finish_rebalance().await?;
        self.handle.drain(partitions).await
    }

    /// The topics that are subscribed to, or that the pattern matches.
    /// See [`ConsumerHandle::subscription`].
    pub fn subscription(&self) -> BTreeSet<String> {
        self.handle.subscription()
    }

    /// The partitions that the application has.
    /// See [`ConsumerHandle::assignment`].
    pub fn assignment(&self) -> Partitions {
        self.handle.assignment()
    }

    /// Whether rebalances are eager or cooperative.
    /// See [`ConsumerHandle::rebalance_protocol`].
    pub fn rebalance_protocol(&self) -> RebalanceProtocol {
        self.handle.rebalance_protocol()
    }

    /// Starts a rebalance.
    /// See [`ConsumerHandle::request_rebalance`].
    pub fn request_rebalance(&self) -> Result<(), Error> {
        self.handle.request_rebalance()
    }

    /// What a transactional producer needs to commit in this member's name.
    /// See [`ConsumerHandle::group_metadata`].
    pub fn group_metadata(&self) -> Option<GroupMetadata> {
        self.handle.group_metadata()
    }

    /// Lag, positions, commits and counters.
    /// See [`ConsumerHandle::stats`].
    pub fn stats(&self) -> Stats {
        self.handle.stats()
    }

    /// Whether the consumer is live and ready, and if not, why.
    /// See [`ConsumerHandle::health`].
    pub fn health(&self) -> Health {
        self.handle.health()
    }

    /// Ends assigned partitions before the given offsets.
    /// See [`ConsumerHandle::stop_at`].
    pub fn stop_at(
        &self,
        offsets: impl IntoIterator<Item = (impl Borrow<TopicPartition>, impl Borrow<i64>)>,
    ) -> Result<(), Error> {
        self.handle.stop_at(offsets)
    }

    /// Stops delivery from assigned partitions.
    /// See [`ConsumerHandle::pause`].
    pub fn pause(
        &self,
        partitions: impl IntoIterator<Item: Borrow<TopicPartition>>,
    ) -> Result<(), Error> {
        self.handle.pause(partitions)
    }

    /// Restarts delivery from assigned partitions.
    /// See [`ConsumerHandle::resume`].
    pub fn resume(
        &self,
        partitions: impl IntoIterator<Item: Borrow<TopicPartition>>,
    ) -> Result<(), Error> {
        self.handle.resume(partitions)
    }

    /// The assigned partitions that are paused.
    /// See [`ConsumerHandle::paused`].
    pub fn paused(&self) -> Partitions {
        self.handle.paused()
    }

    /// Makes `offset` the next to be delivered from an assigned partition.
    /// See [`ConsumerHandle::seek`].
    pub fn seek(&self, partition: &TopicPartition, offset: i64) -> Result<(), Error> {
        self.handle.seek(partition, offset)
    }

    /// Seeks to the start of each log.
    /// See [`ConsumerHandle::seek_to_beginning`].
    pub fn seek_to_beginning(
        &self,
        partitions: impl IntoIterator<Item: Borrow<TopicPartition>>,
    ) -> Result<(), Error> {
        self.handle.seek_to_beginning(partitions)
    }

    /// Seeks to the end of each log.
    /// See [`ConsumerHandle::seek_to_end`].
    pub fn seek_to_end(
        &self,
        partitions: impl IntoIterator<Item: Borrow<TopicPartition>>,
    ) -> Result<(), Error> {
        self.handle.seek_to_end(partitions)
    }

    /// The offset of the next record to be delivered from an assigned partition. Cancel-safe.
    /// See [`ConsumerHandle::position`].
    pub async fn position(&self, partition: &TopicPartition) -> Result<i64, Error> {
        self.finish_rebalance().await?;
        self.handle.position(partition).await
    }

    /// The first offset of any partitions. Cancel-safe.
    /// See [`ConsumerHandle::beginning_offsets`].
    pub async fn beginning_offsets(
        &self,
        partitions: impl IntoIterator<Item: Borrow<TopicPartition>>,
    ) -> Result<BTreeMap<TopicPartition, i64>, Error> {
        self.finish_rebalance().await?;
        self.handle.beginning_offsets(partitions).await
    }

    /// The offset after the last readable record of any partitions. Cancel-safe.
    /// See [`ConsumerHandle::end_offsets`].
    pub async fn end_offsets(
        &self,
        partitions: impl IntoIterator<Item: Borrow<TopicPartition>>,
    ) -> Result<BTreeMap<TopicPartition, i64>, Error> {
        self.finish_rebalance().await?;
        self.handle.end_offsets(partitions).await
    }

    /// The first record at or after a time in any partitions. Cancel-safe.
    /// See [`ConsumerHandle::offsets_for_times`].
    pub async fn offsets_for_times(
        &self,
        timestamps: impl IntoIterator<Item = (impl Borrow<TopicPartition>, impl Borrow<i64>)>,
    ) -> Result<BTreeMap<TopicPartition, TimedOffset>, Error> {
        self.finish_rebalance().await?;
        self.handle.offsets_for_times(timestamps).await
    }

    /// A topic's partitions. Cancel-safe.
    /// See [`ConsumerHandle::partitions_for`].
    pub async fn partitions_for(&self, topic: impl AsRef<str>) -> Result<Partitions, Error> {
        self.finish_rebalance().await?;
        self.handle.partitions_for(topic).await
    }
}
