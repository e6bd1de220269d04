use std::fmt;
use std::sync::Arc;

use super::buffer::{Output, Sink};
use super::codec::Codecs;
use super::error::Cause;
use super::{BatchHeader, BufferPool};

/// The settings and the reusable state with which [`LogReader`](super::LogReader)s decode.
///
/// Keep one for as long as you read: it holds each codec's context from its first use.
pub struct Decoder {
    pub(super) check_crcs: bool,
    pub(super) limit: usize,
    pub(super) output: Output,
    codecs: Codecs,
    /// How much recent batches grew in decompression, in sixteenths. It rises at once and falls
    /// slowly.
    expansion: usize,
}

impl Decoder {
    /// A decoder that checks CRCs, allows 256 MiB a batch and has no buffer pool.
    pub fn new() -> Self {
        Self {
            check_crcs: true,
            limit: 256 << 20,
            output: Output::default(),
            codecs: Codecs::default(),
            expansion: 4 * 16,
        }
    }

    /// Sets whether each batch's CRC is checked.
    #[doc(alias = "check.crcs")]
    #[must_use]
    pub fn check_crcs(mut self, check: bool) -> Self {
        self.check_crcs = check;
        self
    }

    /// Sets the most that one batch may decompress to, up to the format's own limit of 2 GiB.
    ///
    /// The batch's index, at 32 bytes a record, must fit the same limit. A batch that passes it
    /// gives [`BatchErrorKind::TooLarge`](super::BatchErrorKind::TooLarge).
    #[must_use]
    pub fn max_decompressed_bytes(mut self, limit: usize) -> Self {
        self.limit = limit.min(i32::MAX as usize);
        self
    }

    /// Takes decompression buffers from `pool` instead of allocating each one.
    #[must_use]
    pub fn buffer_pool(mut self, pool: Arc<dyn BufferPool>) -> Self {
        self.output = Output::new(pool);
        self
    }

    /// A generous guess at what `len` compressed bytes will become. Most producers do not state
    /// it, and a guess that is too low costs a copy, or for zstd a second attempt.
    #[inline]
    pub(super) fn expected_size(&self, len: usize) -> usize {
        const LARGEST_GUESS: usize = 8 << 20;
        let expected = (len.saturating_mul(self.expansion) / 16).min(LARGEST_GUESS).max(len);
        expected + expected / 4
    }

    /// Appends the decompressed form of `batch`'s `payload` to the output.
    pub(super) fn decompress(
        &mut self,
        batch: &BatchHeader<'_>,
        payload: &[u8],
    ) -> Result<(), Cause> {
        let start = self.output.len();
        let guess = self.expected_size(payload.len());
        self.codecs.decode(batch, payload, &mut Sink::new(&mut self.output, guess, self.limit))?;
        let expansion = (self.output.len() - start).saturating_mul(16) / payload.len().max(1);
        self.expansion = (expansion + 1).clamp(self.expansion - self.expansion / 8, 64 * 16);
        Ok(())
    }
}

impl Default for Decoder {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Decoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Decoder")
            .field("check_crcs", &self.check_crcs)
            .field("max_decompressed_bytes", &self.limit)
            .finish_non_exhaustive()
    }
}
