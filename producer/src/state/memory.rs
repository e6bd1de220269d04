//! The bound on memory, and the buffers that batches are built in.

use std::collections::BTreeMap;

/// The smallest buffer. It also stands for the bookkeeping of its batch.
const SMALLEST: usize = 1024;

/// Buffers in use and spare ones together stay within the limit.
///
/// A holder, which is a partition or a topic that awaits metadata, gets more only while it holds
/// less than is free. So one that is stuck takes about half, and however many are stuck, the others
/// still find room.
#[derive(Debug)]
pub(super) struct Memory {
    limit: usize,
    /// Left out of every share, so that small records do not keep a large one waiting for ever.
    headroom: usize,
    used: usize,
    /// By capacity, which is a power of two. Fresh memory costs more than filling it does.
    spare: BTreeMap<usize, Vec<Vec<u8>>>,
    spare_bytes: usize,
}

impl Memory {
    pub(super) fn new(limit: usize, largest_record: usize) -> Self {
        let headroom = largest_record.min(limit / 4);
        Self { limit, headroom, used: 0, spare: BTreeMap::new(), spare_bytes: 0 }
    }

    pub(super) fn used(&self) -> usize {
        self.used
    }

    fn free(&self) -> usize {
        self.limit.saturating_sub(self.used)
    }

    /// The most that one holder may have and still get more.
    fn share(&self) -> usize {
        self.free().saturating_sub(self.headroom)
    }

    /// Whether a holder that has `held` may have `need` more.
    pub(super) fn admits(&self, held: usize, need: usize) -> bool {
        need <= self.free() && held <= self.share()
    }

    /// A buffer of at least `need` bytes, and of `wish` if the holder's share allows. Its capacity
    /// is counted until it is [released](Self::release).
    pub(super) fn take(&mut self, held: usize, need: usize, wish: usize) -> Vec<u8> {
        let rounded = |size: usize| size.max(SMALLEST).next_power_of_two();
        let capacity = match (rounded(wish.max(need)), rounded(need)) {
            (wished, _) if held + wished <= self.share() => wished,
            (_, needed) if needed <= self.free() => needed,
            _ => need,
        };
        let spare = self.spare.get_mut(&capacity).and_then(Vec::pop);
        self.spare_bytes -= spare.as_ref().map_or(0, Vec::capacity);
        let buffer = spare.unwrap_or_else(|| Vec::with_capacity(capacity));
        self.charge(buffer.capacity());
        buffer
    }

    /// Counts memory that was allocated elsewhere.
    pub(super) fn charge(&mut self, bytes: usize) {
        self.used += bytes;
        while self.spare_bytes > self.free() {
            let Some(mut largest) = self.spare.last_entry() else { break };
            match largest.get_mut().pop() {
                Some(buffer) => self.spare_bytes -= buffer.capacity(),
                None => drop(largest.remove()),
            }
        }
    }

    /// `bytes` are no longer in use. `buffer` held them, if it can be used again.
    pub(super) fn release(&mut self, bytes: usize, buffer: Option<Vec<u8>>) {
        self.used -= bytes;
        let Some(buffer) = buffer else { return };
        let capacity = buffer.capacity();
        if capacity >= SMALLEST
            && capacity.is_power_of_two()
            && self.spare_bytes + capacity <= self.free()
        {
            self.spare_bytes += capacity;
            self.spare.entry(capacity).or_default().push(buffer);
        }
    }

    /// Gives the spare buffers back to the allocator.
    pub(super) fn trim(&mut self) {
        self.spare.clear();
        self.spare_bytes = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KIB: usize = 1024;

    /// Takes buffers for one holder until it is refused, and returns what it then has.
    fn fill(memory: &mut Memory) -> usize {
        let mut held = 0;
        while memory.admits(held, 100) {
            held += memory.take(held, 100, 16 * KIB).capacity();
        }
        held
    }

    #[test]
    fn one_stuck_partition_takes_about_half() {
        let held = fill(&mut Memory::new(1024 * KIB, 64 * KIB));
        assert!((450 * KIB..512 * KIB).contains(&held), "{held}");
    }

    #[test]
    fn many_stuck_partitions_leave_room_for_another_and_for_a_large_record() {
        let mut memory = Memory::new(1024 * KIB, 64 * KIB);
        let mut held = [0; 50];
        for _ in 0..1024 {
            for held in &mut held {
                if memory.admits(*held, 100) {
                    *held += memory.take(*held, 100, KIB).capacity();
                }
            }
        }
        assert!(held.iter().all(|held| !memory.admits(*held, 100)));
        assert!(memory.admits(0, 64 * KIB));
    }

    #[test]
    fn a_record_may_take_the_whole_buffer_but_no_more() {
        let mut memory = Memory::new(3000, 3000);
        assert!(memory.admits(0, 3000) && !memory.admits(0, 3001));
        assert_eq!(memory.take(0, 3000, 0).capacity(), 3000);
        assert!(!memory.admits(0, 1));
    }

    #[test]
    fn a_buffer_is_used_again() {
        let mut memory = Memory::new(1024 * KIB, KIB);
        let first = memory.take(0, 3000, 0);
        let address = first.as_ptr();
        memory.release(first.capacity(), Some(first));
        assert_eq!((memory.used(), memory.spare_bytes), (0, 4 * KIB));
        let second = memory.take(0, 10, 4000);
        assert_eq!(second.as_ptr(), address);
    }

    #[test]
    fn spare_buffers_give_way_to_those_of_another_size() {
        let mut memory = Memory::new(64 * KIB, KIB);
        let small: Vec<_> = (0..60).map(|_| memory.take(0, KIB, 0)).collect();
        small.into_iter().for_each(|buffer| memory.release(KIB, Some(buffer)));
        memory.take(0, 32 * KIB, 0);
        assert_eq!((memory.used(), memory.spare_bytes), (32 * KIB, 32 * KIB));
    }
}
