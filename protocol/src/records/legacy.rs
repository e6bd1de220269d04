//! Messages in the v0 and v1 formats, which Kafka wrote before 0.11.

use super::error::Cause;
use super::index::{Index, Slot, Span};
use super::record::NO_TIMESTAMP;
use super::{BatchHeader, Compression, TimestampType};

/// Indexes an uncompressed message that lies at `start` in the block's data.
pub(super) fn index_message(
    message: &BatchHeader<'_>,
    start: usize,
    index: &mut Index,
) -> Result<(), Cause> {
    push(message, start, message.last_offset(), message.max_timestamp(), index)
}

/// The compressed message set that a wrapper holds as its value.
pub(super) fn payload<'a>(wrapper: &BatchHeader<'a>) -> Result<&'a [u8], Cause> {
    let (_, value) = key_and_value(wrapper, 0)?;
    value.of(wrapper.as_bytes()).ok_or(Cause::Malformed("it is compressed but its value is null"))
}

/// Checks the decompressed messages that fill `data[start..]`, and indexes those at or above
/// `position`.
pub(super) fn index_wrapped(
    wrapper: &BatchHeader<'_>,
    data: &[u8],
    start: usize,
    position: i64,
    limit: usize,
    index: &mut Index,
) -> Result<(), Cause> {
    // Offsets may be relative to the last one, so that has to be found first.
    let mut count = 0;
    let mut last = -1;
    for_each_message(data, start, |message, _| {
        if message.magic() != wrapper.magic() {
            return Err(Cause::Malformed("it wraps a message of another format version"));
        }
        if message.compression() != Some(Compression::None) {
            return Err(Cause::Malformed("it wraps a message that is itself compressed"));
        }
        if message.last_offset() <= last {
            return Err(Cause::Malformed("the offsets of its messages are out of order"));
        }
        count += 1;
        last = message.last_offset();
        Ok(())
    })?;
    if count == 0 {
        return Err(Cause::Malformed("it is compressed but wraps no message"));
    }
    index.reserve(count, limit)?;

    let shift = match (wrapper.magic(), wrapper.last_offset()) {
        // Some producers leave a v1 wrapper's offset at 0. The inner offsets then stand.
        (1, 0) => 0,
        (_, outer) if outer < last => {
            return Err(Cause::Malformed("it wraps a message with an offset above its own"));
        }
        (1, outer) => outer - last,
        _ => 0,
    };
    for_each_message(data, start, |message, start| {
        let offset = message.last_offset() + shift;
        let stamped = match wrapper.timestamp_type() {
            TimestampType::LogAppendTime => wrapper,
            _ => message,
        };
        if offset < position {
            return Ok(());
        }
        push(message, start, offset, stamped.max_timestamp(), index)
    })
}

fn for_each_message(
    data: &[u8],
    mut start: usize,
    mut visit: impl FnMut(&BatchHeader<'_>, usize) -> Result<(), Cause>,
) -> Result<(), Cause> {
    while start < data.len() {
        let Ok(Some(message)) = BatchHeader::parse(&data[start..]) else {
            return Err(Cause::Malformed("it wraps a message that is malformed or cut off"));
        };
        visit(&message, start)?;
        start += message.size();
    }
    Ok(())
}

fn push(
    message: &BatchHeader<'_>,
    start: usize,
    offset: i64,
    timestamp: Option<i64>,
    index: &mut Index,
) -> Result<(), Cause> {
    let (key, value) = key_and_value(message, start)?;
    if index.slots.is_empty() {
        index.base_offset = offset;
    }
    let offset_delta =
        index.delta_of(offset).ok_or(Cause::Malformed("its range of offsets is impossible"))?;
    let timestamp = timestamp.unwrap_or(NO_TIMESTAMP);
    index.slots.push(Slot { timestamp, offset_delta, size: message.size() as u32, key, value });
    Ok(())
}

/// The two fields of a message, as ranges of the data in which it lies at `origin`.
fn key_and_value(message: &BatchHeader<'_>, origin: usize) -> Result<(Span, Span), Cause> {
    let bytes = message.as_bytes();
    let mut position = message.header_len();
    let mut field = || {
        let len = i32::from_be_bytes(*bytes.get(position..)?.first_chunk()?);
        position += 4;
        if len == -1 {
            return Some(Span::null(origin + position));
        }
        let start = position;
        position += bytes[start..].get(..usize::try_from(len).ok()?)?.len();
        Some(Span::new(origin + start, origin + position))
    };
    let fields = field().zip(field());
    fields
        .filter(|_| position == bytes.len())
        .ok_or(Cause::Malformed("a message has a length that does not match its contents"))
}
