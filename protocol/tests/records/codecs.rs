//! The framings of each codec, the size limit and the buffer pool.

use std::io::Write;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};
use ottla_protocol::records::{
    BatchBuilder, BatchErrorKind, BufferPool, Compression, Decoder, NewRecord,
};

use crate::support::*;

/// Enough records for several lz4 blocks, and to outgrow the decoder's first guess.
const COUNT: i64 = 20_000;

/// Reads a batch whose payload `compress` made from its records.
fn read_compressed(codec: Compression, compress: impl FnOnce(&[u8]) -> Vec<u8>) -> Read {
    let records = log([batch(0..COUNT)]).split_off(HEADER_LEN);
    read(&with_payload(batch(0..COUNT).compression(codec), &compress(&records)), 0)
}

#[track_caller]
fn assert_reads(codec: Compression, compress: impl FnOnce(&[u8]) -> Vec<u8>) {
    let read = read_compressed(codec, compress);
    assert_eq!(read.offsets(), Vec::from_iter(0..COUNT));
    read.assert_values_are_offsets();
}

#[track_caller]
fn assert_refuses(codec: Compression, reason: &str, compress: impl FnOnce(&[u8]) -> Vec<u8>) {
    let error = read_compressed(codec, compress).error().clone();
    assert_eq!(error.kind(), BatchErrorKind::Decompression);
    assert!(error.to_string().contains(reason), "{error}");
}

fn lz4(info: FrameInfo, data: &[u8]) -> Vec<u8> {
    let mut encoder = FrameEncoder::with_frame_info(info, Vec::new());
    encoder.write_all(data).unwrap();
    encoder.finish().unwrap()
}

fn gzip(header: flate2::GzBuilder, data: &[u8]) -> Vec<u8> {
    let mut encoder = header.write(Vec::new(), flate2::Compression::fast());
    encoder.write_all(data).unwrap();
    encoder.finish().unwrap()
}

fn zstd(data: &[u8]) -> Vec<u8> {
    let mut frame = Vec::with_capacity(zstd_safe::compress_bound(data.len()));
    zstd_safe::compress(&mut frame, data, 1).unwrap();
    frame
}

fn xerial(data: &[u8]) -> Vec<u8> {
    let block = snap::raw::Encoder::new().compress_vec(data).unwrap();
    [&b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01"[..], &(block.len() as u32).to_be_bytes(), &block].concat()
}

#[test]
fn lz4_frames_with_any_options_are_read() {
    let small = || FrameInfo::new().block_size(BlockSize::Max64KB);
    for info in [
        small().block_checksums(true).content_checksum(true),
        small().block_mode(BlockMode::Linked),
        FrameInfo::new().block_size(BlockSize::Max4MB),
    ] {
        assert_reads(Compression::Lz4, |data| {
            lz4(info.content_size(Some(data.len() as u64)), data)
        });
    }
}

#[test]
fn wrong_lz4_header_and_block_checksums_are_refused() {
    for (at, reason) in [(6, "checksum of the frame header"), (20, "checksum of a block")] {
        assert_refuses(Compression::Lz4, reason, |data| {
            let mut frame = lz4(FrameInfo::new().block_checksums(true), data);
            frame[at] ^= 1;
            frame
        });
    }
}

#[test]
fn optional_gzip_header_fields_are_skipped() {
    let header = flate2::GzBuilder::new().extra([0, 1, 2]).filename("name").comment("comment");
    assert_reads(Compression::Gzip, |data| gzip(header, data));
}

#[test]
fn wrong_gzip_trailer_is_refused() {
    for from_end in [1, 8] {
        assert_refuses(Compression::Gzip, "trailer", |data| {
            let mut member = gzip(flate2::GzBuilder::new(), data);
            *member.iter_mut().nth_back(from_end - 1).unwrap() ^= 1;
            member
        });
    }
}

#[test]
fn frames_are_read_until_the_input_ends() {
    let skippable = b"\x50\x2a\x4d\x18\x02\0\0\0ab";
    let pieces = |data: &[u8], between: &[u8], compress: fn(&[u8]) -> Vec<u8>| {
        Vec::from_iter(data.chunks(100_001).map(compress)).join(between)
    };
    assert_reads(Compression::Zstd, |data| pieces(data, skippable, zstd));
    assert_reads(Compression::Lz4, |data| pieces(data, skippable, |d| lz4(FrameInfo::new(), d)));
    assert_reads(Compression::Gzip, |data| pieces(data, b"", |d| gzip(Default::default(), d)));
    assert_reads(Compression::Snappy, |data| pieces(data, b"", xerial));
}

#[test]
fn limit_is_exact_and_applies_to_each_batch() {
    for size in [100, 300_000] {
        let value = vec![7; size];
        let batch = |offset| BatchBuilder::new(offset).record(NewRecord::new().value(&value));
        let exact = log([batch(0)]).len() - HEADER_LEN;
        for &codec in &CODECS[1..] {
            let log = log([batch(0).compression(codec), batch(1).compression(codec)]);
            let with =
                |limit| drain(reader(&log, 0), &mut Decoder::new().max_decompressed_bytes(limit));
            assert_eq!(with(exact).offsets(), [0, 1], "{codec}");
            let error = with(exact - 1).error().clone();
            assert_eq!((error.kind(), error.resume_offset()), (BatchErrorKind::TooLarge, Some(1)));
            assert!(error.to_string().contains(&format!("limit of {} bytes", exact - 1)));
        }
    }
}

/// Hands out dirty buffers, and notes the size of each that it has to allocate.
#[derive(Default)]
struct Pool {
    idle: Arc<Mutex<Vec<Vec<u8>>>>,
    allocated: Mutex<Vec<usize>>,
}

struct Lease(Vec<u8>, Arc<Mutex<Vec<Vec<u8>>>>);

impl AsRef<[u8]> for Lease {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.1.lock().unwrap().push(std::mem::take(&mut self.0));
    }
}

