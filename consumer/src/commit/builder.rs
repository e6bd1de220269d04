//! Building a commit: the offset, its leader epoch, and its metadata.

use std::collections::BTreeMap;

use ottla_assignor::Partitions;
use ottla_protocol::{ErrorCode, TopicId, TopicPartition};

use super::finished::{Base, Finished};
use crate::{
    CommitOffset,
    config::Settings,
    error::{CommitFailure, Error, Faults},
    partitions::{Partition, PartitionTable, Reset, Start},
    position::check_offset,
};

/// The wire's limit on a string. Brokers have a lower one of their own.
const MAX_METADATA_BYTES: usize = i16::MAX as usize;

/// One partition's part of a commit.
#[derive(Clone, Debug)]
pub(crate) struct Commit {
    pub(super) offset: CommitOffset,
    /// The topic that the offset belongs to. Zero if that is not known.
    pub(super) topic_id: TopicId,
    /// The metadata only lists finished offsets, so the commit is worth sending without it.
    pub(super) metadata_is_optional: bool,
}

impl Commit {
    /// Whether a coordinator that stores `stored` has this right already.
    pub(super) fn repeats(&self, stored: &CommitOffset) -> bool {
        // Another client's metadata is no reason to write, but finished offsets that a seek has
        // discarded are.
        let may_stay = self.offset.metadata().is_empty() && !Finished::is_in(stored.metadata());
        stored.offset() == self.offset.offset()
            && (may_stay || stored.metadata() == self.offset.metadata())
    }
}

pub(crate) struct CommitBuilder<'a> {
    pub(crate) table: &'a PartitionTable,
    pub(crate) settings: &'a Settings,
    /// The longest list of finished offsets that the broker may take, if it has refused one.
    pub(crate) metadata_limit: Option<usize>,
}

impl CommitBuilder<'_> {
    /// What is done in each of `names` that has a position.
    pub(crate) fn progress(&self, names: &Partitions) -> Vec<(TopicPartition, Commit)> {
        let build =
            |name: &TopicPartition| Some((name.clone(), self.build(name, self.table.get(name)?)?));
        names.iter().filter_map(build).collect()
    }

    /// The commit for a partition that is to be read from its beginning and has no position yet,
    /// where a successor would start at the end.
    pub(super) fn beginning(&self, partition: &Partition) -> Option<Commit> {
        let (Start::Recreated(reset) | Start::Uncommitted(reset)) = partition.start()? else {
            return None;
        };
        (reset == Reset::Earliest && self.settings.auto_offset_reset.is_none()).then(|| Commit {
            offset: CommitOffset::new(0),
            topic_id: partition.topic_id(),
            metadata_is_optional: false,
        })
    }

    /// The commit that says how much of a partition is done. `None` while it has no position.
    pub(super) fn build(&self, name: &TopicPartition, partition: &Partition) -> Option<Commit> {
        let point = self.table.commit_point(partition)?;
        let topic_id = partition.topic_id();
        if let Some(own) = partition.stored().annotated().filter(|own| own.offset() == point) {
            return Some(Commit { offset: own.clone(), topic_id, metadata_is_optional: false });
        }
        let base = Base { partition: name.partition(), offset: point };
        let metadata = (self.settings.commit_finished_offsets)
            .then(|| self.table.finished_beyond(partition, point))
            .flatten()
            .map(|finished| encode_within(finished, base, self.metadata_limit))
            .unwrap_or_default();
        let metadata_is_optional = !metadata.is_empty();
        let offset = CommitOffset::new(point)
            .with_leader_epoch(partition.progress()?.epoch_before(point))
            .with_metadata(metadata);
        Some(Commit { offset, topic_id, metadata_is_optional })
    }
}

/// Checks offsets of the application's own choosing, and adds what the table knows of them.
pub(crate) fn check_given(
    offsets: BTreeMap<TopicPartition, CommitOffset>,
    table: &mut PartitionTable,
    faults: &mut Faults,
    settings: &Settings,
) -> Result<Vec<(TopicPartition, Commit)>, Error> {
    for (name, offset) in &offsets {
        check_offset(name, offset.offset())?;
        if offset.metadata().len() > MAX_METADATA_BYTES {
            let refused = CommitFailure::Refused(ErrorCode::OFFSET_METADATA_TOO_LARGE);
            let failures = BTreeMap::from([(name.clone(), refused)]);
            return Err(Error::Commit { group: settings.group(), failures });
        }
    }
    let commits = offsets.into_iter().map(|(name, mut offset)| {
        let mut topic_id = TopicId::ZERO;
        if let Some(mut entry) = table.entry(&name, faults) {
            let read = entry.progress().and_then(|it| it.epoch_before(offset.offset()));
            let epoch = offset.leader_epoch().or(read);
            offset = offset.with_leader_epoch(epoch);
            entry.stored_mut().annotate(&offset);
            topic_id = entry.topic_id();
        }
        (name, Commit { offset, topic_id, metadata_is_optional: false })
    });
    Ok(commits.collect())
}

/// Leaves out the highest ranges to keep within `limit`. Empty if not even one fits.
fn encode_within(mut finished: Finished, base: Base, limit: Option<usize>) -> String {
    while !finished.ranges.is_empty() {
        let metadata = finished.encode(base);
        if limit.is_none_or(|limit| metadata.len() <= limit) {
            return metadata;
        }
        finished.ranges.truncate(finished.ranges.len() / 2);
    }
    String::new()
}
