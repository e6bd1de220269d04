use alloc::{boxed::Box, collections::VecDeque};
use core::{fmt, mem, ops::Range};

use crate::{AckedRanges, Error, ErrorKind, block::Block};

/// The offsets of one partition that were received, and which of them are done.
///
/// Offsets are kept as bits, in blocks of 64 that take 24 bytes each. Only blocks that hold a
/// received offset exist, so a gap costs nothing however wide it is. Every call takes constant
/// amortised time, except that an ack beyond a gap of a whole block does a binary search.
///
/// The [crate's front page](crate) has an example. `Default` gives a queue whose errors name no
/// partition.
#[derive(Clone, Default)]
pub struct UnorderedOffsetCommitQueue {
    topic: Box<str>,
    partition: i32,
    /// Ascending by base. The first always has an unacked offset.
    blocks: VecDeque<Block>,
    /// One past the highest offset received.
    next: i64,
    /// Offsets that no pop has covered, and how many of those are acked.
    len: usize,
    acked: usize,
    /// Acked offsets that have left `blocks` and that no pop has covered, and one past the highest.
    ready: usize,
    ready_end: i64,
    last_popped: Option<i64>,
}

impl UnorderedOffsetCommitQueue {
    /// An empty queue. The topic and partition appear in its errors.
    pub fn new(topic: impl AsRef<str>, partition: i32) -> Self {
        Self { topic: topic.as_ref().into(), partition, ..Self::default() }
    }

    /// The topic given to [`new`](Self::new).
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// The partition given to [`new`](Self::new).
    pub fn partition(&self) -> i32 {
        self.partition
    }

    /// Notes that the record at `offset` was received. Offsets must rise, and may have gaps.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidOffset`] or [`ErrorKind::NotRising`].
    #[inline]
    #[doc(alias = "waitOffset")]
    pub fn wait_offset(&mut self, offset: i64) -> Result<(), Error> {
        if offset < self.next || offset == i64::MAX {
            return Err(self.refuse_wait(offset));
        }
        self.receive(Block::base_of(offset), Block::bit_of(offset));
        self.next = offset + 1;
        self.len += 1;
        Ok(())
    }

    /// Notes that every offset in `offsets` was received, 64 at a time. An empty range does nothing.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidOffset`], [`ErrorKind::NotRising`] or [`ErrorKind::RangeTooLong`].
    pub fn wait_range(&mut self, offsets: Range<i64>) -> Result<(), Error> {
        if offsets.is_empty() {
            return Ok(());
        }
        let Range { start, end } = offsets;
        if start < self.next {
            return Err(self.refuse_wait(start));
        }
        let count = usize::try_from(end - start)
            .ok()
            .filter(|&count| self.len.checked_add(count).is_some())
            .filter(|&count| self.blocks.try_reserve(count / Block::WIDTH as usize).is_ok())
            .ok_or_else(|| self.error(ErrorKind::RangeTooLong, start))?;

        let mut offset = start;
        while offset < end {
            let base = Block::base_of(offset);
            self.receive(base, Block::mask_of(base, offset..end));
            offset = base.saturating_add(Block::WIDTH);
        }
        self.next = end;
        self.len += count;
        Ok(())
    }

    /// Notes that the record at `offset` is done. Acks may come in any order.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::NotWaiting`].
    #[inline]
    #[doc(alias = "ackOffset")]
    pub fn ack_offset(&mut self, offset: i64) -> Result<(), Error> {
        let bit = Block::bit_of(offset);
        let Some(block) = self.block_mut(offset).filter(|block| block.unacked & bit != 0) else {
            return Err(self.error(ErrorKind::NotWaiting, offset));
        };
        block.unacked &= !bit;
        if block.unacked == 0 {
            self.retire_finished_blocks();
        }
        self.acked += 1;
        Ok(())
    }

    /// Notes that every record in `offsets` is done, 64 at a time, and returns how many of them were
    /// waiting. Offsets that were never received, or are acked already, are passed over.
    pub fn ack_range(&mut self, offsets: Range<i64>) -> usize {
        let Range { start, end } = offsets;
        if start >= end {
            return 0;
        }
        let first = self.blocks.partition_point(|block| block.base < Block::base_of(start));
        let mut count = 0;
        for block in self.blocks.range_mut(first..).take_while(|block| block.base < end) {
            let acked = block.unacked & Block::mask_of(block.base, start.max(block.base)..end);
            block.unacked &= !acked;
            count += acked.count_ones() as usize;
        }
        self.acked += count;
        self.retire_finished_blocks();
        count
    }

