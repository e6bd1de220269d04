//! The memory that batches are decompressed into.

use std::mem;
use std::sync::Arc;

use bytes::Bytes;

use super::error::Cause;

/// A source of reusable buffers for decompression.
///
/// Freshly mapped memory can cost more than decompressing into it, so a consumer gives its
/// [`Decoder`](super::Decoder) a pool.
pub trait BufferPool: Send + Sync {
    /// Gives a buffer whose length is at least `len`, with any contents.
    fn take(&self, len: usize) -> Vec<u8>;

    /// Gives the first `len` bytes of a buffer that came from [`take`](Self::take). The buffer
    /// returns to the pool when the last clone is dropped.
    fn share(&self, buffer: Vec<u8>, len: usize) -> Bytes;
}

struct Unpooled;

impl BufferPool for Unpooled {
    fn take(&self, len: usize) -> Vec<u8> {
        vec![0; len]
    }

    fn share(&self, mut buffer: Vec<u8>, len: usize) -> Bytes {
        buffer.truncate(len);
        buffer.into()
    }
}

/// Enough for a block of small batches.
const SMALLEST_BUFFER: usize = super::draft::BLOCK_BYTES;
/// Less than this is copied out, so that a few records do not pin a whole buffer.
const SMALLEST_SHARE: usize = SMALLEST_BUFFER / 4;
/// A larger buffer is not kept between blocks.
const LARGEST_IDLE_BUFFER: usize = 1 << 20;

/// The data of the block being read. The buffer's length is its room; `len` is how much is used.
pub(super) struct Output {
    pool: Arc<dyn BufferPool>,
    buffer: Vec<u8>,
    len: usize,
}

impl Default for Output {
    fn default() -> Self {
        Self::new(Arc::new(Unpooled))
    }
}

impl Output {
    pub(super) fn new(pool: Arc<dyn BufferPool>) -> Self {
        Self { pool, buffer: Vec::new(), len: 0 }
    }

    #[inline]
    pub(super) fn filled(&self) -> &[u8] {
        &self.buffer[..self.len]
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(super) fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    pub(super) fn append(&mut self, bytes: &[u8]) {
        let end = self.len + bytes.len();
        self.make_room(end);
        self.buffer[self.len..end].copy_from_slice(bytes);
        self.len = end;
    }

    /// Hands over what was written, with the size of the allocation that it keeps alive.
    pub(super) fn finish(&mut self) -> (Bytes, usize) {
        let len = mem::take(&mut self.len);
        if len >= SMALLEST_SHARE {
            let size = self.buffer.capacity();
            return (self.pool.share(mem::take(&mut self.buffer), len), size);
        }
        let copy = Bytes::copy_from_slice(&self.buffer[..len]);
        if self.buffer.len() > LARGEST_IDLE_BUFFER {
            self.replace_buffer(Vec::new());
        }
        (copy, len)
    }

    #[inline]
    fn make_room(&mut self, total: usize) {
        if total > self.buffer.len() {
            let mut larger = self.pool.take(total.max(SMALLEST_BUFFER));
            larger[..self.len].copy_from_slice(self.filled());
            self.replace_buffer(larger);
        }
    }

    fn replace_buffer(&mut self, buffer: Vec<u8>) {
        let old = mem::replace(&mut self.buffer, buffer);
        if !old.is_empty() {
            // Sharing a buffer and dropping the share is how it gets back to the pool.
            drop(self.pool.share(old, 0));
        }
    }
}

/// Where a codec writes one batch: the end of an [`Output`], up to a limit.
pub(super) struct Sink<'a> {
    output: &'a mut Output,
    start: usize,
    limit: usize,
}

impl<'a> Sink<'a> {
    pub(super) fn new(output: &'a mut Output, guess: usize, limit: usize) -> Self {
        let start = output.len;
        output.make_room(start + guess.min(limit));
        Self { output, start, limit }
    }

    /// What has been written for this batch, and the room after it.
    pub(super) fn split(&mut self) -> (&[u8], &mut [u8]) {
        let Output { buffer, len, .. } = &mut *self.output;
        let end = buffer.len().min(self.start + self.limit);
        let (written, room) = buffer[self.start..end].split_at_mut(*len - self.start);
        (written, room)
    }

    pub(super) fn room(&mut self) -> &mut [u8] {
        self.split().1
    }

    /// Keeps the first `len` bytes of the room.
    pub(super) fn advance(&mut self, len: usize) {
        self.output.len += len;
    }

    pub(super) fn write(&mut self, bytes: &[u8]) -> Result<(), Cause> {
        self.reserve(bytes.len())?;
        self.room()[..bytes.len()].copy_from_slice(bytes);
        self.advance(bytes.len());
        Ok(())
    }

    /// Makes the room at least `len` bytes. The buffer doubles if it has to grow.
    pub(super) fn reserve(&mut self, len: usize) -> Result<(), Cause> {
        let ceiling = self.start + self.limit;
        let needed = self.output.len.saturating_add(len);
        if needed > ceiling {
            return Err(Cause::TooLarge { limit: self.limit });
        }
        if needed > self.output.buffer.len() {
            // A step to just under the ceiling would need two buffers of that size for the next.
            let doubled = self.output.buffer.len().saturating_mul(2).max(needed);
            self.output.make_room(if doubled > ceiling / 2 { ceiling } else { doubled });
        }
        Ok(())
    }
}
