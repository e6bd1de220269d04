//! Copies a topic into SQLite exactly once, by storing rows and offsets in one transaction.
//!
//! The database says where each partition starts, so a crash at any moment repeats and loses
//! nothing. Members of one group may share the file. Kafka's own commits are not used.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use clap::Parser;
use ottla_consumer::{
    BoxError, Consumer, ConsumerConfig, ConsumerHandle, Error, OffsetReset, OwnedRecord,
    Partitions, RebalanceListener, TopicPartition,
};
use tokio::signal::unix::{SignalKind, signal};
use tokio_rusqlite::{
    Connection,
    rusqlite::{self, OptionalExtension, TransactionBehavior, params},
};

/// Copies a topic into the table `records` until Ctrl-C or SIGTERM.
#[derive(Parser)]
#[command(name = "sql_offsets")]
struct Args {
    /// The topic to copy
    topic: String,
    /// The SQLite file, which is created if need be
    database: PathBuf,
    /// The brokers to find the cluster by
    #[arg(short, long, value_name = "HOST:PORT,...")]
    bootstrap_server: String,
    /// The group to join
    #[arg(short, long)]
    group: String,
    /// The longest that a record waits for its transaction
    #[arg(long, value_name = "MS", default_value_t = 1000, value_parser = clap::value_parser!(u64).range(1..))]
    flush_interval: u64,
    /// A Java or librdkafka properties file
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
}

/// This many records are flushed without waiting for the timer.
const MAX_PENDING: usize = 10_000;

/// `records` has no unique key: the offsets alone keep repeats out, as they would for a running sum.
const SCHEMA: &str = "
    PRAGMA busy_timeout = 60000;
    CREATE TABLE IF NOT EXISTS records (topic TEXT, partition INT, offset INT, key BLOB, value BLOB);
    CREATE TABLE IF NOT EXISTS offsets (topic TEXT, partition INT, next INT, PRIMARY KEY (topic, partition));";

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    let database = Connection::open(&args.database).await?;
    let created = database.call(|database| database.execute_batch(SCHEMA)).await;
    created.with_context(|| format!("cannot use {}", args.database.display()))?;

    let file = args.config.map(ConsumerConfig::from_file).transpose()?;
    let config = file
        .unwrap_or_default()
        .bootstrap_servers(args.bootstrap_server)
        .group_id(args.group)
        .auto_offset_reset(OffsetReset::Earliest)
        .enable_auto_commit(false);
    let mut consumer = Consumer::connect(config).await?;
    consumer.subscribe_with_listener([args.topic], Sink { database, owned: BTreeMap::new() })?;

    let outcome = copy(&mut consumer, Duration::from_millis(args.flush_interval)).await;
    // Closing revokes every partition, and that flushes.
    let closed = consumer.close().await;
    outcome.and(closed.map_err(Into::into))
}

async fn copy(consumer: &mut Consumer, flush_interval: Duration) -> Result<()> {
    let mut timer = tokio::time::interval(flush_interval);
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    loop {
        tokio::select! {
            polled = consumer.poll() => match polled {
                Ok(records) => {
                    let (sink, handle) = consumer.listener::<Sink>().await?;
                    for run in records.partitions() {
                        let pending = sink.owned.get_mut(run.topic_partition()).context("not assigned")?;
                        pending.records.extend(run.iter().map(|record| record.detach()));
                    }
                    if sink.pending() >= MAX_PENDING {
                        sink.flush(handle).await?;
                    }
                }
                Err(error @ Error::Callback { .. }) => return Err(error.into()),
                Err(error) if error.is_fatal() => return Err(error.into()),
                Err(error) => eprintln!("warning: {error}"),
            },
            _ = timer.tick() => {
                // This first finishes a callback that the tick suspended, and so frees the connection.
                let (sink, handle) = consumer.listener::<Sink>().await?;
                sink.flush(handle).await?;
            }
            _ = terminate.recv() => return Ok(consumer.finish_rebalance().await?),
            _ = interrupt.recv() => return Ok(consumer.finish_rebalance().await?),
        }
    }
}

struct Sink {
    database: Connection,
    owned: BTreeMap<TopicPartition, Pending>,
}