    /// The offset to commit: one past the highest offset up to which everything received is acked.
    /// `None` if that has not moved since the last pop.
    ///
    /// If the commit fails, [`last_popped_offset`](Self::last_popped_offset) still has the offset.
    #[inline]
    #[doc(alias = "popOffsetToCommit")]
    pub fn pop_offset_to_commit(&mut self) -> Option<i64> {
        if let Some(first) = self.blocks.front_mut() {
            let prefix = first.take_acked_prefix();
            if prefix != 0 {
                self.ready += prefix.count_ones() as usize;
                self.ready_end = first.end_of(prefix);
            }
        }
        if self.ready == 0 {
            return None;
        }
        self.len -= self.ready;
        self.acked -= mem::take(&mut self.ready);
        self.last_popped = Some(self.ready_end);
        self.last_popped
    }

    /// What the last successful [`pop_offset_to_commit`](Self::pop_offset_to_commit) returned.
    #[inline]
    #[doc(alias = "lastPoppedOffset")]
    pub fn last_popped_offset(&self) -> Option<i64> {
        self.last_popped
    }

    /// How many received offsets no pop has covered yet, acked or not.
    #[inline]
    #[doc(alias = "size")]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether a pop has covered every offset received.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// How many received offsets are not acked.
    #[inline]
    pub fn unacked_count(&self) -> usize {
        self.len - self.acked
    }

    /// The lowest offset that is not acked, which is what holds the commit back.
    #[inline]
    pub fn first_unacked(&self) -> Option<i64> {
        self.blocks.front().map(|block| block.start_of(block.unacked))
    }

    /// What is finished beyond [`first_unacked`](Self::first_unacked), in ascending order.
    ///
    /// Each range begins and ends with an acked offset and holds no unacked one. It runs across
    /// offsets that were never received, so there are as few ranges as possible.
    ///
    /// ```
    /// # let mut queue = ottla_commit_queue::UnorderedOffsetCommitQueue::default();
    /// queue.wait_range(0..3)?;
    /// queue.wait_range(100..103)?;
    /// for offset in [1, 2, 100, 102] {
    ///     queue.ack_offset(offset)?;
    /// }
    /// assert!(queue.acked_ranges().eq([1..101, 102..103]));
    /// # Ok::<(), ottla_commit_queue::Error>(())
    /// ```
    pub fn acked_ranges(&self) -> AckedRanges<'_> {
        AckedRanges::new(self.blocks.iter())
    }

    #[inline]
    fn receive(&mut self, base: i64, mask: u64) {
        match self.blocks.back_mut() {
            Some(last) if last.base == base => {
                last.received |= mask;
                last.unacked |= mask;
            }
            _ => self.blocks.push_back(Block { base, received: mask, unacked: mask }),
        }
    }

    #[inline]
    fn block_mut(&mut self, offset: i64) -> Option<&mut Block> {
        let base = Block::base_of(offset);
        // Exact unless a whole block is missing before this one.
        let guess = (base.wrapping_sub(self.blocks.front()?.base) >> Block::WIDTH.ilog2()) as usize;
        if self.blocks.get(guess).is_some_and(|block| block.base == base) {
            return self.blocks.get_mut(guess);
        }
        self.search(base)
    }

    fn search(&mut self, base: i64) -> Option<&mut Block> {
        let index = self.blocks.binary_search_by_key(&base, |block| block.base).ok()?;
        self.blocks.get_mut(index)
    }

    fn retire_finished_blocks(&mut self) {
        while let Some(block) = self.blocks.front().filter(|block| block.unacked == 0) {
            self.ready += block.received.count_ones() as usize;
            self.ready_end = block.end_of(block.received);
            self.blocks.pop_front();
        }
    }

    #[cold]
    fn refuse_wait(&self, offset: i64) -> Error {
        let valid = (0..i64::MAX).contains(&offset);
        self.error(if valid { ErrorKind::NotRising } else { ErrorKind::InvalidOffset }, offset)
    }

    #[cold]
    fn error(&self, kind: ErrorKind, offset: i64) -> Error {
        Error { topic: self.topic.clone(), partition: self.partition, offset, kind }
    }
}

impl fmt::Debug for UnorderedOffsetCommitQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UnorderedOffsetCommitQueue")
            .field("topic", &self.topic)
            .field("partition", &self.partition)
            .field("len", &self.len())
            .field("unacked_count", &self.unacked_count())
            .field("first_unacked", &self.first_unacked())
            .field("last_popped_offset", &self.last_popped)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_follows_the_offsets_received_and_not_the_gaps() {
        let mut queue = UnorderedOffsetCommitQueue::default();
        queue.wait_offset(0).unwrap();
        for offset in (1 << 40)..(1 << 40) + 640 {
            queue.wait_offset(offset).unwrap();
        }
        assert_eq!(queue.blocks.len(), 11);
        assert!(queue.blocks.capacity() <= 22);
    }
}
