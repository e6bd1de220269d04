//! What a partition's task is given.

use std::{fmt, ops::Deref};

use crate::{Record, RecordIter, Records, api::TrackedRun};

/// Consecutive [`Records`] of one partition, with the right to declare them finished. Never empty.
///
/// No commit passes them until [`done`](Self::done) is called. A task may keep several batches, and
/// finish them together after a checkpoint. Dropping one instead stops all tasks with
/// [`Error::AckDropped`](crate::Error::AckDropped), unless its partition is revoked or was
/// repositioned.
#[must_use = "call `done` when the records are finished, or the commit never passes them"]
pub struct PartitionBatch {
    records: Records,
    runs: Vec<TrackedRun>,
    next_offset: i64,
}

impl PartitionBatch {
    /// `None` if there is no record.
    pub(super) fn new(runs: Vec<TrackedRun>) -> Option<Self> {
        let next_offset = runs.last()?.run().offsets()?.end;
        let records = Records::new(runs.iter().map(|run| run.run().clone()).collect());
        Some(Self { records, runs, next_offset })
    }

    /// The last record's offset plus one: what to store with the state, and to
    /// [`seek`](crate::PartitionStream::seek) to after loading it.
    pub fn next_offset(&self) -> i64 {
        self.next_offset
    }

    /// Marks the records finished. It never blocks.
    ///
    /// Once the partition has been given up, or after a seek, it changes nothing.
    #[doc(alias = "ack")]
    pub fn done(self) {
        self.runs.into_iter().for_each(TrackedRun::done);
    }
}

impl Deref for PartitionBatch {
    type Target = Records;

    fn deref(&self) -> &Records {
        &self.records
    }
}

impl<'a> IntoIterator for &'a PartitionBatch {
    type Item = Record<'a>;
    type IntoIter = RecordIter<'a>;

    #[inline]
    fn into_iter(self) -> RecordIter<'a> {
        self.records.iter()
    }
}

impl fmt::Debug for PartitionBatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PartitionBatch").field(&self.records).finish()
    }
}
