//! The least that any producer must do: hash, stamp, copy, compress and checksum records, and write
//! them to one blocking socket. It has no lock, no sequence, no retry and no outcome for a record.

use std::{
    io::{Read, Write},
    net::TcpStream,
    time::{Instant, SystemTime},
};

use anyhow::{Context, Result, ensure};
use ottla_producer::Partitioner;
use ottla_protocol::{
    frame,
    messages::{PartitionProduceData, ProduceRequest, TopicProduceData},
    records::{BatchEncoder, BatchWriter, Compression, RecordFields},
};

use crate::job::{Job, Stopwatch};

/// The last version that names topics.
const VERSION: i16 = 12;
const REQUEST_BYTES: usize = 1 << 20;

struct Floor<'a> {
    job: &'a Job,
    socket: TcpStream,
    encoder: BatchEncoder,
    batches: Vec<BatchWriter>,
    unanswered: usize,
}

pub(crate) fn run(job: &Job, partitions: usize) -> Result<()> {
    let codec =
        Compression::ALL.iter().find(|it| it.to_string() == job.codec).context("no such codec")?;
    let socket = TcpStream::connect(&job.address)?;
    socket.set_nodelay(true)?;
    let batches = (0..partitions).map(|_| BatchWriter::default()).collect();
    let mut floor =
        Floor { job, socket, encoder: BatchEncoder::new(*codec), batches, unanswered: 0 };
    floor.send(job.warm_up, &mut Stopwatch::start())?;
    let mut stopwatch = Stopwatch::start();
    floor.send(job.records, &mut stopwatch)?;
    stopwatch.finish(job.records)
}

impl Floor<'_> {
    fn send(&mut self, count: usize, stopwatch: &mut Stopwatch) -> Result<()> {
        let mut bytes = 0;
        for (key, value) in self.job.take(count) {
            let start = self.job.single.then(Instant::now);
            let partition = Partitioner::default().partition(Some(key), self.batches.len() as i32);
            let timestamp = SystemTime::UNIX_EPOCH.elapsed()?.as_millis() as i64;
            let fields = RecordFields::new(Some(key), Some(value), std::iter::empty());
            bytes += fields.max_size();
            self.batches[partition.unwrap_or(0) as usize].push(timestamp, fields);
            if self.job.single || bytes >= REQUEST_BYTES {
                bytes = 0;
                self.write()?;
                self.read_down_to(if self.job.single { 0 } else { 4 })?;
            }
            stopwatch.latencies.extend(start.map(|start| start.elapsed()));
        }
        self.write()?;
        self.read_down_to(0)
    }

    fn write(&mut self) -> Result<()> {
        let (mut sent, mut partition_data) = (Vec::new(), Vec::new());
        for (writer, index) in self.batches.iter_mut().zip(0..).filter(|(it, _)| it.count() > 0) {
            let mut batch = std::mem::take(writer).finish();
            let records = Some(self.encoder.encode(&mut batch, None)?);
            partition_data.push(PartitionProduceData { index, records, ..Default::default() });
            sent.push((writer, batch));
        }
        let topic =
            TopicProduceData { name: self.job.topic.clone(), partition_data, ..Default::default() };
        let request = ProduceRequest {
            acks: -1,
            timeout_ms: 30_000,
            topic_data: vec![topic],
            ..Default::default()
        };
        let chunks = frame::encode_request_chunks(&request, VERSION, 0, None)?;
        let mut slices: Vec<_> = chunks.iter().map(|chunk| std::io::IoSlice::new(chunk)).collect();
        let mut slices = &mut slices[..];
        while !slices.is_empty() {
            let written = self.socket.write_vectored(slices)?;
            std::io::IoSlice::advance_slices(&mut slices, written);
        }
        drop((chunks, request));
        for (writer, batch) in sent {
            *writer = BatchWriter::new(batch.into_buffer().context("the batch is still in use")?);
        }
        self.unanswered += 1;
        Ok(())
    }

    fn read_down_to(&mut self, unanswered: usize) -> Result<()> {
        while self.unanswered > unanswered {
            let mut prefix = [0; 4];
            self.socket.read_exact(&mut prefix)?;
            let mut response = vec![0; frame::length(prefix, REQUEST_BYTES)?];
            self.socket.read_exact(&mut response)?;
            let response = frame::decode_response::<ProduceRequest>(&response.into(), VERSION)?;
            for partition in response.responses.iter().flat_map(|topic| &topic.partition_responses)
            {
                ensure!(partition.error_code.is_ok(), "{}", partition.error_code);
            }
            self.unanswered -= 1;
        }
        Ok(())
    }
}
