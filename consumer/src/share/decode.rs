//! Finds the acquired records among the batches of a response, and the offsets that have none.

use std::{ops::RangeInclusive, sync::Arc};

use bytes::{Buf, Bytes};
use ottla_protocol::{
    TopicPartition,
    messages::AcquiredRecords,
    records::{BatchError, Batches, Decoder, LogReader},
};
use tokio::sync::Notify;

use super::{
    acquisition::{AckType, Acquisition},
    records::AcquiredRun,
};
use crate::api::{Block, Run};

/// A slow job comes alone, but with its whole batch. A run this short, out of this many bytes, is
/// copied, so that each job does not keep a batch alive.
const COPY_UP_TO: usize = 4;
const COPY_FROM_BYTES: usize = 32 << 10;

/// What one fetch has acquired of one partition.
#[derive(Debug, Default)]
pub(super) struct Acquired {
    /// Every acquired offset, in rising order. Those that are in no run are acked already.
    pub(super) acquisitions: Vec<Arc<Acquisition>>,
    pub(super) runs: Vec<AcquiredRun>,
    /// The first batch that cannot be read. Its offsets are released.
    pub(super) bad_batch: Option<BatchError>,
}

/// `sessions` wakes the tasks that send acks.
pub(super) fn decode(
    partition: &TopicPartition,
    batches: Bytes,
    ranges: &[AcquiredRecords],
    decoder: &mut Decoder,
    sessions: &Arc<Notify>,
) -> Acquired {
    let Some(start) = ranges.iter().map(|range| range.first_offset.max(0)).min() else {
        return Acquired::default();
    };
    let mut cutter = Cutter {
        partition,
        sessions,
        reader: LogReader::new(batches.clone(), start),
        batch_bytes: batches.len(),
        rest: batches,
        block: None,
        index: 0,
        read_to: start,
        acquired: Acquired::default(),
    };
    // Ranges that overlap or go backwards are cut, so that no record is delivered twice.
    let mut floor = 0;
    for range in ranges {
        let (first, last) = (range.first_offset.max(floor), range.last_offset.min(i64::MAX - 1));
        cutter.cut(first..=last, range.delivery_count.try_into().unwrap_or(0), decoder);
        floor = floor.max(last + 1);
    }
    cutter.acquired
}

struct Cutter<'a> {
    partition: &'a TopicPartition,
    sessions: &'a Arc<Notify>,
    batch_bytes: usize,
    /// What the reader was made from.
    rest: Bytes,
    reader: LogReader,
    /// The block that is being read, and the first of its records that is not yet passed.
    block: Option<Arc<Block>>,
    index: usize,
    /// The offset after the last good batch so far.
    read_to: i64,
    acquired: Acquired,
}

impl Cutter<'_> {
    fn cut(&mut self, offsets: RangeInclusive<i64>, delivery_count: u16, decoder: &mut Decoder) {
        let (mut next, last) = offsets.into_inner();
        while next <= last {
            let Some((block, offset)) = self.first_record_from(next, decoder) else {
                // Only an offset that a good batch has passed over is certain to have no record.
                self.pass_over(next..=last.min(self.read_to - 1));
                return self.ack(next.max(self.read_to)..=last, AckType::Release);
            };
            self.pass_over(next..=last.min(offset - 1));
            let records = block.records.range(self.index..usize::MAX);
            let count =
                records.zip(offset..=last).take_while(|(it, at)| it.offset() == *at).count();
            self.deliver(Run { block, range: self.index..self.index + count }, delivery_count);
            self.index += count;
            next = offset + count as i64;
        }
    }

    /// Moves to the first record at or after `offset`, and gives its block and its own offset.
    fn first_record_from(
        &mut self,
        offset: i64,
        decoder: &mut Decoder,
    ) -> Option<(Arc<Block>, i64)> {
        loop {
            if let Some(block) = &self.block {
                while let Some(record) = block.records.get(self.index) {
                    if record.offset() >= offset {
                        return Some((Arc::clone(block), record.offset()));
                    }
                    self.index += 1;
                }
            }
            match self.reader.next_block(decoder)? {
                Ok(records) => {
                    (self.read_to, self.index) = (records.next_offset(), 0);
                    let partition = self.partition.clone();
                    self.block = Some(Arc::new(Block { partition, records }));
                }
                Err(error) => {
                    // The records behind it must not lose a delivery for its sake.
                    if let Some(resume) = error.resume_offset() {
                        let passed = Batches::new(&self.rest).map_while(Result::ok);
                        let passed = passed.take_while(|batch| batch.base_offset() < resume);
                        self.rest.advance(passed.map(|batch| batch.size()).sum());
                        self.reader = LogReader::new(self.rest.clone(), resume);
                    }
                    self.acquired.bad_batch.get_or_insert(error);
                }
            }
        }
    }

    /// Acks offsets for which no record was found. Next to a bad batch they may have one.
    fn pass_over(&mut self, offsets: RangeInclusive<i64>) {
        let is_certain = self.acquired.bad_batch.is_none();
        self.ack(offsets, if is_certain { AckType::Gap } else { AckType::Release });
    }

    fn deliver(&mut self, run: Run, delivery_count: u16) {
        let bytes = self.batch_bytes.max(run.block.records.pinned_bytes());
        if run.range.len() > COPY_UP_TO || bytes < COPY_FROM_BYTES {
            return self.push(run, delivery_count);
        }
        for records in run.range.clone().filter_map(|index| run.block.records.copy_record(index)) {
            let block = Arc::new(Block { partition: self.partition.clone(), records });
            self.push(Run { block, range: 0..1 }, delivery_count);
        }
    }

    fn push(&mut self, run: Run, delivery_count: u16) {
        let Some(offsets) = run.offsets() else { return };
        let acquisition =
            self.acquire(offsets.start..=offsets.end - 1, run.range.len(), delivery_count);
        self.acquired.runs.push(AcquiredRun::new(run, acquisition));
    }

    fn ack(&mut self, offsets: RangeInclusive<i64>, ack_type: AckType) {
        if !offsets.is_empty() {
            self.acquire(offsets, 1, 0).ack(0..1, ack_type);
        }
    }

    fn acquire(
        &mut self,
        offsets: RangeInclusive<i64>,
        slots: usize,
        delivery_count: u16,
    ) -> Arc<Acquisition> {
        let (partition, sessions) = (self.partition.clone(), Arc::clone(self.sessions));
        let acquisition = Acquisition::new(partition, offsets, slots, delivery_count, sessions);
        self.acquired.acquisitions.push(Arc::clone(&acquisition));
        acquisition
    }
}

