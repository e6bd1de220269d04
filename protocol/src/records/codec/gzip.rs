//! gzip. The member framing is read here because flate2 can reset only a raw stream in place.

use std::io::{self, Write};

use flate2::{Decompress, FlushDecompress, Status};

use super::{Cause, Compression::Gzip, Sink};

pub(super) struct Context(Decompress);

impl Default for Context {
    fn default() -> Self {
        Self(Decompress::new(false))
    }
}

impl Context {
    pub(super) fn decompress(
        &mut self,
        mut input: &[u8],
        sink: &mut Sink<'_>,
    ) -> Result<(), Cause> {
        while !input.is_empty() {
            let start = sink.split().0.len();
            let stream = skip_header(input).ok_or_else(|| Gzip.invalid("bad header"))?;
            let trailer = self.inflate(stream, sink)?;
            let (trailer, rest) =
                trailer.split_first_chunk::<8>().ok_or_else(|| Gzip.invalid("it is cut off"))?;
            let member = &sink.split().0[start..];
            if trailer[..4] != crc_fast::crc32_iso_hdlc(member).to_le_bytes()
                || trailer[4..] != (member.len() as u32).to_le_bytes()
            {
                return Err(Gzip.invalid("the checksum or length in its trailer is wrong"));
            }
            input = rest;
        }
        Ok(())
    }

    /// Inflates one stream and returns what follows it.
    fn inflate<'a>(&mut self, input: &'a [u8], sink: &mut Sink<'_>) -> Result<&'a [u8], Cause> {
        let stream = &mut self.0;
        stream.reset(false);
        loop {
            let (read, written) = (stream.total_in(), stream.total_out());
            let status = stream
                .decompress(&input[read as usize..], sink.room(), FlushDecompress::Finish)
                .map_err(|error| Gzip.invalid(error))?;
            sink.advance((stream.total_out() - written) as usize);
            if status == Status::StreamEnd {
                return Ok(&input[stream.total_in() as usize..]);
            }
            if !sink.room().is_empty() {
                return Err(Gzip.invalid("it is cut off"));
            }
            sink.reserve(1)?;
        }
    }
}

/// Steps over a member's header (RFC 1952).
fn skip_header(input: &[u8]) -> Option<&[u8]> {
    const HEADER_CRC: u8 = 0x02;
    const EXTRA: u8 = 0x04;
    const NAME: u8 = 0x08;
    const COMMENT: u8 = 0x10;

    let (&[0x1f, 0x8b, 8, flags, ..], mut rest) = input.split_first_chunk::<10>()? else {
        return None;
    };
    if flags & EXTRA != 0 {
        let (len, extra) = rest.split_first_chunk()?;
        rest = extra.get(usize::from(u16::from_le_bytes(*len))..)?;
    }
    for text in [NAME, COMMENT] {
        if flags & text != 0 {
            rest = &rest[rest.iter().position(|byte| *byte == 0)? + 1..];
        }
    }
    if flags & HEADER_CRC != 0 { rest.get(2..) } else { Some(rest) }
}

pub(super) fn compress(input: &[u8], level: Option<i32>, out: &mut Vec<u8>) -> io::Result<()> {
    let level = level.map(|level| flate2::Compression::new(level.clamp(0, 9).cast_unsigned()));
    let mut encoder = flate2::write::GzEncoder::new(out, level.unwrap_or_default());
    encoder.write_all(input)?;
    encoder.try_finish()
}
