//! What takes three brokers. Such a cluster is dear, and most scenarios break it for a while, so
//! one test runs them in turn. Each leaves every broker running.

mod outages;
mod replicas;

use std::time::Instant;

use anyhow::{Context, Result};
use ottla_interop::*;

/// The listener that has a [`Proxy`] in front of each broker.
const PROXIED: &str = "PROXIED";
/// Its one partition's leader coordinates every group.
pub(crate) const OFFSETS: &str = "__consumer_offsets";

macro_rules! in_turn {
    ($kafka:expr, $($scenario:path),+ $(,)?) => {$(
        let (name, start) = (stringify!($scenario), Instant::now());
        Box::pin($scenario($kafka)).await.context(name)?;
        println!("{name} took {:.0?}", start.elapsed());
    )+};
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn three_brokers() -> Result<()> {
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
    in_turn!(
        &kafka,
        replicas::the_replica_in_the_same_rack_is_read_while_it_lasts,
        outages::a_member_cut_off_from_its_coordinator_stops_reading,
        replicas::truncation_by_an_unclean_election_is_noticed,
        outages::groups_keep_their_partitions_through_a_rolling_restart,
        crate::chaos::nothing_is_lost_or_leaked,
    );
    Ok(())
}
