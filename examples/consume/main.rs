//! Prints the records of topics: `cargo run --example consume -- -b localhost:9092 orders`.
//!
//! Auto-commit does the bookkeeping. The records of a poll are written and flushed before the next
//! poll declares them done, and those that are not wanted go back with a seek.

mod args;
mod ends;
mod format;

use std::{
    collections::BTreeMap,
    io::{self, ErrorKind::BrokenPipe},
    pin::pin,
    process,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use clap::Parser;
use ottla_consumer::{
    BoxError, Consumer, ConsumerConfig, ConsumerHandle, Error, OwnedRecord, Partitions,
    RebalanceListener, Records, TopicPartition,
};
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    task::spawn_blocking,
    time::{Interval, MissedTickBehavior, interval, timeout},
};
use tracing_subscriber::filter::LevelFilter;

use crate::{args::Args, ends::Ends};

/// How long after Ctrl-C a write under way may take before it is left uncommitted.
const LAST_WRITE: Duration = Duration::from_secs(1);

#[tokio::main]
async fn main() {
    let args = Args::parse();
    let warnings = tracing_subscriber::fmt().with_max_level(LevelFilter::WARN);
    warnings.without_time().with_target(false).with_writer(io::stderr).init();
    let outcome = run(&args).await.inspect_err(|error| eprintln!("error: {error:#}"));
    // Returning would wait for a write that may never end.
    process::exit(outcome.is_err().into());
}

async fn run(args: &Args) -> Result<()> {
    let config = args.config()?;
    let commits = config.get("group.id").is_some()
        && config.get("enable.auto.commit").is_some_and(|value| value == "true");
    let mut stop = Stop([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]);
    let mut job = tokio::select! {
        job = Job::start(args, config) => job?,
        () = stop.requested() => return Ok(()),
    };

    let outcome = job.copy(&mut stop).await;
    let Job { mut consumer, ends, .. } = job;
    // This ends the progress bar's line.
    drop(ends);
    let finish = async {
        let finished = consumer.finish_rebalance().await;
        let declared = match outcome {
            Ok(LastRecords::Written) if commits => consumer.commit_nowait(),
            _ => Ok(()),
        };
        // It commits no record that was not declared done, so it is safe after any failure.
        let closed = consumer.close().await;
        outcome?;
        Ok(finished.and(declared).and(closed)?)
    };
    tokio::select! {
        outcome = finish => outcome,
        () = stop.requested() => bail!("stopped while closing, so the last records may be read again"),
    }
}

/// Ctrl-C and SIGTERM.
struct Stop([Signal; 2]);

impl Stop {
    async fn requested(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}

/// What became of the records of the last poll.
#[derive(PartialEq)]
enum LastRecords {
    Written,
    Unwritten,
}

struct Job<'a> {
    args: &'a Args,
    consumer: Consumer,
    ends: Option<Ends>,
    ticks: Interval,
    written: u64,
}

impl<'a> Job<'a> {
    async fn start(args: &'a Args, config: ConsumerConfig) -> Result<Self> {
        let in_group = config.get("group.id").is_some();
        let heartbeat = config.get("heartbeat.interval.ms").unwrap_or_default().parse()?;
        let consumer = Consumer::connect(config).await?;
        let mut partitions = Partitions::new();
        for topic in &args.topics {
            partitions.extend(consumer.partitions_for(topic).await?);
        }
        let starts = match args.from {
            Some(start) => start.offsets(&consumer, &partitions).await?,
            None => BTreeMap::new(),
        };
        let mut ends = None;
        if args.stop_at_end {
            ends =
                Some(Ends::find(&consumer, &partitions, Duration::from_millis(heartbeat)).await?);
        }
        if in_group {
            consumer.subscribe_with_listener(&args.topics, StartAt(starts))?;
        } else {
            consumer.assign(partitions.iter().map(|p| (p, starts.get(p).copied())))?;
        }
        let mut ticks = interval(Duration::from_millis(50));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Ok(Self { args, consumer, ends, ticks, written: 0 })
    }

