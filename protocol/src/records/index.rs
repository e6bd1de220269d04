//! Where each record of a block lies.

use super::error::Cause;

/// A range of a block's data, or null.
///
/// A block's data is shorter than 4 GiB: one batch, or its decompressed form, of at most 2 GiB,
/// after a few small ones.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Span {
    /// `u32::MAX` for null, so that the bounds check in `of` is the null check too.
    start: u32,
    end: u32,
}

impl Span {
    #[inline]
    pub(super) fn new(start: usize, end: usize) -> Self {
        Self { start: start as u32, end: end as u32 }
    }

    /// A null field, after which the record goes on at `end`.
    #[inline]
    pub(super) fn null(end: usize) -> Self {
        Self { start: u32::MAX, end: end as u32 }
    }

    #[inline]
    pub(super) fn is_null(self) -> bool {
        self.start == u32::MAX
    }

    #[inline]
    pub(super) fn end(self) -> usize {
        self.end as usize
    }

    #[inline]
    pub(super) fn of(self, data: &[u8]) -> Option<&[u8]> {
        data.get(self.start as usize..self.end as usize)
    }

    /// Where the field's bytes begin, or would if it were not null.
    pub(super) fn start(self) -> usize {
        self.start.min(self.end) as usize
    }

    /// The same field in a copy of the data that begins at `origin`.
    pub(super) fn rebased(self, origin: usize) -> Self {
        let end = self.end() - origin;
        if self.is_null() { Self::null(end) } else { Self::new(self.start() - origin, end) }
    }
}

/// One record, in half a cache line. In v2 its headers follow its value.
#[derive(Clone, Copy)]
pub(super) struct Slot {
    pub(super) timestamp: i64,
    /// From the base offset of the index.
    pub(super) offset_delta: u32,
    pub(super) size: u32,
    pub(super) key: Span,
    pub(super) value: Span,
}

/// The visible records of a block, in rising order of offset.
#[derive(Default)]
pub(super) struct Index {
    pub(super) base_offset: i64,
    pub(super) slots: Vec<Slot>,
}

impl Index {
    /// Makes room for a batch of `count` records. A slot is over four times the size of the
    /// smallest record, so the limit on decompressed data alone would not bound the index.
    #[inline]
    pub(super) fn reserve(&mut self, count: usize, limit: usize) -> Result<(), Cause> {
        if count > limit / size_of::<Slot>() {
            return Err(Cause::TooManyRecords { count, limit });
        }
        self.slots.reserve(count);
        Ok(())
    }

    /// The delta that stands for `offset`, if a slot can hold it.
    #[inline]
    pub(super) fn delta_of(&self, offset: i64) -> Option<u32> {
        u32::try_from(offset.checked_sub(self.base_offset)?).ok()
    }

    #[inline]
    pub(super) fn offset_of(&self, slot: &Slot) -> i64 {
        self.base_offset + i64::from(slot.offset_delta)
    }
}
