//! Records as the application sees them: borrowed views, and owned handles on shared buffers.

use std::{fmt, iter::FusedIterator, ops::Range, slice, sync::Arc};

use ottla_protocol::{
    TopicPartition,
    records::{Headers, RecordBlock, RecordIter as ViewIter, RecordView, TimestampType},
};

/// Decoded records of one partition. Whatever points into it keeps it alive.
#[derive(Debug)]
pub(crate) struct Block {
    pub(crate) partition: TopicPartition,
    pub(crate) records: RecordBlock,
}

/// Consecutive records of one block.
#[derive(Clone, Debug)]
pub(crate) struct Run {
    pub(crate) block: Arc<Block>,
    pub(crate) range: Range<usize>,
}

impl Run {
    #[inline]
    pub(crate) fn pop(&mut self) -> Option<OwnedRecord> {
        let index = self.range.next()?;
        Some(OwnedRecord { block: Arc::clone(&self.block), index })
    }

    /// Takes up to `count` records off the front.
    pub(crate) fn split_to(&mut self, count: usize) -> Self {
        let start = self.range.start;
        self.range.start += count.min(self.range.len());
        Self { block: Arc::clone(&self.block), range: start..self.range.start }
    }

    pub(crate) fn views(&self) -> ViewIter<'_> {
        self.block.records.range(self.range.clone())
    }

    /// From the first record's offset to one past the last's, unless there is no record.
    pub(crate) fn offsets(&self) -> Option<Range<i64>> {
        let (first, last) = (self.views().next()?, self.views().next_back()?);
        Some(first.offset()..last.offset().saturating_add(1))
    }

    #[inline]
    pub(crate) fn into_first(self) -> OwnedRecord {
        OwnedRecord { block: self.block, index: self.range.start }
    }
}

/// What one [`poll`](crate::Consumer::poll) returns: at least one record, in order within each
/// partition. It owns its buffers and does not borrow the consumer.
///
/// Iterate over a reference to it. That allocates nothing and cannot fail.
#[derive(Clone)]
#[doc(alias = "ConsumerRecords")]
#[must_use = "these records count as done at the next poll"]
pub struct Records {
    /// The runs of one partition are adjacent.
    runs: Vec<Run>,
}

impl Records {
    pub(crate) fn new(runs: Vec<Run>) -> Self {
        Self { runs }
    }

    /// The number of records.
    #[doc(alias = "count")]
    pub fn len(&self) -> usize {
        count(&self.runs)
    }

    /// Whether there is no record, which `poll` never returns.
    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    /// Every record.
    #[inline]
    pub fn iter(&self) -> RecordIter<'_> {
        RecordIter::new(&self.runs)
    }

    /// The records of each partition, once per partition.
    pub fn partitions(&self) -> impl Iterator<Item = PartitionRecords<'_>> + Send {
        self.runs.chunk_by(|a, b| a.block.partition == b.block.partition).filter_map(|runs| {
            let last = runs.last()?;
            let next_offset =
                last.block.records.range(last.range.clone()).next_back()?.offset() + 1;
            Some(PartitionRecords { partition: &last.block.partition, next_offset, runs })
        })
    }
}

pub(crate) fn count<'a>(runs: impl IntoIterator<Item = &'a Run>) -> usize {
    runs.into_iter().map(|run| run.range.len()).sum()
}

impl<'a> IntoIterator for &'a Records {
    type Item = Record<'a>;
    type IntoIter = RecordIter<'a>;

    #[inline]
    fn into_iter(self) -> RecordIter<'a> {
        self.iter()
    }
}

/// Groups the records by partition, and keeps their order within each. With
/// [`OwnedRecord::builder`], this makes a batch for testing a handler alone.
impl FromIterator<OwnedRecord> for Records {
    fn from_iter<I: IntoIterator<Item = OwnedRecord>>(records: I) -> Self {
        let run = |OwnedRecord { block, index }| Run { block, range: index..index + 1 };
        let mut runs: Vec<_> = records.into_iter().map(run).collect();
        runs.sort_by(|a, b| a.block.partition.cmp(&b.block.partition));
        Self { runs }
    }
}

impl fmt::Debug for Records {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.partitions()).finish()
    }
}

/// The records of one partition within [`Records`].
#[derive(Clone, Copy)]
pub struct PartitionRecords<'a> {
    partition: &'a TopicPartition,
    next_offset: i64,
    runs: &'a [Run],
}

impl<'a> PartitionRecords<'a> {
    /// The partition that they come from.
    pub fn topic_partition(&self) -> &'a TopicPartition {
        self.partition
    }

    /// The last record's offset plus one: what to commit or store once all are handled.
    pub fn next_offset(&self) -> i64 {
        self.next_offset
    }

    /// The number of records.
    pub fn len(&self) -> usize {
        count(self.runs)
    }

    /// Whether there is no record, which never happens.
    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    /// The records, in order.
    #[inline]
    pub fn iter(&self) -> RecordIter<'a> {
        RecordIter::new(self.runs)
    }
}

impl<'a> IntoIterator for PartitionRecords<'a> {
    type Item = Record<'a>;
    type IntoIter = RecordIter<'a>;

    #[inline]
    fn into_iter(self) -> RecordIter<'a> {
        self.iter()
    }
}

impl<'a> IntoIterator for &PartitionRecords<'a> {
    type Item = Record<'a>;
    type IntoIter = RecordIter<'a>;

    #[inline]
    fn into_iter(self) -> RecordIter<'a> {
        self.iter()
    }
}

impl fmt::Debug for PartitionRecords<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PartitionRecords")
            .field("partition", self.partition)
            .field("len", &self.len())
            .field("next_offset", &self.next_offset)
            .finish()
    }
}

