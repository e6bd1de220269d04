//! The application's own say over positions.

use ottla_protocol::TopicPartition;
use tokio::time::Instant;

use crate::{
    PartitionStart,
    error::{Error, Failure, Faults, Source},
    partitions::{Lookup, PartitionTable, Progress},
    wire::check_topic,
};

pub(crate) fn check_offset(name: &TopicPartition, offset: i64) -> Result<(), Error> {
    match offset {
        0.. => check_topic(name.topic()),
        _ => Err(Error::usage(format!(
            "offset {offset} of {name} is negative; `seek_to_beginning` and `seek_to_end` reach the \
             ends of a log"
        ))),
    }
}

pub(crate) fn check_starts(starts: &[PartitionStart]) -> Result<(), Error> {
    starts.iter().try_for_each(|start| check_offset(&start.partition, start.offset.unwrap_or(0)))
}

/// Moves the partitions that come with an offset there. The others stay as they are.
pub(crate) fn start_at(starts: &[PartitionStart], table: &mut PartitionTable, faults: &mut Faults) {
    for start in starts {
        if let Some(offset) = start.offset {
            table.update([&start.partition], faults, |entry| entry.seek(offset));
        }
    }
}

pub(crate) fn seek(
    name: &TopicPartition,
    offset: i64,
    table: &mut PartitionTable,
    faults: &mut Faults,
    now: Instant,
) -> Result<(), Error> {
    table.check_assigned([name])?;
    check_offset(name, offset)?;
    table.update([name], faults, |entry| {
        match entry.progress().and_then(Progress::advised_seek) == Some(offset) {
            true => entry.follow_advice(offset, now),
            false => entry.seek(offset),
        }
    });
    Ok(())
}

/// The position, why there is none to be had, or `None` while it is being looked up.
pub(crate) fn position(
    name: &TopicPartition,
    table: &PartitionTable,
    faults: &Faults,
) -> Result<Option<i64>, Error> {
    table.check_assigned([name])?;
    let Some(partition) = table.get(name) else { return Ok(None) };
    if let None | Some(Lookup::OffsetForLeaderEpoch) = partition.lookup() {
        return Ok(partition.position());
    }
    // A refusal of the group's offsets counts only if this ownership has met it. One from an
    // earlier ownership would fail every assign callback that asks for a position.
    let was_refused = partition.lookup() == Some(Lookup::OffsetFetch) && partition.failures() > 0;
    let own = [Source::Partition(name.clone()), Source::Topic(name.topic().into())];
    for source in own.iter().chain(was_refused.then_some(&Source::CommittedOffsets)) {
        if let Some(Failure::Persistent(error)) = faults.latest(source) {
            return Err(error.clone());
        }
    }
    faults.check_fatal().map(|()| None)
}
