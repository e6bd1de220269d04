//! The lz4 frame format, walked here so that blocks decompress straight into their final place.

use std::io::{self, Write};

use lz4_flex::block::{DecompressError, decompress_into, decompress_into_with_dict};
use lz4_flex::frame::{BlockSize, FrameEncoder, FrameInfo};
use twox_hash::XxHash32;

use super::{Cause, Compression::Lz4, Sink};

const FRAME_MAGIC: u32 = 0x184d_2204;
const SKIPPABLE_MAGIC: std::ops::RangeInclusive<u32> = 0x184d_2a50..=0x184d_2a5f;

const VERSION_MASK: u8 = 0xc0;
const VERSION_1: u8 = 0x40;
const INDEPENDENT_BLOCKS: u8 = 0x20;
const BLOCK_CHECKSUMS: u8 = 0x10;
const CONTENT_SIZE: u8 = 0x08;
const CONTENT_CHECKSUM: u8 = 0x04;
const DICTIONARY: u8 = 0x01;

/// Set in the length of a block that is not compressed.
const STORED: u32 = 1 << 31;

/// `magic` is the format version of the batch.
pub(super) fn decompress(mut input: &[u8], magic: u8, sink: &mut Sink<'_>) -> Result<(), Cause> {
    while !input.is_empty() {
        match u32::from_le_bytes(take_array(&mut input)?) {
            FRAME_MAGIC => decompress_frame(&mut input, magic, sink)?,
            other if SKIPPABLE_MAGIC.contains(&other) => {
                let len = u32::from_le_bytes(take_array(&mut input)?);
                take(&mut input, len as usize)?;
            }
            _ => return Err(Lz4.invalid("it is not an lz4 frame")),
        }
    }
    Ok(())
}

fn decompress_frame(input: &mut &[u8], magic: u8, sink: &mut Sink<'_>) -> Result<(), Cause> {
    let descriptor = *input;
    let [flags, _block_size] = take_array(input)?;
    if flags & VERSION_MASK != VERSION_1 || flags & DICTIONARY != 0 {
        return Err(Lz4.invalid("the frame has an unknown version or needs a dictionary"));
    }
    let content_size = match flags & CONTENT_SIZE {
        0 => None,
        _ => Some(u64::from_le_bytes(take_array(input)?)),
    };
    let descriptor = &descriptor[..descriptor.len() - input.len()];
    let [checksum] = take_array(input)?;
    // Kafka computed this over the wrong bytes for as long as it wrote v0.
    if magic > 0 && checksum != (XxHash32::oneshot(0, descriptor) >> 8) as u8 {
        return Err(Lz4.invalid("the checksum of the frame header is wrong"));
    }

    let start = sink.split().0.len();
    loop {
        let word = u32::from_le_bytes(take_array(input)?);
        if word == 0 {
            break;
        }
        let block = take(input, (word & !STORED) as usize)?;
        if flags & BLOCK_CHECKSUMS != 0
            && u32::from_le_bytes(take_array(input)?) != XxHash32::oneshot(0, block)
        {
            return Err(Lz4.invalid("the checksum of a block is wrong"));
        }
        if word & STORED != 0 {
            sink.write(block)?;
        } else {
            decompress_block(block, (flags & INDEPENDENT_BLOCKS == 0).then_some(start), sink)?;
        }
    }
    // Like Java, leave this unverified: it is a second pass, and the batch's CRC covers the frame.
    if flags & CONTENT_CHECKSUM != 0 {
        take(input, 4)?;
    }
    if content_size.is_some_and(|size| size != (sink.split().0.len() - start) as u64) {
        return Err(Lz4.invalid("the frame does not have the size that it declares"));
    }
    Ok(())
}

/// A linked block may refer to the output since `linked_from`.
fn decompress_block(
    block: &[u8],
    linked_from: Option<usize>,
    sink: &mut Sink<'_>,
) -> Result<(), Cause> {
    loop {
        let (written, room) = sink.split();
        let room_len = room.len();
        let outcome = match linked_from {
            None => decompress_into(block, room),
            Some(start) => decompress_into_with_dict(block, room, &written[start..]),
        };
        match outcome {
            Ok(len) => {
                sink.advance(len);
                return Ok(());
            }
            Err(DecompressError::OutputTooSmall { .. }) => sink.reserve(room_len + 1)?,
            Err(error) => return Err(Lz4.invalid(error)),
        }
    }
}

fn take<'a>(input: &mut &'a [u8], len: usize) -> Result<&'a [u8], Cause> {
    input.split_off(..len).ok_or_else(cut_off)
}

fn take_array<const N: usize>(input: &mut &[u8]) -> Result<[u8; N], Cause> {
    let (array, rest) = input.split_first_chunk().ok_or_else(cut_off)?;
    *input = rest;
    Ok(*array)
}

fn cut_off() -> Cause {
    Lz4.invalid("it is cut off")
}

pub(super) fn compress(input: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    let info = FrameInfo::new().block_size(BlockSize::Max64KB);
    let mut encoder = FrameEncoder::with_frame_info(info, out);
    encoder.write_all(input)?;
    Ok(encoder.try_finish()?)
}
