//! What the producer benchmark asks of a client, and what the client answers. The Go and Java
//! clients do the same.
//!
//! The arguments are `ADDRESS TOPIC CORPUS VALUE_SIZE WARM_UP RECORDS CODEC LINGER_MS MODE`. The
//! corpus is a file of keys and values of fixed sizes, which the client sends over and over. In the
//! mode `stream` it sends as fast as it can, and in `single` it waits for each record. It prints
//! `CONFIRMED CPU_NS WALL_NS MEDIAN_NS` for the records after the warm-up, and waits to be killed.

use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

pub(crate) const KEY_SIZE: usize = 12;
pub(crate) const BUFFER_BYTES: usize = 32 << 20;
pub(crate) const BATCH_BYTES: usize = 1_000_000;
/// The most records without an answer, for clients that bound them by their number.
pub(crate) const OUTSTANDING: usize = 100_000;

pub(crate) struct Job {
    pub(crate) address: String,
    pub(crate) topic: String,
    corpus: &'static [u8],
    value_size: usize,
    pub(crate) warm_up: usize,
    pub(crate) records: usize,
    pub(crate) codec: String,
    linger: String,
    pub(crate) single: bool,
}

impl Job {
    pub(crate) fn parse(words: &[String]) -> Option<Self> {
        let [address, topic, corpus, value_size, warm_up, records, codec, linger, mode] = words
        else {
            return None;
        };
        Some(Self {
            address: address.clone(),
            topic: topic.clone(),
            corpus: std::fs::read(corpus).ok()?.leak(),
            value_size: value_size.parse().ok()?,
            warm_up: warm_up.parse().ok()?,
            records: records.parse().ok()?,
            codec: codec.clone(),
            linger: linger.clone(),
            single: mode == "single",
        })
    }

    /// The settings that every client has under Java's names.
    pub(crate) fn settings(&self) -> [(&'static str, String); 6] {
        [
            ("bootstrap.servers", self.address.clone()),
            ("acks", "all".into()),
            ("enable.idempotence", "true".into()),
            ("batch.size", BATCH_BYTES.to_string()),
            ("compression.type", self.codec.clone()),
            ("linger.ms", self.linger.clone()),
        ]
    }

    /// Keys and values.
    pub(crate) fn take(
        &self,
        count: usize,
    ) -> impl Iterator<Item = (&'static [u8], &'static [u8])> + use<> {
        let records = self.corpus.chunks_exact(KEY_SIZE + self.value_size);
        records.map(|record| record.split_at(KEY_SIZE)).cycle().take(count)
    }
}

pub(crate) struct Stopwatch {
    cpu: Duration,
    start: Instant,
    /// In the mode `single`, how long each record took.
    pub(crate) latencies: Vec<Duration>,
}

fn cpu() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}

impl Stopwatch {
    pub(crate) fn start() -> Self {
        Self { cpu: cpu(), start: Instant::now(), latencies: Vec::new() }
    }

    pub(crate) fn finish(mut self, confirmed: usize) -> ! {
        let (cpu, wall) = (cpu() - self.cpu, self.start.elapsed());
        self.latencies.sort_unstable();
        let median = self.latencies.get(self.latencies.len() / 2).copied().unwrap_or_default();
        println!("{confirmed} {} {} {}", cpu.as_nanos(), wall.as_nanos(), median.as_nanos());
        loop {
            std::thread::park();
        }
    }
}
