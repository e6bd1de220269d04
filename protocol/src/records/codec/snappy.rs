//! Snappy, in both of Kafka's wrappings, neither of which is snappy's own frame format: Java writes
//! the chunks of the xerial library, and librdkafka and franz-go write one raw block.

use std::io;

use bytes::BufMut;

use super::{Cause, Compression::Snappy, Sink};

const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
const XERIAL_VERSIONS: [u8; 8] = [0, 0, 0, 1, 0, 0, 0, 1];
const XERIAL_CHUNK: usize = 32 << 10;

pub(super) fn decompress(mut input: &[u8], sink: &mut Sink<'_>) -> Result<(), Cause> {
    if !input.starts_with(XERIAL_MAGIC) {
        return decompress_block(input, sink);
    }
    let cut_off = || Snappy.invalid("it is cut off");
    while !input.is_empty() {
        // Streams may be joined end to end. As a chunk's length, the magic would be negative.
        if let Some(rest) = input.strip_prefix(XERIAL_MAGIC) {
            input = rest.get(XERIAL_VERSIONS.len()..).ok_or_else(cut_off)?;
            continue;
        }
        let (len, rest) = input.split_first_chunk().ok_or_else(cut_off)?;
        let (block, rest) =
            rest.split_at_checked(u32::from_be_bytes(*len) as usize).ok_or_else(cut_off)?;
        decompress_block(block, sink)?;
        input = rest;
    }
    Ok(())
}

fn decompress_block(block: &[u8], sink: &mut Sink<'_>) -> Result<(), Cause> {
    /// At best, three bytes stand for 64.
    const HIGHEST_RATIO: usize = 22;

    let len = snap::raw::decompress_len(block).map_err(|error| Snappy.invalid(error))?;
    if len / HIGHEST_RATIO > block.len() {
        return Err(Snappy.invalid("a block declares more than it can hold"));
    }
    sink.reserve(len)?;
    let written = snap::raw::Decoder::new()
        .decompress(block, sink.room())
        .map_err(|error| Snappy.invalid(error))?;
    sink.advance(written);
    Ok(())
}

pub(super) fn compress(input: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    out.put_slice(XERIAL_MAGIC);
    out.put_slice(&XERIAL_VERSIONS);
    let mut encoder = snap::raw::Encoder::new();
    for chunk in input.chunks(XERIAL_CHUNK) {
        let block = encoder.compress_vec(chunk)?;
        out.put_u32(block.len() as u32);
        out.put_slice(&block);
    }
    Ok(())
}
