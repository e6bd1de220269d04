//! The walk over the records of a v2 batch. This is the hottest loop of a consumer.

use super::cursor::{Cursor, unzigzag};
use super::error::Cause;
use super::index::{Index, Slot, Span};
use super::record::NO_TIMESTAMP;
use super::{BatchHeader, TimestampType};

/// Length, attributes, two deltas, key, value and header count take a byte each at least.
const SMALLEST_RECORD: usize = 7;

/// Checks the records that fill `data[start..]`, and indexes those at or above `position`.
///
/// If `index` has slots already, all of the batch's offsets must be within reach of its base.
// Inlined into the reader, the loop runs out of registers.
#[inline(never)]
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
        let record = match read_usual_record(data, next) {
            Some(record) => record,
            None => read_record(data, next)
                .ok_or_else(|| fault("has a length that does not match its contents"))?,
        };
        if record.offset_delta < lowest_delta || record.offset_delta > last_delta {
            return Err(fault("has an offset that is out of order or outside the batch"));
        }
        lowest_delta = record.offset_delta + 1;
        if record.offset_delta >= first_visible {
            index.slots.push(Slot {
                timestamp: base_timestamp.wrapping_add(record.timestamp_delta & delta_mask),
                offset_delta: shift + record.offset_delta as u32,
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

#[cfg_attr(test, derive(Debug, PartialEq))]
struct RawRecord {
    timestamp_delta: i64,
    offset_delta: u64,
    key: Span,
    value: Span,
    end: usize,
}

/// Reads any valid record.
#[cold]
#[inline(never)]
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
    check_headers(data.get(cursor.position..end)?)?;
    Some(RawRecord { timestamp_delta, offset_delta, key, value, end })
}

/// Reads a record whose varints take three bytes or fewer, and leaves any other to [`read_record`].
///
/// One window of fixed size holds the first five fields, so they need no bounds checks. Nothing is
/// held to the record's length on the way: fields that overran it would leave no room for the
/// headers, which must end exactly where the record does.
#[inline(always)]
fn read_usual_record(data: &[u8], position: usize) -> Option<RawRecord> {
    let window: &[u8; 13] = data.get(position..)?.first_chunk()?;
    let (len, at) = short_varint(window, 0)?;
    let end = position + at + (len >> 1);
    let (timestamp_delta, at) = short_varint(window, at + 1)?;
    let (offset_delta, at) = short_varint(window, at)?;
    let (key_len, at) = short_varint(window, at)?;
    if (len | offset_delta) & 1 != 0 {
        return None;
    }
    let (key, position) = span(position + at, key_len)?;
    let (value_len, at) = short_varint::<3>(data.get(position..)?.first_chunk()?, 0)?;
    let (value, position) = span(position + at, value_len)?;
    match data.get(position..end)? {
        [0] => {}
        headers => check_headers(headers)?,
    }
    let timestamp_delta = unzigzag(timestamp_delta as u64);
    Some(RawRecord { timestamp_delta, offset_delta: offset_delta as u64 >> 1, key, value, end })
}

/// A varint that is still in zigzag, and the position after it.
#[inline(always)]
fn short_varint<const N: usize>(window: &[u8; N], at: usize) -> Option<(usize, usize)> {
    let byte = |index: usize| window.get(at + index).map(|byte| usize::from(*byte));
    let first = byte(0)?;
    if first < 0x80 {
        return Some((first, at + 1));
    }
    let second = byte(1)?;
    if second < 0x80 {
        return Some((first & 0x7f | second << 7, at + 2));
    }
    let third = byte(2)?;
    (third < 0x80).then_some((first & 0x7f | (second & 0x7f) << 7 | third << 14, at + 3))
}

/// The field at `start` whose length is `zigzag`, and the position after it.
#[inline(always)]
fn span(start: usize, zigzag: usize) -> Option<(Span, usize)> {
    let end = start + (zigzag >> 1);
    if zigzag & 1 == 0 {
        Some((Span::new(start, end), end))
    } else {
        (zigzag == 1).then_some((Span::null(end), end))
    }
}

/// Checks that `data` is exactly a count and that many headers.
#[inline(never)]
fn check_headers(data: &[u8]) -> Option<()> {
    let mut cursor = Cursor { data, position: 0 };
    // A false count stops at the end of the data, since each header takes two bytes or more.
    for _ in 0..cursor.unsigned()? {
        cursor.header()?;
    }
    (cursor.position == data.len()).then_some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn usual_path_agrees_with_the_general_one_on_every_pair_of_changed_bytes() {
        // A key, a null value and a header, and then bytes for an overrun to reach.
        let record = [24, 0, 0x81, 1, 4, 4, b'k', b'k', 1, 2, 2, b'h', 1];
        let original = [&record[..], &[0; 200]].concat();
        assert!(read_usual_record(&original, 0).is_some());

        let values = [0, 1, 2, 3, 4, 12, 22, 25, 26, 0x7e, 0x80, 0x81, 0x82, 0xff];
        let changes = Vec::from_iter((0..record.len()).flat_map(|at| values.map(|to| (at, to))));
        for (first, second) in changes.iter().flat_map(|a| changes.iter().map(move |b| (a, b))) {
            let mut data = original.clone();
            (data[first.0], data[second.0]) = (first.1, second.1);
            if let Some(usual) = read_usual_record(&data, 0) {
                assert_eq!(Some(usual), read_record(&data, 0), "{first:?} {second:?}");
            }
        }
    }
}
