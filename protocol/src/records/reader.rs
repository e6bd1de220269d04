use std::fmt;

use bytes::{Buf, Bytes};

use super::aborted::AbortedTransactions;
use super::batch::{locate_fault, successor_offset};
use super::draft::Draft;
use super::error::Cause;
use super::{BatchError, BatchHeader, Decoder, RecordBlock};

/// Reads the records field of one partition in one Fetch response, a block at a time.
pub struct LogReader {
    /// Unread complete batches, and then whatever follows a malformed header.
    rest: Bytes,
    position: i64,
    /// The offset after the last good batch, which may be below the position.
    previous_end: i64,
    end_offset: Option<i64>,
    aborted: AbortedTransactions,
    /// A fault that is held back until the records before it have been returned.
    error: Option<Box<BatchError>>,
}

impl LogReader {
    /// Prepares to read the records at or above `position`, the offset that was fetched.
    ///
    /// This walks the batch headers and decodes nothing. A batch that is cut off at the end is
    /// dropped, as brokers send those routinely.
    pub fn new(mut bytes: Bytes, position: i64) -> Self {
        let mut end_offset = None;
        let (mut complete, mut previous_end, mut overlaps) = (0, 0, false);
        loop {
            match BatchHeader::parse(&bytes[complete..]) {
                Ok(Some(batch)) => {
                    complete += batch.size();
                    overlaps |= batch.base_offset() < previous_end;
                    previous_end = batch.next_offset();
                    end_offset = Some(batch.next_offset().max(end_offset.unwrap_or(position)));
                }
                Ok(None) => break bytes.truncate(complete),
                Err(_) => break,
            }
        }
        if overlaps {
            end_offset = checked_end(&bytes, position).or(end_offset);
        }
        let rest = if bytes.is_empty() { Bytes::new() } else { bytes };
        Self {
            rest,
            position,
            previous_end: 0,
            end_offset,
            aborted: AbortedTransactions::default(),
            error: None,
        }
    }

    /// Hides the records of aborted transactions, as `read_committed` requires.
    ///
    /// Takes the response's list, as pairs of producer id and first offset, in any order.
    #[must_use]
    pub fn hide_aborted(mut self, transactions: impl IntoIterator<Item = (i64, i64)>) -> Self {
        self.aborted.add(transactions);
        self
    }

    /// The position after the last complete batch: where the next fetch starts.
    ///
    /// It comes from headers whose CRCs are not checked yet, so it holds only if no block fails.
    /// `None` means that there is no complete batch. If [`is_finished`](Self::is_finished) is then
    /// true, the input was empty or a cut-off fragment; otherwise its first header is malformed,
    /// and [`next_block`](Self::next_block) says how.
    #[inline]
    pub fn end_offset(&self) -> Option<i64> {
        self.end_offset
    }

    /// Whether [`next_block`](Self::next_block) has nothing more to return. A finished reader no
    /// longer keeps its input alive.
    #[inline]
    pub fn is_finished(&self) -> bool {
        self.rest.is_empty() && self.error.is_none()
    }

    /// The bytes of input that are yet to be decoded.
    #[inline]
    pub fn remaining_bytes(&self) -> usize {
        self.rest.len()
    }

    /// Copies the unread input, so that the reader no longer keeps the whole response alive.
    pub fn copy_input(&mut self) {
        self.rest = Bytes::copy_from_slice(&self.rest);
    }

    /// Checks, decompresses and indexes the next batch, or several if they are small.
    ///
    /// # Errors
    ///
    /// A bad batch gives an error once all records before it have been returned, and none of its
    /// own. That finishes the reader.
    pub fn next_block(&mut self, decoder: &mut Decoder) -> Option<Result<RecordBlock, BatchError>> {
        if self.rest.is_empty() {
            return self.error.take().map(|error| Err(*error));
        }
        // Only a panic in a pool can have left anything behind.
        decoder.output.truncate(0);
        let mut draft = Draft::new(self.position);
        let mut read = 0;
        while read < self.rest.len() {
            let rest = &self.rest[read..];
            let outcome = match BatchHeader::parse(rest) {
                Ok(Some(batch)) if read > 0 && !draft.admits(&batch, read, decoder) => break,
                Ok(Some(batch)) => {
                    let added = check_order(&batch, rest, self.previous_end, draft.position)
                        .and_then(|()| {
                            draft.add(&batch, &self.rest, read, &mut self.aborted, decoder)
                        });
                    match added {
                        Ok(()) => {
                            self.previous_end = batch.next_offset();
                            Ok(batch.size())
                        }
                        Err(_) if was_sought_past(rest, draft.position) => Ok(batch.size()),
                        Err(cause) => Err(cause),
                    }
                }
                Ok(None) => Ok(rest.len()),
                Err(cause) => Err(cause),
            };
            match outcome {
                Ok(size) => read += size,
                Err(cause) => {
                    self.error = Some(Box::new(locate_fault(rest, draft.position, cause)));
                    break;
                }
            }
        }

        let block = draft.finish(&self.rest, decoder);
        self.position = block.next_offset;
        if self.error.is_some() || read == self.rest.len() {
            self.rest = Bytes::new();
        } else {
            self.rest.advance(read);
        }
        if read == 0 { self.error.take().map(|error| Err(*error)) } else { Some(Ok(block)) }
    }
}

impl fmt::Debug for LogReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LogReader")
            .field("position", &self.position)
            .field("end_offset", &self.end_offset)
            .field("remaining_bytes", &self.rest.len())
            .finish_non_exhaustive()
    }
}

/// A broker serves a batch whose offsets are damaged even to a consumer that has sought past it.
/// The successor of the one that starts `rest` shows whether anything is missed without it.
#[cold]
fn was_sought_past(rest: &[u8], position: i64) -> bool {
    successor_offset(rest).is_some_and(|next| next <= position)
}

/// Where reading ends, given that some header lies. A batch that is passed over must not move the
/// next fetch. `None` if reading will fail.
#[cold]
fn checked_end(mut rest: &[u8], mut position: i64) -> Option<i64> {
    let mut previous_end = 0;
    while let Some(batch) = BatchHeader::parse(rest).ok()? {
        if check_order(&batch, rest, previous_end, position).and(batch.check_crc()).is_ok() {
            previous_end = batch.next_offset();
            position = position.max(previous_end);
        } else if !was_sought_past(rest, position) {
            return None;
        }
        rest = &rest[batch.size()..];
    }
    Some(position)
}

/// Holds `batch`, which starts `rest`, against its neighbours. No CRC covers a base offset, and a
/// damaged one would hide the batch itself if too low, or those after it if too high.
#[inline]
fn check_order(
    batch: &BatchHeader<'_>,
    rest: &[u8],
    previous_end: i64,
    position: i64,
) -> Result<(), Cause> {
    if batch.base_offset() < previous_end {
        return Err(Cause::Malformed("its offsets are not above those of the batch before it"));
    }
    if batch.base_offset() > position
        && let Ok(Some(next)) = BatchHeader::parse(&rest[batch.size()..])
        && (position..=batch.last_offset()).contains(&next.base_offset())
    {
        return Err(Cause::Malformed("its offsets are not below those of the batch after it"));
    }
    Ok(())
}
