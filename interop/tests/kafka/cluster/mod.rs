//! What takes three brokers. Such a cluster is dear, and most scenarios break it for a while, so
//! they take turns on one. Each leaves every broker running.

mod chaos;
mod outages;
mod producing;
mod replicas;
mod system;

use std::sync::LazyLock;

use anyhow::Result;
use ottla_interop::*;
use tokio::{runtime::Runtime, sync::Mutex};

/// The listener that has a [`Proxy`] in front of each broker.
const PROXIED: &str = "PROXIED";
/// Its one partition's leader coordinates every group.
const OFFSETS: &str = "__consumer_offsets";

/// Makes a test of every `async fn NAME(&Kafka) -> Result<()>` that it lists.
macro_rules! on_three_brokers {
    ($($name:ident),* $(,)?) => {
        mod three_brokers {$(
            #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
            async fn $name() -> anyhow::Result<()> {
                $crate::cluster::in_turn(super::$name).await
            }
        )*}
    };
}
pub(crate) use on_three_brokers;

pub(crate) async fn in_turn(scenario: impl AsyncFnOnce(&Kafka) -> Result<()>) -> Result<()> {
    static IDLE: Mutex<Option<Kafka>> = Mutex::const_new(None);
    /// The proxies outlive the runtime of any one test.
    static PROXIES: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().expect("a runtime"));

    let mut idle = IDLE.lock().await;
    let kafka = match idle.take() {
        Some(kafka) => kafka,
        None => PROXIES.spawn(start()).await??,
    };
    // A scenario that fails takes the cluster with it, so that the next one gets a sound one.
    Box::pin(scenario(&kafka)).await?;
    *idle = Some(kafka);
    Ok(())
}

async fn start() -> Result<Kafka> {
    let kafka = Kafka::builder()
        .brokers(3)
        .listener(Listener::new(PROXIED, "PLAINTEXT").proxied())
        .property(
            "replica.selector.class",
            "org.apache.kafka.common.replica.RackAwareReplicaSelector",
        )
        // Kafka's default, which outlasts the loss of a coordinator.
        .property("group.consumer.session.timeout.ms", 45_000)
        // librdkafka times a heartbeat out after about one interval, which a busy cluster can take
        // to answer, and may then miss the assignment in the reply.
        .property("group.consumer.heartbeat.interval.ms", 3_000)
        .start()
        .await?;
    // The first look-up creates the offsets topic, which takes all three brokers.
    kafka.admin().committed("nobody", "nothing").await?;
    kafka.admin().in_sync(OFFSETS).await?;
    Ok(kafka)
}