/// The iterator of [`Records`] and [`PartitionRecords`].
#[derive(Clone, Debug)]
#[must_use = "iterators are lazy"]
pub struct RecordIter<'a> {
    run: Option<&'a Run>,
    views: ViewIter<'a>,
    rest: slice::Iter<'a, Run>,
}

impl<'a> RecordIter<'a> {
    #[inline]
    fn new(runs: &'a [Run]) -> Self {
        Self { run: None, views: ViewIter::default(), rest: runs.iter() }
    }
}

impl<'a> Iterator for RecordIter<'a> {
    type Item = Record<'a>;

    #[inline]
    fn next(&mut self) -> Option<Record<'a>> {
        loop {
            if let (Some(view), Some(run)) = (self.views.next(), self.run) {
                let index = run.range.end - self.views.len() - 1;
                return Some(Record { block: &run.block, index, view });
            }
            let run = self.rest.next()?;
            self.views = run.block.records.range(run.range.clone());
            self.run = Some(run);
        }
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let len = self.views.len() + count(self.rest.as_slice());
        (len, Some(len))
    }
}

impl ExactSizeIterator for RecordIter<'_> {}
impl FusedIterator for RecordIter<'_> {}

/// The accessors that a view and an owned record share. They differ in how long their data lives.
macro_rules! accessors {
    ($life:lifetime) => {
        /// The topic's name.
        #[inline]
        pub fn topic(&self) -> &$life str {
            self.block.partition.topic()
        }

        /// The partition's number.
        #[inline]
        pub fn partition(&self) -> i32 {
            self.block.partition.partition()
        }

        /// The topic and partition, as calls such as `seek` take them.
        #[inline]
        pub fn topic_partition(&self) -> &$life TopicPartition {
            &self.block.partition
        }

        /// The record's place in its partition. Offsets rise, and may have gaps.
        #[inline]
        pub fn offset(&self) -> i64 {
            self.view().offset()
        }

        /// Milliseconds since the Unix epoch, or `None` if the record has no timestamp.
        #[inline]
        pub fn timestamp(&self) -> Option<i64> {
            self.view().timestamp()
        }

        /// Whether the producer or the broker set the timestamp.
        #[inline]
        pub fn timestamp_type(&self) -> TimestampType {
            self.view().timestamp_type()
        }

        /// The epoch of the leader that wrote the record, if known.
        #[inline]
        pub fn leader_epoch(&self) -> Option<i32> {
            self.view().leader_epoch()
        }

        /// The key. A null key is `None`, which differs from an empty one.
        #[inline]
        pub fn key(&self) -> Option<&$life [u8]> {
            self.view().key()
        }

        /// The value. `None` is a tombstone, which differs from an empty value.
        #[inline]
        #[doc(alias = "payload")]
        pub fn value(&self) -> Option<&$life [u8]> {
            self.view().value()
        }

        /// The headers in their order, parsed as they are visited. Keys may repeat.
        #[inline]
        pub fn headers(&self) -> Headers<$life> {
            self.view().headers()
        }

        /// The value of the last header with this name, which is matched exactly. `None` if there is
        /// no such header or its value is null; [`headers`](Self::headers) tells those apart.
        #[doc(alias = "lastHeader")]
        pub fn header(&self, name: impl AsRef<[u8]>) -> Option<&$life [u8]> {
            self.headers().filter(|header| header.key_bytes() == name.as_ref()).last()?.value()
        }

        /// An owned record in memory of its own, for keeping a few records for long.
        pub fn copy(&self) -> OwnedRecord {
            let records = self.block.records.copy_record(self.index).expect(IN_BLOCK);
            let block = Block { partition: self.block.partition.clone(), records };
            OwnedRecord { block: Arc::new(block), index: 0 }
        }

        /// Leaves out the key and value, which may be confidential.
        fn describe(&self, name: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.debug_struct(name)
                .field("partition", self.topic_partition())
                .field("offset", &self.offset())
                .field("key_len", &self.key().map(<[u8]>::len))
                .field("value_len", &self.value().map(<[u8]>::len))
                .finish_non_exhaustive()
        }
    };
}

const IN_BLOCK: &str = "a record's index lies within its block";

/// A view of one record within [`Records`].
#[derive(Clone, Copy)]
#[doc(alias = "ConsumerRecord", alias = "BorrowedMessage")]
pub struct Record<'a> {
    block: &'a Arc<Block>,
    index: usize,
    view: RecordView<'a>,
}

impl<'a> Record<'a> {
    accessors!('a);

    /// An owned record, for the cost of one reference count. It keeps the whole buffer that it
    /// arrived in alive; [`copy`](Self::copy) does not.
    #[inline]
    pub fn detach(&self) -> OwnedRecord {
        OwnedRecord { block: Arc::clone(self.block), index: self.index }
    }

    #[inline]
    fn view(&self) -> RecordView<'a> {
        self.view
    }
}

impl fmt::Debug for Record<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.describe("Record", f)
    }
}

/// A record that can go to another task. Cloning it copies no data.
#[derive(Clone)]
#[doc(alias = "OwnedMessage")]
pub struct OwnedRecord {
    block: Arc<Block>,
    index: usize,
}

impl OwnedRecord {
    accessors!('_);

    /// A view of this record, so that one function can take either kind.
    #[inline]
    pub fn as_record(&self) -> Record<'_> {
        Record { block: &self.block, index: self.index, view: self.view() }
    }

    #[inline]
    fn view(&self) -> RecordView<'_> {
        self.block.records.get(self.index).expect(IN_BLOCK)
    }
}

impl fmt::Debug for OwnedRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.describe("OwnedRecord", f)
    }
}
