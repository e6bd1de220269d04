use core::ops::Range;

/// The state of 64 consecutive offsets. Bit `n` of each mask stands for offset `base + n`.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Block {
    /// A multiple of [`Block::WIDTH`].
    pub(crate) base: i64,
    pub(crate) received: u64,
    /// A subset of `received`.
    pub(crate) unacked: u64,
}

impl Block {
    pub(crate) const WIDTH: i64 = u64::BITS as i64;

    #[inline]
    pub(crate) fn base_of(offset: i64) -> i64 {
        offset & !(Self::WIDTH - 1)
    }

    #[inline]
    pub(crate) fn bit_of(offset: i64) -> u64 {
        1 << (offset & (Self::WIDTH - 1))
    }

    /// The part of `offsets` that lies in the block at `base`, where they must start.
    #[inline]
    pub(crate) fn mask_of(base: i64, offsets: Range<i64>) -> u64 {
        let stop = (offsets.end - base).min(Self::WIDTH);
        (u64::MAX << (offsets.start - base)) & (u64::MAX >> (Self::WIDTH - stop))
    }

    /// The lowest offset of a mask that is not empty.
    #[inline]
    pub(crate) fn start_of(&self, mask: u64) -> i64 {
        self.base + i64::from(mask.trailing_zeros())
    }

    /// One past the highest offset of a mask that is not empty.
    #[inline]
    pub(crate) fn end_of(&self, mask: u64) -> i64 {
        self.base + i64::from(u64::BITS - mask.leading_zeros())
    }

    /// Forgets the offsets below the block's first unacked one, and returns their mask.
    #[inline]
    pub(crate) fn take_acked_prefix(&mut self) -> u64 {
        let prefix = self.received & !self.unacked & self.unacked.wrapping_sub(1);
        self.received &= !prefix;
        prefix
    }

    /// Forgets the offsets below the block's first acked one.
    pub(crate) fn drop_unacked_prefix(&mut self) {
        let acked = self.received & !self.unacked;
        let prefix = !acked & acked.wrapping_sub(1);
        self.received &= !prefix;
        self.unacked &= !prefix;
    }
}
