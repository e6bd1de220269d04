//! Figures through the `metrics` facade.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use metrics::{
    Counter, Gauge, Histogram, Key, KeyName, Label, Metadata, Recorder, SharedString, Unit,
};
use ottla_consumer::{Consumer, ConsumerConfig, OffsetReset};
use ottla_testkit::Cluster;
use tokio::time::{sleep, timeout};

#[derive(Default)]
struct Values(Mutex<BTreeMap<String, Arc<AtomicU64>>>);

impl Values {
    fn cell(&self, key: &Key) -> Arc<AtomicU64> {
        let labels: Vec<_> = key.labels().map(Label::value).collect();
        Arc::clone(
            self.0
                .lock()
                .unwrap()
                .entry(format!("{} {}", key.name(), labels.join(" ")))
                .or_default(),
        )
    }

    fn count(&self, key: &str) -> u64 {
        self.0.lock().unwrap()[key].load(Ordering::Relaxed)
    }

    fn level(&self, key: &str) -> f64 {
        f64::from_bits(self.count(key))
    }
}

impl Recorder for Values {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(self.cell(key))
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::from_arc(self.cell(key))
    }

    fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::noop()
    }
}

#[tokio::test(start_paused = true)]
async fn figures_are_published_and_end_with_the_consumer() {
    timeout(Duration::from_secs(60), async {
        let values = Values::default();
        let _installed = metrics::set_default_local_recorder(&values);
        let cluster = Cluster::new();
        cluster.create_topic("orders", 1);
        cluster.partition("orders", 0).append(["paid"; 10]);
        let config = ConsumerConfig::new(cluster.bootstrap_servers())
            .connector(cluster.connector())
            .client_id("a")
            .group_id("billing")
            .auto_offset_reset(OffsetReset::Earliest);
        let mut consumer = Consumer::connect(config).await.unwrap();
        consumer.subscribe(["orders"]).unwrap();
        consumer.recv().await.unwrap();
        sleep(Duration::from_secs(6)).await;
        assert_eq!(values.count("ottla_records_total a billing"), 1);
        assert_eq!(values.level("ottla_partition_lag a billing orders 0"), 9.0);
        assert_eq!(values.level("ottla_group_state a billing stable"), 1.0);
        assert_eq!(values.level("ottla_partition_commit_lag a billing orders 0"), 10.0);
        assert_eq!(values.level("ottla_ready a billing"), 1.0);

        consumer.close().await.unwrap();
        sleep(Duration::from_secs(1)).await;
        assert_eq!(values.level("ottla_partition_lag a billing orders 0"), 0.0);
        assert_eq!(values.level("ottla_group_state a billing stopped"), 1.0);
        assert_eq!(values.level("ottla_live a billing"), 0.0);
    })
    .await
    .unwrap();
}