    async fn copy(&mut self, stop: &mut Stop) -> Result<LastRecords> {
        loop {
            let records = tokio::select! {
                records = self.next() => records?,
                // `finish_rebalance` comes next, in `run`, where a second Ctrl-C can cut it short.
                () = stop.requested() => None,
            };
            let Some(records) = records else { return Ok(LastRecords::Written) };
            let mut write = pin!(self.write(&records));
            tokio::select! {
                outcome = &mut write => {
                    if outcome? == LastRecords::Unwritten {
                        return Ok(LastRecords::Unwritten);
                    }
                }
                () = stop.requested() => {
                    return timeout(LAST_WRITE, write).await.unwrap_or(Ok(LastRecords::Unwritten));
                }
            }
        }
    }

    /// `None` once a limit is reached.
    async fn next(&mut self) -> Result<Option<Records>> {
        while self.allowed() > 0 {
            tokio::select! {
                polled = self.consumer.poll() => match polled {
                    Ok(records) => return Ok(Some(records)),
                    Err(error) => self.recover(error)?,
                },
                _ = self.ticks.tick(), if self.ends.is_some() => {
                    self.consumer.finish_rebalance().await?;
                    if self.show_progress() {
                        return Ok(None);
                    }
                }
            }
        }
        self.show_progress();
        Ok(None)
    }

    async fn write(&mut self, records: &Records) -> Result<LastRecords> {
        let (wanted, unwanted) = self.split(records);
        let (count, format) = (wanted.len() as u64, self.args.format);
        // On a thread, so that a slow reader holds up neither heartbeats nor Ctrl-C.
        match spawn_blocking(move || format.print(&wanted)).await? {
            Err(error) if error.kind() == BrokenPipe => return Ok(LastRecords::Unwritten),
            outcome => outcome.context("cannot write to standard output")?,
        }
        self.written += count;
        // Not before the write, since a seek also moves the commit up to its offset.
        for (partition, offset) in &unwanted {
            self.consumer.seek(partition, *offset)?;
        }
        self.consumer.pause(unwanted.keys())?;
        Ok(LastRecords::Written)
    }

    /// How many more records may be written.
    fn allowed(&self) -> u64 {
        self.args.max_messages.unwrap_or(u64::MAX) - self.written
    }

    /// Returns whether the end is reached.
    fn show_progress(&mut self) -> bool {
        let allowed = self.allowed();
        self.ends.as_mut().is_some_and(|ends| ends.reached(&self.consumer, self.written, allowed))
    }

    /// The records to write, and the first offset of each partition that is past a limit.
    fn split(&self, records: &Records) -> (Vec<OwnedRecord>, BTreeMap<TopicPartition, i64>) {
        let (mut wanted, mut unwanted) = (Vec::new(), BTreeMap::new());
        for run in records.partitions() {
            let end = self.ends.as_ref().map_or(i64::MAX, |ends| ends.of(run.topic_partition()));
            for record in run {
                if record.offset() >= end || wanted.len() as u64 == self.allowed() {
                    unwanted.insert(run.topic_partition().clone(), record.offset());
                    break;
                }
                wanted.push(record.detach());
            }
        }
        (wanted, unwanted)
    }

    /// Goes on after what only repeats records, or what the user chose to skip.
    fn recover(&self, error: Error) -> Result<()> {
        match &error {
            Error::PollIntervalExceeded { .. } | Error::Commit { .. } => {}
            Error::BadBatch { partition, resume_offset: Some(offset), .. } => {
                if !self.args.skip_bad_batches {
                    bail!("{error} (`--skip-bad-batches` does that)");
                }
                self.consumer.seek(partition, *offset)?;
            }
            _ => return Err(error.into()),
        }
        eprintln!("warning: {error}");
        Ok(())
    }
}

/// Applies `--from` to the partitions for which the group has no commit.
struct StartAt(BTreeMap<TopicPartition, i64>);

impl RebalanceListener for StartAt {
    async fn on_partitions_assigned(
        &mut self,
        consumer: &ConsumerHandle,
        partitions: &Partitions,
    ) -> Result<(), BoxError> {
        let starts = || self.0.iter().filter(|(partition, _)| partitions.contains(partition));
        let committed = consumer.committed(starts().map(|(partition, _)| partition)).await?;
        for (partition, offset) in starts().filter(|(p, _)| !committed.contains_key(p)) {
            consumer.seek(partition, *offset)?;
        }
        Ok(())
    }
}
