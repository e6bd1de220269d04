//! How a record is printed.

use std::str::FromStr;

use ottla_consumer::Record;

use super::escape;

#[derive(Clone)]
pub(super) enum Format {
    Text,
    Json,
    Template(Vec<Piece>),
}

/// A part of a format string. The letters are kcat's.
#[derive(Clone, Copy)]
pub(super) enum Piece {
    Byte(u8),
    Topic,
    Partition,
    Offset,
    Timestamp,
    Key,
    KeySize,
    Value,
    ValueSize,
    Headers,
}

impl FromStr for Format {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "text" => return Ok(Self::Text),
            "json" => return Ok(Self::Json),
            _ if !text.contains('%') => {
                return Err(r"expected text, json, or a format string like '%k=%s\n'");
            }
            _ => {}
        }
        let (mut bytes, mut pieces) = (text.bytes(), Vec::new());
        while let Some(byte) = bytes.next() {
            pieces.push(match byte {
                b'%' => match bytes.next() {
                    Some(b't') => Piece::Topic,
                    Some(b'p') => Piece::Partition,
                    Some(b'o') => Piece::Offset,
                    Some(b'T') => Piece::Timestamp,
                    Some(b'k') => Piece::Key,
                    Some(b'K') => Piece::KeySize,
                    Some(b's') => Piece::Value,
                    Some(b'S') => Piece::ValueSize,
                    Some(b'h') => Piece::Headers,
                    Some(b'%') => Piece::Byte(b'%'),
                    _ => return Err("after % comes one of t, p, o, T, k, K, s, S, h and %"),
                },
                b'\\' => Piece::Byte(match bytes.next() {
                    Some(b'n') => b'\n',
                    Some(b'r') => b'\r',
                    Some(b't') => b'\t',
                    Some(b'0') => 0,
                    Some(b'\\') => b'\\',
                    _ => return Err(r"after \ comes one of n, r, t, 0 and \"),
                }),
                byte => Piece::Byte(byte),
            });
        }
        Ok(Self::Template(pieces))
    }
}

impl Format {
    /// Appends the record to `out`.
    pub(super) fn write(&self, record: &Record<'_>, to_terminal: bool, out: &mut Vec<u8>) {
        match self {
            Self::Text => text(record, out),
            Self::Json => json(record, out),
            Self::Template(pieces) => template(pieces, record, to_terminal, out),
        }
    }
}

fn number(number: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

fn text(record: &Record<'_>, out: &mut Vec<u8>) {
    escape::text(record.topic().as_bytes(), out);
    out.push(b'\t');
    number(record.partition(), out);
    out.push(b'\t');
    number(record.offset(), out);
    for field in [record.key(), record.value()] {
        out.push(b'\t');
        match field {
            Some(bytes) => escape::text(bytes, out),
            None => out.extend_from_slice(br"\N"),
        }
    }
    out.push(b'\n');
}

fn json(record: &Record<'_>, out: &mut Vec<u8>) {
    out.extend_from_slice(br#"{"topic":"#);
    escape::json(Some(record.topic().as_bytes()), out);
    out.extend_from_slice(br#","partition":"#);
    number(record.partition(), out);
    out.extend_from_slice(br#","offset":"#);
    number(record.offset(), out);
    out.extend_from_slice(br#","timestamp":"#);
    match record.timestamp() {
        Some(timestamp) => number(timestamp, out),
        None => out.extend_from_slice(b"null"),
    }
    out.extend_from_slice(br#","key":"#);
    escape::json(record.key(), out);
    out.extend_from_slice(br#","value":"#);
    escape::json(record.value(), out);
    out.extend_from_slice(br#","headers":["#);
    for (index, header) in record.headers().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        out.extend_from_slice(br#"{"key":"#);
        escape::json(Some(header.key_bytes()), out);
        out.extend_from_slice(br#","value":"#);
        escape::json(header.value(), out);
        out.push(b'}');
    }
    out.extend_from_slice(b"]}\n");
}

fn template(pieces: &[Piece], record: &Record<'_>, to_terminal: bool, out: &mut Vec<u8>) {
    let data = |bytes: Option<&[u8]>, out: &mut Vec<u8>| match bytes.unwrap_or_default() {
        bytes if to_terminal => escape::text(bytes, out),
        bytes => out.extend_from_slice(bytes),
    };
    let size = |bytes: Option<&[u8]>| bytes.map_or(-1, |bytes| bytes.len() as i64);
    for piece in pieces {
        match piece {
            Piece::Byte(byte) => out.push(*byte),
            Piece::Topic => data(Some(record.topic().as_bytes()), out),
            Piece::Partition => number(record.partition(), out),
            Piece::Offset => number(record.offset(), out),
            Piece::Timestamp => number(record.timestamp().unwrap_or(-1), out),
            Piece::Key => data(record.key(), out),
            Piece::KeySize => number(size(record.key()), out),
            Piece::Value => data(record.value(), out),
            Piece::ValueSize => number(size(record.value()), out),
            Piece::Headers => {
                for (index, header) in record.headers().enumerate() {
                    if index > 0 {
                        out.push(b',');
                    }
                    data(Some(header.key_bytes()), out);
                    out.push(b'=');
                    data(header.value(), out);
                }
            }
        }
    }
}
