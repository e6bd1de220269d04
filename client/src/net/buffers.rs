//! Buffers for responses and for decompression, used again and again.
//!
//! Freshly mapped memory costs several times as much as the read that fills it, and allocators
//! hand large blocks straight back to the system. Buffers return here from whichever thread drops
//! the last record in them, so nothing takes a lock. Under a race the bounds are only approximate.

use std::{
    convert::Infallible,
    mem,
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use crossbeam_queue::SegQueue;
use ottla_protocol::records::BufferPool;

/// Below this, the allocator reuses memory as well as a pool would.
const SMALLEST: usize = 16 << 10;
/// Four sizes to each doubling, so a buffer is at most a quarter larger than it needs to be.
const STEPS: usize = 4;
/// Up to 32 MiB. A larger buffer is rare, and is freed as soon as it is done with.
const CLASSES: usize = 11 * STEPS + 1;
/// How many sizes up an idle buffer is still better than a new one.
const LEEWAY: usize = 2;
/// Idle memory, unless large buffers are in use: then two of those, and `BESIDE_LARGE`.
const IDLE_BYTES: usize = 12 << 20;
const BESIDE_LARGE: usize = 2 << 20;
/// A size is out of use once this many times its bytes have been taken in other sizes.
const STALE_AFTER: u64 = 16;
/// A buffer that nobody needs is freed after one to two of these.
const SWEEP: Duration = Duration::from_secs(20);

pub struct Buffers {
    classes: [Class; CLASSES],
    idle_bytes: AtomicUsize,
    /// All bytes ever taken, which serves as the clock.
    taken_bytes: AtomicU64,
    /// Buffers that outlive the client must not keep the idle ones alive.
    this: Weak<Self>,
}

#[derive(Default)]
struct Class {
    idle: SegQueue<Vec<u8>>,
    last_taken: AtomicU64,
    /// The fewest that have been idle since the last sweep. So many were not needed.
    fewest_idle: AtomicUsize,
}

fn size_of_class(class: usize) -> usize {
    ((SMALLEST / STEPS) * (STEPS + class % STEPS)) << (class / STEPS)
}

/// The smallest class that holds `len` bytes.
fn class_for(len: usize) -> Option<usize> {
    let doublings = (len / SMALLEST).checked_ilog2()? as usize;
    (doublings * STEPS..CLASSES).find(|&class| size_of_class(class) >= len)
}

impl Buffers {
    pub(super) fn new() -> Arc<Self> {
        Arc::new_cyclic(|this| Self {
            classes: std::array::from_fn(|_| Class::default()),
            idle_bytes: AtomicUsize::new(0),
            taken_bytes: AtomicU64::new(0),
            this: Weak::clone(this),
        })
    }

    /// The memory in buffers that wait to be used again.
    pub fn idle_bytes(&self) -> usize {
        self.idle_bytes.load(Relaxed)
    }

    /// Keeps freeing the buffers that have not been needed for a while.
    pub(crate) async fn free_idle(&self) -> Infallible {
        loop {
            tokio::time::sleep(SWEEP).await;
            for (index, class) in self.classes.iter().enumerate() {
                (0..class.fewest_idle.load(Relaxed)).for_each(|_| drop(self.pop(index)));
                class.fewest_idle.store(class.idle.len(), Relaxed);
            }
        }
    }

    fn pop(&self, class: usize) -> Option<Vec<u8>> {
        let class = self.classes.get(class)?;
        let buffer = class.idle.pop()?;
        class.fewest_idle.fetch_min(class.idle.len(), Relaxed);
        self.idle_bytes.fetch_sub(buffer.len(), Relaxed);
        Some(buffer)
    }

    /// Keeps `buffer`, and then frees those of the least recently used sizes to stay in bounds.
    fn put_back(&self, class: usize, buffer: Vec<u8>) {
        self.idle_bytes.fetch_add(buffer.len(), Relaxed);
        self.classes[class].idle.push(buffer);

        while self.idle_bytes.load(Relaxed) > IDLE_BYTES {
            let now = self.taken_bytes.load(Relaxed);
            let age =
                |class: usize| now.saturating_sub(self.classes[class].last_taken.load(Relaxed));
            let stocked = || (0..CLASSES).filter(|&class| !self.classes[class].idle.is_empty());
            let in_use = |&class: &usize| age(class) < STALE_AFTER * size_of_class(class) as u64;
            let largest = stocked().rfind(in_use).map_or(0, size_of_class);
            if self.idle_bytes.load(Relaxed) <= 2 * largest + BESIDE_LARGE {
                return;
            }
            let Some(stalest) = stocked().max_by_key(|&class| age(class)) else { return };
            self.pop(stalest);
        }
    }
}

impl BufferPool for Buffers {
    fn take(&self, len: usize) -> Vec<u8> {
        let Some(wanted) = class_for(len) else { return vec![0; len] };
        let idle = (wanted..=wanted + LEEWAY).find_map(|class| Some((class, self.pop(class)?)));
        let (class, buffer) = idle.unwrap_or_else(|| (wanted, vec![0; size_of_class(wanted)]));
        let size = buffer.len() as u64;
        self.classes[class]
            .last_taken
            .store(self.taken_bytes.fetch_add(size, Relaxed) + size, Relaxed);
        buffer
    }

    fn share(&self, mut buffer: Vec<u8>, len: usize) -> Bytes {
        match class_for(buffer.len()).filter(|&class| size_of_class(class) == buffer.len()) {
            Some(class) => {
                Bytes::from_owner(Loan { buffer, len, class, pool: Weak::clone(&self.this) })
            }
            None => {
                buffer.truncate(len);
                buffer.into()
            }
        }
    }
}

/// A buffer that is out of the pool. It keeps its full length, so it is never zeroed again.
struct Loan {
    buffer: Vec<u8>,
    len: usize,
    class: usize,
    pool: Weak<Buffers>,
}

impl AsRef<[u8]> for Loan {
    fn as_ref(&self) -> &[u8] {
        &self.buffer[..self.len]
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        if let Some(pool) = self.pool.upgrade() {
            pool.put_back(self.class, mem::take(&mut self.buffer));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    /// Takes a buffer and marks it. Also says whether it had been marked before.
    fn borrow(pool: &Buffers, len: usize) -> (Bytes, bool) {
        let mut buffer = pool.take(len);
        let reused = mem::replace(&mut buffer[0], 1) == 1;
        (pool.share(buffer, len), reused)
    }

    #[test]
    fn a_buffer_is_at_most_a_quarter_too_large() {
        let edges = (0..CLASSES - 1).map(size_of_class).flat_map(|size| [size, size + 1]);
        for len in edges {
            assert!((len..=len + len / 4).contains(&size_of_class(class_for(len).unwrap())));
        }
        assert_eq!(class_for(SMALLEST - 1), None);
        assert_eq!(class_for(32 * MIB + 1), None);
    }

    #[test]
    fn a_buffer_comes_back_unzeroed_when_its_last_slice_is_dropped() {
        let pool = Buffers::new();
        let (bytes, _) = borrow(&pool, 100_000);
        assert_eq!(bytes.len(), 100_000);
        let slice = bytes.slice(5..10);
        drop(bytes);
        assert_eq!(pool.idle_bytes(), 0);
        drop(slice);
        assert!(borrow(&pool, 100_000).1);
    }

    #[test]
    fn a_slightly_larger_buffer_is_reused_but_not_a_much_larger_one() {
        let pool = Buffers::new();
        borrow(&pool, MIB);
        assert!(borrow(&pool, MIB * 3 / 4).1);
        assert!(!borrow(&pool, MIB / 2).1);
    }

    #[test]
    fn small_buffers_are_not_kept() {
        let pool = Buffers::new();
        assert_eq!(borrow(&pool, 1000).0.len(), 1000);
        assert_eq!(pool.idle_bytes(), 0);
    }

    #[test]
    fn idle_memory_is_bounded_after_a_burst() {
        let pool = Buffers::new();
        drop((0..100).map(|_| borrow(&pool, MIB)).collect::<Vec<_>>());
        assert_eq!(pool.idle_bytes(), IDLE_BYTES);
    }

    #[test]
    fn two_large_buffers_are_kept_while_they_are_in_use_and_no_longer() {
        let pool = Buffers::new();
        drop([(); 4].map(|()| borrow(&pool, 16 * MIB)));
        assert_eq!(pool.idle_bytes(), 32 * MIB);
        for _ in 0..10 {
            (0..1000).for_each(|_| drop(borrow(&pool, 64 << 10)));
            assert!([(); 2].map(|()| borrow(&pool, 16 * MIB)).iter().all(|(_, reused)| *reused));
        }
        (0..300).for_each(|_| drop(borrow(&pool, MIB)));
        assert!(pool.idle_bytes() <= IDLE_BYTES);
    }

    #[test]
    fn a_size_that_is_no_longer_used_gives_way() {
        let pool = Buffers::new();
        drop([(); 12].map(|()| borrow(&pool, MIB)));
        drop([(); 3].map(|()| borrow(&pool, 4 * MIB)));
        assert!([(); 3].map(|()| borrow(&pool, 4 * MIB)).iter().all(|(_, reused)| *reused));
    }

    #[test]
    fn a_huge_buffer_is_not_kept() {
        let pool = Buffers::new();
        assert_eq!(borrow(&pool, 33 * MIB).0.len(), 33 * MIB);
        assert_eq!(pool.idle_bytes(), 0);
    }

    #[tokio::test(start_paused = true)]
    async fn within_a_minute_only_the_buffers_that_are_still_needed_are_left() {
        let pool = Buffers::new();
        tokio::spawn({
            let pool = Arc::clone(&pool);
            async move { pool.free_idle().await }
        });
        drop([(); 8].map(|()| borrow(&pool, MIB)));
        for _ in 0..60 {
            assert!([(); 2].map(|()| borrow(&pool, MIB)).iter().all(|(_, reused)| *reused));
            tokio::time::sleep(Duration::from_millis(999)).await;
        }
        assert_eq!(pool.idle_bytes(), 2 * MIB);
        tokio::time::sleep(Duration::from_secs(60)).await;
        assert_eq!(pool.idle_bytes(), 0);
    }

    #[test]
    fn bytes_outlive_the_pool_without_keeping_it() {
        let pool = Buffers::new();
        let (bytes, _) = borrow(&pool, MIB);
        assert!(Arc::into_inner(pool).is_some());
        assert_eq!(bytes[0], 1);
    }
}
