//! The walk over the records of a v2 batch. This is the hottest loop of a consumer.

use super::cursor::Cursor;
use super::error::Cause;
use super::index::{Index, Slot, Span};
use super::record::NO_TIMESTAMP;
use super::{BatchHeader, TimestampType};

/// Length, attributes, two deltas, key, value and header count take a byte each at least.
const SMALLEST_RECORD: usize = 7;

/// Checks the records that fill `data[start..]`, and indexes those at or above `position`.
///
/// If `index` has slots already, the batch's last offset must be within reach of its base.
#[inline]
pub(super) fn index_records(
    batch: &BatchHeader<'_>,
    data: &[u8],
    start: usize,
    position: i64,
    limit: usize,
    index: &mut Index,
) -> Result<(), Cause> {
    let count = batch.record_count().and_then(|count| usize::try_from(count).ok());
    let Some(count) = count.filter(|count| *count <= (data.len() - start) / SMALLEST_RECORD) else {
        return Err(Cause::Malformed("its record count does not fit its size"));
    };
    index.reserve(count, limit)?;

    let base_offset = batch.base_offset();
    if index.slots.is_empty() {
        index.base_offset = base_offset;
    }
    // This wraps if the batch starts below the index's base, and wraps back for visible records.
    let shift = (base_offset - index.base_offset) as u32;
    let first_visible = position.saturating_sub(base_offset).max(0).cast_unsigned();
    let last_delta = (batch.last_offset() - base_offset).cast_unsigned();
    let (base_timestamp, delta_mask) = match batch.timestamp_type() {
        TimestampType::LogAppendTime => (batch.max_timestamp().unwrap_or(NO_TIMESTAMP), 0),
        _ => (batch.base_timestamp(), -1),
    };

    let mut next = start;
    let mut lowest_delta = 0;
    for done in 0..count {
        let fault = |problem| Cause::Record { number: done + 1, count, problem };
        let Some(record) = read_record(data, next) else {
            return Err(fault("has a length that does not match its contents"));
        };
        if record.offset_delta < lowest_delta || record.offset_delta > last_delta {
            return Err(fault("has an offset that is out of order or outside the batch"));
        }
        lowest_delta = record.offset_delta + 1;
        if record.offset_delta >= first_visible {
            index.slots.push(Slot {
                timestamp: base_timestamp.wrapping_add(record.timestamp_delta & delta_mask),
                offset_delta: shift.wrapping_add(record.offset_delta as u32),
                size: (record.end - next) as u32,
                key: record.key,
                value: record.value,
            });
        }
        next = record.end;
    }
    if next != data.len() {
        return Err(Cause::Malformed("it has bytes left after the records that it declares"));
    }
    Ok(())
}

/// Whether the first of a control batch's `records` is an abort marker.
pub(super) fn is_abort_marker(records: &[u8]) -> Result<bool, Cause> {
    // The key is a version and a type. Later versions may add to it, and other types exist.
    match read_record(records, 0).and_then(|record| record.key.of(records)) {
        Some([_, _, high, low, ..]) => Ok([*high, *low] == [0, 0]),
        _ => Err(Cause::Malformed("its control record has no type")),
    }
}

struct RawRecord {
    timestamp_delta: i64,
    offset_delta: u64,
    key: Span,
    value: Span,
    end: usize,
}

#[inline(always)]
fn read_record(data: &[u8], position: usize) -> Option<RawRecord> {
    let mut cursor = Cursor { data, position };
    let len = usize::try_from(cursor.unsigned()?).ok()?;
    let end = cursor.position.checked_add(len)?;
    cursor.data = data.get(..end)?;
    cursor.position += 1; // Attributes, of which none is defined.
    let timestamp_delta = cursor.signed()?;
    let offset_delta = cursor.unsigned()?;
    let key = cursor.field()?;
    let value = cursor.field()?;
    // A false count ends at the end of the record, since each header takes two bytes or more.
    for _ in 0..cursor.unsigned()? {
        cursor.header()?;
    }
    (cursor.position == end).then_some(RawRecord { timestamp_delta, offset_delta, key, value, end })
}
