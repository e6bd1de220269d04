//! The least that any consumer must do: one blocking socket, reused buffers, CRC, decompression and a walk.
//!
//! It takes messages and batch headers from `ottla-protocol`, but not the record decoder, so that the cost of
//! that decoder's checks and index shows as ottla's. It reads only what the benchmark's producer writes.

use std::io::{Read, Write};
use std::net::TcpStream;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::{Buf, Bytes, BytesMut};
use crc_fast::CrcAlgorithm::Crc32Iscsi;
use ottla_protocol::messages::{FetchPartition, FetchRequest, FetchTopic};
use ottla_protocol::records::{BatchHeader, Batches, Compression};
use ottla_protocol::{ErrorCode, frame};

use crate::job::{Job, Tally};

/// The last version that names topics.
const VERSION: i16 = 12;
/// As in ottla: a small response stays in cache, but many partitions make each request costly.
const SMALL_RESPONSE: i32 = 2 << 20;
const LARGE_RESPONSE: i32 = 16 << 20;
const MANY_PARTITIONS: i32 = 256;

pub(crate) fn run(job: &Job) -> Result<()> {
    let setting = |name| {
        job.settings.iter().find(|(key, _)| key == name).map(|(_, value)| value).context(name)
    };
    let mut tally = job.start();
    let mut socket = TcpStream::connect(setting("bootstrap.servers")?)?;
    socket.set_nodelay(true)?;
    let partition = |partition| FetchPartition {
        partition,
        partition_max_bytes: 1 << 20,
        ..Default::default()
    };
    let count = setting("partitions")?.parse()?;
    let max_bytes = if count < MANY_PARTITIONS { SMALL_RESPONSE } else { LARGE_RESPONSE };
    let partitions = (0..count).map(partition).collect();
    let topics = vec![FetchTopic { topic: job.topic.clone(), partitions, ..Default::default() }];
    let mut request = FetchRequest { max_bytes, topics, ..Default::default() };

    let (mut output, mut input) = (BytesMut::new(), BytesMut::zeroed(2 * max_bytes as usize));
    let mut inflater = Inflater { zstd: zstd_safe::DCtx::create(), buffer: vec![0; 16 << 20] };
    while tally.wants_more() {
        output.clear();
        frame::encode_request(&request, VERSION, 0, None, &mut output)?;
        socket.write_all(&output)?;
        let mut prefix = [0; 4];
        socket.read_exact(&mut prefix)?;
        let length = frame::length(prefix, input.len())?;
        socket.read_exact(&mut input[..length])?;

        let shared = input.freeze();
        consume(
            &shared.slice(..length),
            &mut request.topics[0].partitions,
            &mut inflater,
            &mut tally,
        )?;
        input = shared.try_into_mut().map_err(|_| anyhow!("the response is still in use"))?;
    }
    tally.finish()
}

/// Reads a response, and leaves in `wanted` the partitions that have more, at their new offsets.
fn consume(
    frame: &Bytes,
    wanted: &mut Vec<FetchPartition>,
    inflater: &mut Inflater,
    tally: &mut Tally,
) -> Result<()> {
    let response = frame::decode_response::<FetchRequest>(frame, VERSION)?;
    let answers = &response.responses.first().context("an empty response")?.partitions;
    for (answer, wanted) in answers.iter().zip(wanted.iter_mut()) {
        ensure!(
            answer.error_code == ErrorCode::NONE && answer.partition_index == wanted.partition,
            "{answer:?}"
        );
        for batch in Batches::new(answer.records.as_deref().unwrap_or_default()) {
            let batch = batch?;
            // A batch has its CRC at byte 17, over all that follows, and its records at byte 61.
            let mut checked = &batch.as_bytes()[17..];
            ensure!(
                u64::from(checked.get_u32()) == crc_fast::checksum(Crc32Iscsi, checked),
                "a wrong CRC"
            );
            walk(inflater.records(&batch)?, wanted.partition, batch.base_offset(), tally);
            wanted.fetch_offset = batch.next_offset();
        }
    }
    let mut answers = answers.iter();
    wanted.retain(|wanted| {
        answers.next().is_none_or(|answer| wanted.fetch_offset < answer.high_watermark)
    });
    Ok(())
}

fn walk(mut records: &[u8], partition: i32, base_offset: i64, tally: &mut Tally) {
    while !records.is_empty() {
        let mut record = &field(&mut records)[1..];
        let _timestamp = varint(&mut record);
        let offset = base_offset + varint(&mut record) as i64;
        let key = field(&mut record);
        tally.add(partition, offset, Some(key), Some(field(&mut record)));
    }
}

/// The benchmark's records have no nulls, and no negative number that is used.
#[inline]
fn varint(bytes: &mut &[u8]) -> usize {
    let (mut value, mut shift) = (0, 0);
    loop {
        let byte = bytes.get_u8();
        value |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return value >> 1;
        }
        shift += 7;
    }
}

#[inline]
fn field<'a>(bytes: &mut &'a [u8]) -> &'a [u8] {
    let length = varint(bytes);
    take(bytes, length)
}

#[inline]
fn take<'a>(bytes: &mut &'a [u8], length: usize) -> &'a [u8] {
    let (taken, rest) = bytes.split_at(length);
    *bytes = rest;
    taken
}

struct Inflater {
    zstd: zstd_safe::DCtx<'static>,
    buffer: Vec<u8>,
}

impl Inflater {
    fn records<'a>(&'a mut self, batch: &BatchHeader<'a>) -> Result<&'a [u8]> {
        let (mut input, output) = (&batch.as_bytes()[61..], &mut self.buffer[..]);
        let mut length = 0;
        match batch.compression() {
            Some(Compression::None) => return Ok(input),
            Some(Compression::Gzip) => {
                input.advance(10);
                let mut inflate = flate2::Decompress::new(false);
                inflate.decompress(input, output, flate2::FlushDecompress::Finish)?;
                length = inflate.total_out() as usize;
            }
            Some(Compression::Snappy) => {
                input.advance(16);
                while !input.is_empty() {
                    let size = input.get_u32() as usize;
                    length += snap::raw::Decoder::new()
                        .decompress(take(&mut input, size), &mut output[length..])?;
                }
            }
            Some(Compression::Lz4) => {
                const STORED: usize = 1 << 31;
                input.advance(7);
                while let size @ 1.. = input.get_u32_le() as usize {
                    let (block, output) = (take(&mut input, size & !STORED), &mut output[length..]);
                    length += match size & STORED {
                        0 => lz4_flex::block::decompress_into(block, output)?,
                        _ => (&mut *output).write(block)?,
                    };
                }
            }
            Some(Compression::Zstd) => {
                let inflated = self.zstd.decompress(output, input);
                length = inflated.map_err(|code| anyhow!(zstd_safe::get_error_name(code)))?;
            }
            other => anyhow::bail!("unknown codec {other:?}"),
        }
        Ok(&self.buffer[..length])
    }
}
