//! Copies a topic of text into SQLite, a transaction for each batch.
//!
//! A record may be delivered twice, and the primary key keeps the second copy out. A database that
//! is down is waited for. A record that is not text goes to the table `dead_letters`.

mod service;

use std::{path::PathBuf, str::Utf8Error, time::Duration};

use anyhow::{Context, Result};
use clap::Parser;
use ottla_consumer::{Attempt, BatchProcessor, BoxError, Error, OwnedRecord, Records};
use tokio_rusqlite::{Connection, params, rusqlite};

/// Copies a topic into the table `records` until Ctrl-C or SIGTERM.
#[derive(Parser)]
#[command(name = "bulk_sink")]
struct Args {
    #[command(flatten)]
    kafka: service::Kafka,
    /// The SQLite file, which is created if need be
    database: PathBuf,
}

const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS records
        (topic TEXT, partition INT, offset INT, value TEXT, PRIMARY KEY (topic, partition, offset));
    CREATE TABLE IF NOT EXISTS dead_letters
        (topic TEXT, partition INT, offset INT, value BLOB, error TEXT, PRIMARY KEY (topic, partition, offset));";

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    let database = Connection::open(&args.database).await?;
    let created = database.call(|database| database.execute_batch(SCHEMA)).await;
    created.with_context(|| format!("cannot use {}", args.database.display()))?;
    let (consumer, shutdown) = service::start(args.kafka).await?;

    BatchProcessor::with_state(database.clone(), insert)
        .max_records(2000)
        .max_wait(Duration::from_millis(200))
        .retry_if(|error| !error.is::<Utf8Error>())
        .retries(u32::MAX)
        .on_failure(move |record, error| set_aside(database.clone(), record, error))
        .on_failure_retries(u32::MAX)
        .run(consumer, shutdown)
        .await?;
    Ok(())
}

async fn insert(database: Connection, batch: Records, _: Attempt) -> Result<()> {
    let write = move |database: &mut rusqlite::Connection| -> Result<()> {
        let transaction = database.transaction()?;
        for record in &batch {
            let text = record.value().map(str::from_utf8).transpose()?;
            transaction
                .prepare_cached("INSERT OR IGNORE INTO records VALUES (?, ?, ?, ?)")?
                .execute(params![record.topic(), record.partition(), record.offset(), text])?;
        }
        Ok(transaction.commit()?)
    };
    database.call_raw(write).await?
}

async fn set_aside(database: Connection, record: OwnedRecord, why: Error) -> Result<(), BoxError> {
    let write = move |database: &mut rusqlite::Connection| {
        let (topic, partition, offset) = (record.topic(), record.partition(), record.offset());
        let row = params![topic, partition, offset, record.value(), why.to_string()];
        database.execute("INSERT OR IGNORE INTO dead_letters VALUES (?, ?, ?, ?, ?)", row)
    };
    database.call(write).await?;
    Ok(())
}
