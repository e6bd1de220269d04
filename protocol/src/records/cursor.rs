//! The zigzag varints and length-prefixed fields of a v2 record.

use super::index::Span;

/// A position in a buffer of less than 4 GiB. Every read gives `None` past the end.
#[derive(Clone, Copy, Default)]
pub(super) struct Cursor<'a> {
    pub(super) data: &'a [u8],
    pub(super) position: usize,
}

impl Cursor<'_> {
    /// Reads a varint without undoing its zigzag.
    #[inline(always)]
    fn raw(&mut self) -> Option<u64> {
        let first = u64::from(*self.data.get(self.position)?);
        if first < 0x80 {
            self.position += 1;
            return Some(first);
        }
        let second = u64::from(*self.data.get(self.position + 1)?);
        if second < 0x80 {
            self.position += 2;
            return Some(first & 0x7f | second << 7);
        }
        let (value, len) = long_varint(self.data.get(self.position..)?)?;
        self.position += len;
        Some(value)
    }

    #[inline(always)]
    pub(super) fn signed(&mut self) -> Option<i64> {
        self.raw().map(unzigzag)
    }

    /// Reads a length, count or offset delta. A negative one comes out as 2^63 or more, so that
    /// the caller's check of the upper bound refuses it too.
    #[inline(always)]
    pub(super) fn unsigned(&mut self) -> Option<u64> {
        Some(self.raw()?.rotate_right(1))
    }

    /// Reads a length and steps over that many bytes.
    #[inline(always)]
    pub(super) fn field(&mut self) -> Option<Span> {
        const MINUS_ONE: u64 = 1 << 63;
        let len = self.unsigned()?;
        let start = self.position;
        if len <= (self.data.len() - start) as u64 {
            self.position += len as usize;
            Some(Span::new(start, self.position))
        } else if len == MINUS_ONE {
            Some(Span::null(start))
        } else {
            None
        }
    }

    /// Reads the key and value of a record header.
    #[inline(always)]
    pub(super) fn header(&mut self) -> Option<(Span, Span)> {
        Some((self.field().filter(|key| !key.is_null())?, self.field()?))
    }
}

#[inline(always)]
pub(super) fn unzigzag(raw: u64) -> i64 {
    (raw >> 1).cast_signed() ^ -(raw & 1).cast_signed()
}

/// Takes a slice, not the cursor, so that the cursor can stay in registers.
#[cold]
#[inline(never)]
fn long_varint(bytes: &[u8]) -> Option<(u64, usize)> {
    let mut value = 0;
    for (index, byte) in bytes.iter().take(10).enumerate() {
        value |= u64::from(byte & 0x7f) << (7 * index);
        if *byte < 0x80 {
            return Some((value, index + 1));
        }
    }
    None
}

#[inline]
pub(super) fn varint_len(value: i64) -> usize {
    let raw = (value << 1 ^ value >> 63).cast_unsigned();
    (raw | 1).ilog2() as usize / 7 + 1
}

#[inline]
pub(super) fn field_len(field: Option<&[u8]>) -> usize {
    field.map_or(1, |bytes| varint_len(bytes.len() as i64) + bytes.len())
}

#[inline]
pub(super) fn put_varint(out: &mut Vec<u8>, value: i64) {
    let mut raw = (value << 1 ^ value >> 63).cast_unsigned();
    while raw >= 0x80 {
        out.push(raw as u8 | 0x80);
        raw >>= 7;
    }
    out.push(raw as u8);
}

#[inline]
pub(super) fn put_field(out: &mut Vec<u8>, field: Option<&[u8]>) {
    put_varint(out, field.map_or(-1, |bytes| bytes.len() as i64));
    out.extend_from_slice(field.unwrap_or_default());
}
