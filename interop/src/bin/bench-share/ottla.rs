//! ottla's side of the benchmark. It accepts each record by itself, where the peers' next poll
//! accepts them all.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ottla_consumer::{ShareConsumer, ShareConsumerConfig};
use rustix::time::{ClockId, clock_gettime};

fn cpu() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}

pub(crate) async fn drain(
    address: &str,
    topic: &str,
    wanted: u64,
    max_records: usize,
    group: &str,
) -> Result<()> {
    let mut config = ShareConsumerConfig::new(address).group_id(group);
    if max_records > 0 {
        config = config.max_poll_records(max_records);
    }
    let (mut count, mut checksum, mut first, cpu_before) = (0, 0, None, cpu());
    let mut consumer = ShareConsumer::connect(config).await?;
    consumer.subscribe([topic])?;
    while count < wanted {
        let records = consumer.poll().await?;
        first.get_or_insert_with(Instant::now);
        for (record, ack) in records {
            let (key, value) = record.key().zip(record.value()).context("a record has a null")?;
            let content = (key.len() + value.len() + usize::from(value[10])) as i64;
            checksum += (record.offset() + 1) * content + i64::from(record.partition());
            count += 1;
            ack.accept();
        }
    }
    consumer.flush().await?;
    let (used, wall) = (cpu() - cpu_before, first.context("there are no records")?.elapsed());
    println!("{count} {checksum} {} {}", used.as_nanos(), wall.as_nanos());
    std::future::pending().await
}
