use std::fmt;
use std::iter::FusedIterator;
use std::ops::Range;
use std::slice;

use bytes::Bytes;

use super::index::{Index, Slot};
use super::{BatchHeader, RecordView, TimestampType};

/// The visible records of one batch, or of several small ones in a row, checked and indexed.
///
/// Records below the reader's position, transaction markers and aborted records are left out, so a
/// block may be empty and still move the position.
pub struct RecordBlock {
    pub(super) data: Bytes,
    pub(super) index: Index,
    pub(super) format: Format,
    pub(super) leader_epoch: Option<i32>,
    pub(super) next_offset: i64,
    /// The size of the allocation behind `data`, or `None` if that is the reader's input.
    pub(super) buffer_size: Option<usize>,
}

/// What the records of a block have in common.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Format {
    pub(super) timestamp_type: TimestampType,
    pub(super) has_headers: bool,
}

impl Format {
    pub(super) const EMPTY: Self =
        Self { timestamp_type: TimestampType::NoTimestamp, has_headers: false };

    #[inline]
    pub(super) fn of(batch: &BatchHeader<'_>) -> Self {
        Self { timestamp_type: batch.timestamp_type(), has_headers: batch.is_v2() }
    }
}

impl RecordBlock {
    /// The number of records.
    #[inline]
    pub fn len(&self) -> usize {
        self.index.slots.len()
    }

    /// Whether everything that the block covers is hidden.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.index.slots.is_empty()
    }

    /// The record at `index`, counted from the start of the block.
    #[inline]
    pub fn get(&self, index: usize) -> Option<RecordView<'_>> {
        self.index.slots.get(index).map(|slot| RecordView { block: self, slot })
    }

    /// Every record, in rising order of offset.
    #[inline]
    pub fn iter(&self) -> RecordIter<'_> {
        RecordIter { block: self, slots: self.index.slots.iter() }
    }

    /// The records whose indexes lie in `range`, which may reach past the end.
    #[inline]
    pub fn range(&self, range: Range<usize>) -> RecordIter<'_> {
        let slots = self.index.slots.get(range.start..range.end.min(self.len()));
        RecordIter { block: self, slots: slots.unwrap_or_default().iter() }
    }

    /// The position after the block, past any markers and compacted records at its end.
    #[inline]
    pub fn next_offset(&self) -> i64 {
        self.next_offset
    }

    /// The leader epoch of every batch in the block.
    #[inline]
    pub fn leader_epoch(&self) -> Option<i32> {
        self.leader_epoch
    }

    /// The heap memory that is the block's own: its index and any decompression buffer.
    #[inline]
    pub fn pinned_bytes(&self) -> usize {
        self.index.slots.capacity() * size_of::<Slot>() + self.buffer_size.unwrap_or(0)
    }

    /// Whether the block keeps the reader's input alive, beyond its
    /// [`pinned_bytes`](Self::pinned_bytes).
    #[inline]
    pub fn borrows_input(&self) -> bool {
        self.buffer_size.is_none()
    }

    /// A copy of the block that keeps no other memory alive.
    pub fn copy(&self) -> RecordBlock {
        RecordBlock {
            data: Bytes::copy_from_slice(&self.data),
            index: Index { base_offset: self.index.base_offset, slots: self.index.slots.clone() },
            buffer_size: Some(self.data.len()),
            ..*self
        }
    }

    /// A block with a copy of the record at `index`, which keeps no other memory alive.
    pub fn copy_record(&self, index: usize) -> Option<RecordBlock> {
        let record = self.get(index)?;
        let mut headers = record.headers();
        headers.by_ref().for_each(drop);
        let Slot { key, value, .. } = *record.slot;
        let origin = key.start();
        let data = Bytes::copy_from_slice(self.data.get(origin..headers.cursor.position)?);
        let slot = Slot { key: key.rebased(origin), value: value.rebased(origin), ..*record.slot };
        Some(RecordBlock {
            buffer_size: Some(data.len()),
            data,
            index: Index { base_offset: self.index.base_offset, slots: vec![slot] },
            format: self.format,
            leader_epoch: self.leader_epoch,
            next_offset: record.offset() + 1,
        })
    }
}

impl fmt::Debug for RecordBlock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RecordBlock")
            .field("len", &self.len())
            .field("first_offset", &self.get(0).map(|record| record.offset()))
            .field("next_offset", &self.next_offset)
            .field("leader_epoch", &self.leader_epoch)
            .finish_non_exhaustive()
    }
}

impl<'a> IntoIterator for &'a RecordBlock {
    type Item = RecordView<'a>;
    type IntoIter = RecordIter<'a>;

    #[inline]
    fn into_iter(self) -> RecordIter<'a> {
        self.iter()
    }
}

/// Records of a [`RecordBlock`]. The default is empty.
#[derive(Clone)]
pub struct RecordIter<'a> {
    block: &'a RecordBlock,
    slots: slice::Iter<'a, Slot>,
}

impl Default for RecordIter<'_> {
    #[inline]
    fn default() -> Self {
        static EMPTY: RecordBlock = RecordBlock {
            data: Bytes::new(),
            index: Index { base_offset: 0, slots: Vec::new() },
            format: Format::EMPTY,
            leader_epoch: None,
            next_offset: 0,
            buffer_size: Some(0),
        };
        Self { block: &EMPTY, slots: [].iter() }
    }
}

impl<'a> Iterator for RecordIter<'a> {
    type Item = RecordView<'a>;

    #[inline]
    fn next(&mut self) -> Option<RecordView<'a>> {
        self.slots.next().map(|slot| RecordView { block: self.block, slot })
    }

    #[inline]
    fn nth(&mut self, n: usize) -> Option<RecordView<'a>> {
        self.slots.nth(n).map(|slot| RecordView { block: self.block, slot })
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        self.slots.size_hint()
    }
}

impl DoubleEndedIterator for RecordIter<'_> {
    #[inline]
    fn next_back(&mut self) -> Option<Self::Item> {
        self.slots.next_back().map(|slot| RecordView { block: self.block, slot })
    }
}

impl ExactSizeIterator for RecordIter<'_> {}
impl FusedIterator for RecordIter<'_> {}

impl fmt::Debug for RecordIter<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RecordIter").field("remaining", &self.len()).finish()
    }
}
