//! The two styles of rebalance callback.

/// The store keeps offsets with the results, so each record must be written exactly once.
mod listener {
    use std::pin::pin;

    use ottla_consumer::{Consumer, ConsumerConfig};

    use crate::ordeal::*;

    ottla_recipe::recipe!(
        "../docs/rebalancing.md", "impl RebalanceListener for Store",
        without "struct Store;", "async fn next_offset(", "async fn flush(", "fn discard("
    );

    /// The records that are not written yet.
    struct Store(Vec<Place>);

    impl Store {
        async fn next_offset(&mut self, partition: &TopicPartition) -> Result<i64, BoxError> {
            world().reach_store()?;
            let is_written =
                |((of, _), count): &(Place, _)| *of == partition.partition() && *count > 0;
            Ok(world().counts().into_iter().filter(is_written).count().try_into()?)
        }

        async fn flush(&mut self) -> Result<(), BoxError> {
            world().reach_store()?;
            self.0.drain(..).for_each(|place| world().finish(place));
            Ok(())
        }

        fn discard(&mut self, partitions: &Partitions) {
            self.0.retain(|(number, _)| !partitions.contains(&TopicPartition::new(TOPIC, *number)));
        }
    }

    /// Logs every error and goes on.
    async fn program(config: ConsumerConfig, shutdown: Shutdown) -> Result<(), BoxError> {
        let mut consumer = Consumer::connect(config.enable_auto_commit(false)).await?;
        consumer.subscribe_with_listener([TOPIC], Store(Vec::new()))?;
        let mut shutdown = pin!(shutdown);
        loop {
            let polled = tokio::select! {
                polled = consumer.poll() => polled,
                () = &mut shutdown => return Ok(consumer.close().await?),
            };
            let (store, _) = consumer.listener::<Store>().await?;
            let outcome = async {
                store.0.extend(polled?.iter().map(|record| (record.partition(), record.offset())));
                store.flush().await
            };
            outcome.await.unwrap_or_else(|error| println!("{error}"));
        }
    }

    under_each_protocol!(writes_each_record_once_through_the_ordeal);

    async fn writes_each_record_once_through_the_ordeal(protocol: Protocol) {
        ordeal(protocol, program).await;
        assert_eq!(world().counts().into_iter().find(|(_, count)| *count != 1), None);
    }
}

mod from_start {
    use std::collections::BTreeMap;

    use ottla_consumer::{Consumer, ConsumerConfig, Error};

    use crate::ordeal::*;

    ottla_recipe::recipe!("../docs/rebalancing.md", "struct FromStart");

    /// Panics unless each partition is read from 0 and without a gap, every time it is assigned.
    async fn program(config: ConsumerConfig, mut shutdown: Shutdown) -> Result<(), BoxError> {
        let mut consumer = Consumer::connect(config).await?;
        consumer.subscribe_with_listener([TOPIC], FromStart)?;
        let mut next = BTreeMap::new();
        loop {
            let polled = tokio::select! {
                polled = consumer.poll() => polled,
                () = &mut shutdown => return Ok(consumer.close().await?),
            };
            assert!(!matches!(polled, Err(Error::Callback { .. })), "{polled:?}");
            for record in polled.iter().flatten() {
                let expected = next.insert(record.partition(), record.offset() + 1);
                assert!(record.offset() == 0 || Some(record.offset()) == expected, "{record:?}");
                world().finish((record.partition(), record.offset()));
            }
        }
    }

    under_each_protocol!(starts_over_with_each_owner_through_the_ordeal);

    async fn starts_over_with_each_owner_through_the_ordeal(protocol: Protocol) {
        ordeal(protocol, program).await;
        assert!(world().counts()[&(5, 0)] > 1);
    }
}
