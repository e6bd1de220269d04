//! Decoding a partition's records as a consumer does: CRC, decompression, the walk, and a read of
//! each record's offset and first byte.

use std::hint::black_box;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use criterion::{Criterion, Throughput};
use ottla_protocol::records::{
    BatchBuilder, BufferPool, Compression, Decoder, LogReader, NewRecord,
};

/// The name, the bytes in a value, the records in a batch and the headers on a record.
const SHAPES: [(&str, usize, i64, usize); 4] = [
    ("100B", 100, 500, 0),
    ("1KiB", 1024, 60, 0),
    ("100B-3-headers", 100, 500, 3),
    ("100B-one-a-batch", 100, 1, 0),
];
const RECORDS: i64 = 6000;

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    for (name, value_len, batch_len, headers) in SHAPES {
        let mut group = criterion.benchmark_group(name);
        group.throughput(Throughput::Elements(RECORDS as u64));
        for &codec in Compression::ALL {
            let mut input = None;
            let mut decoder = Decoder::new().buffer_pool(Arc::new(Pool::default()));
            group.bench_function(codec.to_string(), |bencher| {
                let log = input.get_or_insert_with(|| log(codec, value_len, batch_len, headers));
                bencher.iter(|| decode(black_box(log.clone()), &mut decoder));
            });
        }
    }
    criterion.final_summary();
}

#[inline(never)]
fn decode(log: Bytes, decoder: &mut Decoder) -> i64 {
    let mut reader = LogReader::new(log, 0);
    let mut sum = 0;
    while let Some(block) = reader.next_block(decoder) {
        for record in &block.unwrap() {
            sum += record.offset() + i64::from(record.value().unwrap()[0]);
        }
    }
    sum
}

/// JSON-like values, which compress to about a third.
fn log(codec: Compression, value_len: usize, batch_len: i64, headers: usize) -> Bytes {
    let mut seed = 1u64;
    let mut log = Vec::new();
    for base in (0..RECORDS).step_by(batch_len as usize) {
        let mut batch = BatchBuilder::new(base).compression(codec).leader_epoch(0);
        for offset in base..base + batch_len {
            let mut value = String::new();
            while value.len() < value_len {
                seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
                let (user, state) =
                    (seed >> 40, ["new", "paid", "sent"][(seed >> 33) as usize % 3]);
                value += &format!(r#"{{"user":{user},"state":"{state}","n":{}}},"#, seed >> 54);
            }
            let key = format!("key-{offset:08}");
            let record =
                NewRecord::new().timestamp(offset / 50).key(&key).value(&value[..value_len]);
            batch
                .push((0..headers).fold(record, |record, _| record.header("trace", Some(b"0af7"))));
        }
        log.extend(batch.build().unwrap());
    }
    log.into()
}

#[derive(Default)]
struct Pool(Arc<Mutex<Vec<Vec<u8>>>>);

struct Lease(Vec<u8>, Pool);

impl BufferPool for Pool {
    fn take(&self, len: usize) -> Vec<u8> {
        let idle = self.0.lock().unwrap().pop();
        idle.filter(|buffer| buffer.len() >= len).unwrap_or_else(|| vec![0; len])
    }

    fn share(&self, buffer: Vec<u8>, len: usize) -> Bytes {
        Bytes::from_owner(Lease(buffer, Pool(self.0.clone()))).slice(..len)
    }
}

impl AsRef<[u8]> for Lease {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.1.0.lock().unwrap().push(std::mem::take(&mut self.0));
    }
}
