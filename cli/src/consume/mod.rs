//! `ottla consume`.
//!
//! Auto-commit does the bookkeeping. The records of a poll are written and flushed before the next
//! poll declares them done, and those that are not wanted go back with a seek.

mod args;
mod ends;
mod escape;
mod format;
mod printer;
mod share;
mod start;

use std::{collections::BTreeMap, pin::pin, time::Duration};

use anyhow::{Result, bail, ensure};
use ottla_consumer::{Consumer, ConsumerConfig, Error, Records, TopicPartition};
use tokio::time::{Interval, MissedTickBehavior, interval, timeout};

pub(crate) use self::args::Args;
use self::{ends::Ends, printer::Printer, start::StartAt};
use crate::{
    cluster::ClusterArgs,
    program::Status,
    stop::Stop,
    terminal::{self, Reader},
};

/// How long after Ctrl-C a write under way may take before it is left uncommitted.
const LAST_WRITE: Duration = Duration::from_secs(1);

pub(crate) async fn run(args: &Args, cluster: &ClusterArgs, stop: &mut Stop) -> Result<Status> {
    if let Some(group) = args.group.as_ref().filter(|_| args.share) {
        return share::run(args, group, cluster, stop).await;
    }
    let config = args.config(cluster)?;
    let commits = config.get("group.id").is_some()
        && config.get("enable.auto.commit").is_some_and(|value| value == "true");
    let mut job = tokio::select! {
        job = Job::start(args, config) => job?,
        () = stop.requested() => return Ok(Status::Done),
    };

    let outcome = job.copy(stop).await;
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
        finished.and(declared).and(closed)?;
        Ok(Status::Done)
    };
    tokio::select! {
        outcome = finish => outcome,
        () = stop.requested() => bail!("stopped while closing, so the last records may be read again"),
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
    in_group: bool,
    printer: Printer,
    ends: Option<Ends>,
    ticks: Interval,
    written: u64,
}

impl<'a> Job<'a> {
    async fn start(args: &'a Args, config: ConsumerConfig) -> Result<Self> {
        let in_group = config.get("group.id").is_some();
        let heartbeat = config.get("heartbeat.interval.ms").unwrap_or_default().parse()?;
        ensure!(!in_group || args.partitions.is_empty(), "a group's member cannot pick partitions");
        let consumer = Consumer::connect(config.clone()).await?;
        let partitions = start::partitions(args, &config, &consumer).await?;
        let starts = start::offsets(args.from, &consumer, &partitions).await?;
        let ends = start::offsets(args.until(), &consumer, &partitions).await?;
        match &args.pattern {
            _ if !in_group => {
                consumer.assign(partitions.iter().map(|p| (p, starts.get(p).copied())))?;
                consumer.stop_at(&ends)?;
            }
            Some(it) => consumer.subscribe_pattern_with_listener(&it.text, StartAt(starts))?,
            None => consumer.subscribe_with_listener(&args.topics, StartAt(starts))?,
        }
        let ends =
            args.until().map(|_| Ends::new(&consumer, ends, Duration::from_millis(heartbeat)));
        let (ends, printer) = (ends.transpose()?, Printer::new(args.format.clone()));
        let mut ticks = interval(Duration::from_millis(50));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Ok(Self { args, consumer, in_group, printer, ends, ticks, written: 0 })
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
            // A member's share can still grow, so only `Ends` can tell when it is done.
            let (consumer, is_bounded) =
                (&mut self.consumer, !self.in_group && self.ends.is_some());
            let poll = async {
                if is_bounded {
                    consumer.poll_until_end().await
                } else {
                    consumer.poll().await.map(Some)
                }
            };
            tokio::select! {
                polled = poll => match polled {
                    Ok(None) => break,
                    Ok(records) => return Ok(records),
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
        let (count, unwanted) = self.print(records);
        if self.printer.flush().await? == Reader::Gone {
            return Ok(LastRecords::Unwritten);
        }
        self.written += count;
        // Not before the write, since a seek also moves the commit up to its offset.
        for (partition, offset) in &unwanted {
            self.consumer.seek(partition, *offset)?;
        }
        if !unwanted.is_empty() {
            self.consumer.pause(unwanted.keys())?;
        }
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

    /// Gives the printer the records that are wanted. Returns how many, and the first offset of each
    /// partition that is past a limit.
    fn print(&mut self, records: &Records) -> (u64, BTreeMap<TopicPartition, i64>) {
        let (allowed, mut count, mut unwanted) = (self.allowed(), 0, BTreeMap::new());
        for run in records.partitions() {
            let end = self.ends.as_ref().map_or(i64::MAX, |ends| ends.of(run.topic_partition()));
            for record in run {
                if record.offset() >= end || count == allowed {
                    unwanted.insert(run.topic_partition().clone(), record.offset());
                    break;
                }
                self.printer.push(&record);
                count += 1;
            }
        }
        (count, unwanted)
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
        terminal::warning(error);
        Ok(())
    }
}
