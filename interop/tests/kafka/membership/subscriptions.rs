//! Topics that come, grow, go and come back under a running member.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use ottla_consumer::{Consumer, Error};
use ottla_interop::*;

use super::under_each_protocol;
use crate::support::{config, subscribed};
use crate::team::*;

const FRESH: Duration = Duration::from_millis(500);

#[tokio::test]
async fn a_pattern_follows_whole_names_as_topics_come_grow_and_go() -> Result<()> {
    under_each_protocol(async |protocol| {
        let kafka = Kafka::shared().await?;
        let (admin, stem) = (kafka.admin(), unique("pattern"));
        let [first, second] = ["a", "b"].map(|letter| format!("{stem}.{letter}"));
        for topic in [&first, &format!("{first}-more"), &format!("not-{first}")] {
            admin.create_topic(topic, 1, &[]).await?;
        }
        let config = speaking(config(kafka, &stem), protocol).metadata_max_age(FRESH);
        let member = Local::start(config, |consumer, witness| {
            consumer.subscribe_pattern_with_listener(format!(r"{stem}\.[a-z]"), witness)
        })
        .await?;
        let owns = async |expected: &[(&str, i32)]| {
            let expected: BTreeSet<_> =
                expected.iter().map(|&(topic, number)| Partition::new(topic, number)).collect();
            member.log.until(&format!("{expected:?}"), |log| log.owned() == expected).await
        };
        owns(&[(&first, 0)]).await?;

        admin.create_topic(&second, 1, &[]).await?;
        owns(&[(&first, 0), (&second, 0)]).await?;
        admin.add_partitions(&second, 2).await?;
        owns(&[(&first, 0), (&second, 0), (&second, 1)]).await?;
        admin.delete_topic(&first).await?;
        owns(&[(&second, 0), (&second, 1)]).await?;

        kafka.producer(Library::Java).open().await?.send_bulk(&second, Bulk::new(10)).await?;
        member.log.until("ten records", |log| log.consumed() == 10).await?;
        member.stop().await?;
        assert_eq!(admin.committed_offsets(&stem, &second).await?, [(0, 5), (1, 5)].into());
        Ok(())
    })
    .await
}

/// The offsets and values of the next `count` records. The topic may be missing for a while.
async fn read(consumer: &mut Consumer, count: usize) -> Result<Vec<(i64, Vec<u8>)>> {
    let mut read = Vec::new();
    while read.len() < count {
        match within("a record", consumer.recv()).await? {
            Ok(record) => read.push((record.offset(), record.value().unwrap_or_default().to_vec())),
            Err(Error::UnknownTopic { .. }) => {}
            Err(error) => return Err(error.into()),
        }
        // The new log is longer than the old, so an old offset would be in range.
        anyhow::ensure!(read.first().is_none_or(|(offset, _)| *offset == 0), "began at {read:?}");
    }
    Ok(read)
}

#[tokio::test]
async fn a_recreated_topic_is_read_from_its_start() -> Result<()> {
    under_each_protocol(async |protocol| {
        let kafka = Kafka::shared().await?;
        let (admin, topic) = (kafka.admin(), kafka.topic("recreated", 1).await?);
        let write = async |value: &str, count: i64| {
            let producer = kafka.producer(Library::Java).open().await?;
            producer.send(&topic, (0..count).map(|_| Record::new(value))).await?;
            anyhow::Ok((0..count).map(|offset| (offset, value.into())).collect::<Vec<_>>())
        };
        let recreate = async |value, count| {
            admin.delete_topic(&topic).await?;
            admin.create_topic(&topic, 1, &[]).await?;
            write(value, count).await
        };
        let mut consumer = subscribed(speaking(config(kafka, &topic), protocol), &topic).await?;
        let written = write("first", 10).await?;
        assert_eq!(read(&mut consumer, 10).await?, written, "{protocol:?}");
        consumer.commit().await?;

        let (written, polled) = tokio::try_join!(recreate("polled", 15), read(&mut consumer, 15))?;
        assert_eq!(polled, written, "{protocol:?}");
        consumer.commit().await?;

        let written = recreate("between polls", 20).await?;
        assert_eq!(read(&mut consumer, 20).await?, written, "{protocol:?}");
        consumer.commit().await?;
        consumer.close().await?;
        assert_eq!(admin.committed_offsets(&topic, &topic).await?, [(0, 20)].into());
        Ok(())
    })
    .await
}