#[cfg(test)]
mod tests {
    use ottla_protocol::records::{BatchBuilder, NewRecord};

    use super::{AckType::*, *};

    fn batch(base: i64, records: usize, value: &str) -> Vec<u8> {
        let add = |batch: BatchBuilder, _| batch.record(NewRecord::new().value(value));
        (0..records).fold(BatchBuilder::new(base), add).build().unwrap().to_vec()
    }

    fn cut(batches: &[Vec<u8>], ranges: &[(i64, i64)]) -> Acquired {
        let range = |&(first_offset, last_offset)| AcquiredRecords {
            first_offset,
            last_offset,
            delivery_count: 1,
            ..Default::default()
        };
        let (partition, ranges) = (TopicPartition::new("jobs", 0), ranges.iter().map(range));
        let ranges = Vec::from_iter(ranges);
        decode(&partition, batches.concat().into(), &ranges, &mut Decoder::new(), &Arc::default())
    }

    fn layout(acquired: &Acquired) -> Vec<(RangeInclusive<i64>, Option<AckType>)> {
        let all = acquired.acquisitions.iter();
        all.map(|it| (it.offsets(&(0..it.slots())), it.ack_type(0))).collect()
    }

    #[test]
    fn only_acquired_offsets_are_delivered_and_those_without_a_record_are_gaps() {
        let acquired = cut(&[batch(0, 6, "a"), batch(10, 4, "b")], &[(1, 2), (4, 11)]);
        let expected = [(1..=2, None), (4..=5, None), (6..=9, Some(Gap)), (10..=11, None)];
        assert_eq!(layout(&acquired), expected);
    }

    #[test]
    fn a_bad_batch_alone_is_released_and_never_taken_for_a_gap() {
        let mut damaged = batch(2, 2, "b");
        *damaged.last_mut().unwrap() ^= 1;
        let acquired = cut(&[batch(0, 2, "a"), damaged, batch(4, 2, "c")], &[(0, 5)]);
        assert_eq!(layout(&acquired), [(0..=1, None), (2..=3, Some(Release)), (4..=5, None)]);
        assert_eq!(acquired.bad_batch.unwrap().offset(), 2);
    }

    #[test]
    fn absurd_ranges_cost_no_memory_and_deliver_nothing_twice() {
        let acquired = cut(&[batch(0, 3, "a")], &[(-5, 1), (0, i64::MAX), (9, 2), (1, 1)]);
        let rest = (3..=i64::MAX - 1, Some(Release));
        assert_eq!(layout(&acquired), [(0..=1, None), (2..=2, None), rest]);
    }

    #[test]
    fn a_few_records_of_a_large_batch_are_copied_one_by_one() {
        let acquired = cut(&[batch(0, 100, &"x".repeat(1000))], &[(7, 8)]);
        assert_eq!(layout(&acquired), [(7..=7, None), (8..=8, None)]);
    }
}
