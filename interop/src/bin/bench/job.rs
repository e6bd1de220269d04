//! What a benchmarked client is asked to do, and how it answers.
//!
//! The Rust peers include this file, and `Bench.java` and `bench/main.go` follow it. A client takes
//! `MODE VARIANT TOPIC RECORDS [KEY=VALUE]...`, where the pairs are its settings, and runs until it is killed.

use std::time::{Duration, Instant, SystemTime};

use rustix::time::{ClockId, clock_gettime};

/// How long a stalled reader leaves its client to fill its buffers.
pub(crate) const STALL: Duration = Duration::from_secs(2);
/// How many records a slow reader handles in a second.
pub(crate) const SLOW_RATE: u32 = 700;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    /// Reads all the records, and prints the cost.
    Drain,
    /// As `Drain`, but waits after each poll, so that it reads at [`SLOW_RATE`].
    Slow,
    /// Reads one poll, waits for [`STALL`], and prints the cost.
    Stall,
    /// Prints the partition, offset and age in microseconds of each record.
    Tail,
}

pub(crate) struct Job {
    pub(crate) mode: Mode,
    pub(crate) variant: String,
    pub(crate) topic: String,
    pub(crate) records: u64,
    pub(crate) settings: Vec<(String, String)>,
}

impl Job {
    pub(crate) fn parse(words: &[String]) -> Option<Self> {
        let [mode, variant, topic, records, settings @ ..] = words else { return None };
        let mode = match mode.as_str() {
            "drain" => Mode::Drain,
            "slow" => Mode::Slow,
            "stall" => Mode::Stall,
            "tail" => Mode::Tail,
            _ => return None,
        };
        let pair =
            |text: &String| text.split_once('=').map(|(key, value)| (key.into(), value.into()));
        let settings = settings.iter().map(pair).collect::<Option<_>>()?;
        Some(Self {
            mode,
            variant: variant.clone(),
            topic: topic.clone(),
            records: records.parse().ok()?,
            settings,
        })
    }

    /// Starts the clocks. The client is created after this.
    pub(crate) fn start(&self) -> Tally {
        Tally {
            tail: self.mode == Mode::Tail,
            wanted: match self.mode {
                Mode::Drain | Mode::Slow => self.records,
                Mode::Stall => 1,
                Mode::Tail => u64::MAX,
            },
            count: 0,
            checksum: 0,
            first: Duration::ZERO,
            started: Instant::now(),
            cpu: cpu_time(),
        }
    }
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}

/// A record's share of the checksum, which is a sum so that partitions may come in any order.
#[inline]
pub(crate) fn weight(partition: i32, offset: i64, key: &[u8], value: &[u8]) -> u64 {
    let content = key.len() + value.len() + usize::from(value[10]);
    (offset as u64 + 1) * content as u64 + partition as u64
}

pub(crate) struct Tally {
    tail: bool,
    wanted: u64,
    pub(crate) count: u64,
    pub(crate) checksum: u64,
    first: Duration,
    started: Instant,
    cpu: Duration,
}

impl Tally {
    #[inline]
    pub(crate) fn wants_more(&self) -> bool {
        self.count < self.wanted
    }

    #[inline]
    pub(crate) fn add(
        &mut self,
        partition: i32,
        offset: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
    ) {
        let value = value.unwrap_or_default();
        if self.tail || self.count == 0 {
            self.observe(partition, offset, value);
        }
        self.count += 1;
        self.checksum += weight(partition, offset, key.unwrap_or_default(), value);
    }

    /// How long a slow reader still works on the records that it has.
    pub(crate) fn work_left(&self) -> Duration {
        let done = self.first + Duration::from_secs(self.count) / SLOW_RATE;
        done.saturating_sub(self.started.elapsed())
    }

    #[cold]
    fn observe(&mut self, partition: i32, offset: i64, value: &[u8]) {
        self.first = self.started.elapsed();
        if self.tail {
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros();
            let sent: u128 =
                String::from_utf8_lossy(value).parse().expect("a value is its time of sending");
            println!("{partition} {offset} {}", now.saturating_sub(sent));
        }
    }

    /// Prints the records, the checksum, and nanoseconds of CPU, on the clock and to the first record.
    pub(crate) fn print(&self) {
        let [cpu, wall, first] =
            [cpu_time() - self.cpu, self.started.elapsed(), self.first].map(|d| d.as_nanos());
        println!("{} {} {cpu} {wall} {first}", self.count, self.checksum);
    }

    /// Prints, and then stays, so that its peak memory can be read.
    pub(crate) fn finish(&self) -> ! {
        self.print();
        loop {
            std::thread::park();
        }
    }
}
