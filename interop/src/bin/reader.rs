//! Reads a topic of one partition for some seconds, for tests that must set a consumer's environment.
//!
//! `reader PROPERTIES GROUP TOPIC SECONDS` prints a report in JSON, or fails with the first error.
//! With `OWN_AWS_KEY` set, it gives that key as the application's own AWS credentials.

use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use ottla_consumer::{Consumer, ConsumerConfig, OffsetReset, aws_credential_types::Credentials};
use ottla_interop::within;
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout_at};

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let Err(error) = read().await else { return ExitCode::SUCCESS };
    // Tests look for secrets in both forms.
    eprintln!("{error}\n{error:#?}");
    ExitCode::FAILURE
}

async fn read() -> Result<()> {
    let [_, properties, group, topic, seconds] = &std::env::args().collect::<Vec<_>>()[..] else {
        bail!("usage: reader PROPERTIES GROUP TOPIC SECONDS")
    };
    let connections = Arc::new(AtomicU64::new(0));
    let counter = Arc::clone(&connections);
    let mut config = ConsumerConfig::from_properties(properties)?
        .group_id(group)
        .auto_offset_reset(OffsetReset::Earliest)
        .auto_commit_interval(Duration::from_millis(300))
        // A cold JVM on a busy machine is slow to answer.
        .connection_setup_timeout(Duration::from_secs(90))
        .connector(move |host, port| {
            counter.fetch_add(1, Relaxed);
            TcpStream::connect((host, port))
        });
    if let Ok(id) = std::env::var("OWN_AWS_KEY") {
        let keys = Credentials::new(&id, format!("{id}-secret"), None, None, "reader");
        config = config.aws_credentials_provider(keys);
    }
    let mut consumer = Consumer::connect(config).await?;
    consumer.subscribe([topic])?;

    let mut records = 0;
    let first_commit = async {
        while records == 0 || consumer.stats().commits == 0 {
            read_for(Duration::from_millis(100), &mut consumer, &mut records).await?;
        }
        anyhow::Ok(())
    };
    within("the first commit", first_commit).await??;
    let at_first = connections.load(Relaxed);
    read_for(Duration::from_secs(seconds.parse()?), &mut consumer, &mut records).await?;
    consumer.commit().await?;
    let report = serde_json::json!({
        "records": records,
        "rebalances": consumer.stats().rebalances,
        "later_connections": connections.load(Relaxed) - at_first,
    });
    println!("{report}");
    Ok(consumer.close().await?)
}

async fn read_for(time: Duration, consumer: &mut Consumer, next: &mut i64) -> Result<()> {
    let end = Instant::now() + time;
    while let Ok(polled) = timeout_at(end, consumer.poll()).await {
        for record in &polled? {
            ensure!(record.offset() == *next, "got offset {} in place of {next}", record.offset());
            *next += 1;
        }
    }
    Ok(())
}
