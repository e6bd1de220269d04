//! The plain ways to read: the front pages' loop, a service's loop, and acks.

macro_rules! front_page {
    ($name:ident, $page:tt) => {
        mod $name {
            use ottla_consumer::{BoxError, Consumer, TopicPartition};

            use crate::ordeal::*;

            /// Printing a record is this program's work.
            macro_rules! println {
                ($format:literal, $partition:expr, $offset:expr, $value:expr) => {
                    world().finish((TopicPartition::partition($partition), $offset))
                };
            }

            ottla_recipe::recipe!($page, "Consumer::connect", without "use ottla", "#[tokio::main]");

            tokio::task_local!(static CONFIG: ottla_consumer::ConsumerConfig);

            /// Leads to the test's cluster, whatever the address.
            struct ConsumerConfig;

            impl ConsumerConfig {
                #[expect(clippy::new_ret_no_self)]
                fn new(_: &str) -> ottla_consumer::ConsumerConfig {
                    CONFIG.get()
                }
            }

            under_each_protocol!(comes_through_the_ordeal);

            async fn comes_through_the_ordeal(protocol: Protocol) {
                let program = async |config, _| CONFIG.scope(config, main()).await.map_err(BoxError::from);
                ordeal(protocol, program).await;
                assert!(is_all_committed());
            }
        }
    };
}

front_page!(readme, "../README.md");
front_page!(consumer_readme, "../consumer/README.md");

mod acks {
    use std::time::Duration;

    use crate::ordeal::*;

    ottla_recipe::recipe!("../docs/commits.md", "tokio::spawn", without "async fn handle(");

    /// Takes up to six seconds, so that records finish out of order and during revokes.
    async fn handle(record: OwnedRecord) {
        let place = (record.partition(), record.offset());
        tokio::time::sleep(Duration::from_secs(place.1.unsigned_abs() * 5 % 7)).await;
        world().finish(place);
    }

    under_each_protocol!(comes_through_the_ordeal);

    async fn comes_through_the_ordeal(protocol: Protocol) {
        ordeal(protocol, async |config, _| {
            let consumer = Consumer::connect(config).await?;
            consumer.subscribe([TOPIC])?;
            Ok(run(consumer).await?)
        })
        .await;
        assert!(is_all_committed());
    }
}

mod service {
    use ottla_consumer::Records;

    use crate::ordeal::*;

    /// Counting records is this program's work.
    macro_rules! println {
        ($format:literal, $records:ident.len()) => {
            finish(&$records)
        };
        ($format:literal, $figure:expr) => {{
            let _ = $figure;
        }};
    }

    fn finish(records: &Records) {
        records.iter().for_each(|record| world().finish((record.partition(), record.offset())));
    }

    ottla_recipe::recipe!("../docs/operations.md", "async fn serve");

    under_each_protocol!(comes_through_the_ordeal_without_failing);

    async fn comes_through_the_ordeal_without_failing(protocol: Protocol) {
        ordeal(protocol, async |config, shutdown| {
            let consumer = Consumer::connect(config).await?;
            consumer.subscribe([TOPIC])?;
            serve(consumer, shutdown).await.unwrap();
            Ok(())
        })
        .await;
        assert!(is_all_committed());
    }
}
