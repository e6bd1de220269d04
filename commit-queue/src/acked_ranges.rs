use alloc::collections::vec_deque;
use core::{iter::FusedIterator, ops::Range};

use crate::block::Block;

/// The iterator of [`acked_ranges`](crate::UnorderedOffsetCommitQueue::acked_ranges).
#[derive(Clone, Debug)]
#[must_use = "iterators are lazy"]
pub struct AckedRanges<'a> {
    /// What has not been visited of the current block.
    block: Block,
    rest: vec_deque::Iter<'a, Block>,
}

impl<'a> AckedRanges<'a> {
    pub(crate) fn new(mut blocks: vec_deque::Iter<'a, Block>) -> Self {
        let mut block = blocks.next().copied().unwrap_or_default();
        block.take_acked_prefix();
        Self { block, rest: blocks }
    }
}

impl Iterator for AckedRanges<'_> {
    type Item = Range<i64>;

    fn next(&mut self) -> Option<Range<i64>> {
        while self.block.received == self.block.unacked {
            self.block = *self.rest.next()?;
        }
        self.block.drop_unacked_prefix();
        let start = self.block.start_of(self.block.received);
        let mut end = start;
        loop {
            let acked = self.block.take_acked_prefix();
            if acked != 0 {
                end = self.block.end_of(acked);
            }
            if self.block.unacked != 0 {
                break;
            }
            let Some(block) = self.rest.next() else { break };
            self.block = *block;
        }
        Some(start..end)
    }
}

impl FusedIterator for AckedRanges<'_> {}