impl BufferPool for Pool {
    fn take(&self, len: usize) -> Vec<u8> {
        let mut idle = self.idle.lock().unwrap();
        if let Some(index) = idle.iter().position(|buffer| buffer.len() >= len) {
            return idle.swap_remove(index);
        }
        self.allocated.lock().unwrap().push(len);
        vec![0xaa; len]
    }

    fn share(&self, buffer: Vec<u8>, len: usize) -> Bytes {
        Bytes::from_owner(Lease(buffer, self.idle.clone())).slice(..len)
    }
}

#[test]
fn bomb_is_refused_without_a_buffer_beyond_the_limit() {
    const LIMIT: usize = 4 << 20;
    let zeros = vec![0; 1 << 20];
    for (codec, megabyte) in [
        (Compression::Gzip, gzip(Default::default(), &zeros)),
        (Compression::Snappy, xerial(&zeros)),
        (Compression::Lz4, lz4(FrameInfo::new(), &zeros)),
        (Compression::Zstd, zstd(&zeros)),
    ] {
        let bomb = with_payload(batch(0..1).compression(codec), &megabyte.repeat(300));
        let pool = Arc::new(Pool::default());
        let mut decoder = Decoder::new().max_decompressed_bytes(LIMIT).buffer_pool(pool.clone());
        assert_eq!(drain(reader(&bomb, 0), &mut decoder).error().kind(), BatchErrorKind::TooLarge);
        let allocated = pool.allocated.lock().unwrap();
        let (last, earlier) = allocated.split_last().unwrap();
        assert_eq!(*last, LIMIT, "{codec}");
        // The first is the decoder's guess from the compressed size.
        assert!(earlier.iter().skip(1).all(|size| *size <= LIMIT / 2), "{codec}: {allocated:?}");
        assert_eq!(pool.idle.lock().unwrap().len(), allocated.len(), "the decoder keeps none");
    }
}

#[test]
fn size_that_a_snappy_block_declares_is_not_trusted() {
    let declares_128_mib = [0x80, 0x80, 0x80, 0x40, 0, 0];
    let log = with_payload(batch(0..1).compression(Compression::Snappy), &declares_128_mib);
    let pool = Arc::new(Pool::default());
    let read = drain(reader(&log, 0), &mut Decoder::new().buffer_pool(pool.clone()));
    assert_eq!(read.error().kind(), BatchErrorKind::Decompression);
    assert_eq!(*pool.allocated.lock().unwrap(), [64 << 10]);
}

#[test]
fn steady_reading_reuses_the_pools_buffers() {
    for &codec in &CODECS[1..] {
        let log = log([batch(0..COUNT).compression(codec)]);
        let pool = Arc::new(Pool::default());
        let mut decoder = Decoder::new().buffer_pool(pool.clone());
        let allocations = [(); 6].map(|()| {
            let read = drain(reader(&log, 0), &mut decoder);
            read.assert_values_are_offsets();
            let allocated = pool.allocated.lock().unwrap();
            assert!(allocated.contains(&(read.blocks[0].pinned_bytes() - COUNT as usize * 32)));
            allocated.len()
        });
        assert_eq!(allocations[1], allocations[5], "{codec}");
    }
}