/// Records that follow on from an offset in the database.
#[derive(Clone)]
struct Pending {
    stored: i64,
    records: Vec<OwnedRecord>,
}

impl Sink {
    fn pending(&self) -> usize {
        self.owned.values().map(|pending| pending.records.len()).sum()
    }

    /// If it fails, the records stay pending.
    async fn flush(&mut self, consumer: &ConsumerHandle) -> Result<()> {
        if self.pending() == 0 {
            return Ok(());
        }
        let batch = self.owned.clone();
        let outcomes = self.database.call(|database| store(database, batch)).await;
        for (partition, outcome) in outcomes.context("cannot store the records")? {
            let (Outcome::Stored(stored) | Outcome::Fenced(stored)) = outcome;
            if let Outcome::Fenced(_) = outcome {
                println!("fenced: another process has stored {partition} up to {stored}");
                consumer.seek(&partition, stored)?;
            }
            self.owned.insert(partition, Pending { stored, records: Vec::new() });
        }
        Ok(())
    }
}

impl RebalanceListener for Sink {
    async fn on_partitions_assigned(
        &mut self,
        consumer: &ConsumerHandle,
        partitions: &Partitions,
    ) -> Result<(), BoxError> {
        for partition in partitions {
            let name = partition.clone();
            let stored = self.database.call(move |database| stored(database, &name)).await?;
            match stored {
                0 => consumer.seek_to_beginning([partition])?,
                _ => consumer.seek(partition, stored)?,
            }
            self.owned.insert(partition.clone(), Pending { stored, records: Vec::new() });
        }
        println!("assigned {partitions}");
        Ok(())
    }

    async fn on_partitions_revoked(
        &mut self,
        consumer: &ConsumerHandle,
        partitions: &Partitions,
    ) -> Result<(), BoxError> {
        let flushed = self.flush(consumer).await;
        self.owned.retain(|partition, _| !partitions.contains(partition));
        println!("revoked {partitions}");
        Ok(flushed?)
    }

    async fn on_partitions_lost(
        &mut self,
        _: &ConsumerHandle,
        partitions: &Partitions,
    ) -> Result<(), BoxError> {
        self.owned.retain(|partition, _| !partitions.contains(partition));
        println!("lost {partitions}");
        Ok(())
    }
}

/// What became of a partition's records, and the offset that the database now has.
enum Outcome {
    Stored(i64),
    Fenced(i64),
}

fn store(
    database: &mut rusqlite::Connection,
    batch: BTreeMap<TopicPartition, Pending>,
) -> rusqlite::Result<Vec<(TopicPartition, Outcome)>> {
    // The write lock comes first, so that no offset can change between its check and the commit.
    let transaction = database.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let mut outcomes = Vec::new();
    for (name, pending) in batch {
        let Some(last) = pending.records.last() else { continue };
        // A member that stalled may not know yet that it has lost the partition. Of two that read
        // on from the same offset, only the first gets to store.
        let found = stored(&transaction, &name)?;
        if found != pending.stored {
            outcomes.push((name, Outcome::Fenced(found)));
            continue;
        }
        let (topic, partition, next) = (name.topic(), name.partition(), last.offset() + 1);
        let mut insert = transaction.prepare("INSERT INTO records VALUES (?, ?, ?, ?, ?)")?;
        for record in &pending.records {
            insert.execute(params![
                topic,
                partition,
                record.offset(),
                record.key(),
                record.value()
            ])?;
        }
        transaction.execute("REPLACE INTO offsets VALUES (?, ?, ?)", (topic, partition, next))?;
        outcomes.push((name, Outcome::Stored(next)));
    }
    transaction.commit()?;
    Ok(outcomes)
}

/// The next offset to store, which is 0 for a partition that has no row yet.
fn stored(database: &rusqlite::Connection, name: &TopicPartition) -> rusqlite::Result<i64> {
    let query = "SELECT next FROM offsets WHERE topic = ? AND partition = ?";
    let next = database.query_row(query, (name.topic(), name.partition()), |row| row.get(0));
    Ok(next.optional()?.unwrap_or(0))
}
