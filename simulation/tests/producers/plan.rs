//! What a seed decides before its run starts: the cluster, and the producers' settings.

use std::time::Duration;

use fastrand::Rng;
use ottla_consumer::{ConsumerConfig, GroupProtocol};
use ottla_producer::{Compression, ProducerConfig};
use ottla_simulation::producers::Producer;
use ottla_testkit::{Cluster, Release};

use crate::dice::{Dice, ms};

pub(super) const GROUP: &str = "invoicing";
pub(super) const INPUT: &str = "orders";
pub(super) const OUTPUT: &str = "invoices";
/// The most bytes in a record's value. Any one record fits a batch and a buffer.
pub(super) const LARGEST_VALUE: usize = 200;
const HEARTBEAT: Duration = ms(300);
const SESSION: Duration = ms(1000);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Idempotent,
    Transactional,
    /// With the protocol of its group: an assignor's name, or `None` for KIP-848.
    Pipeline(Option<&'static str>),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Plan {
    pub(super) kind: Kind,
    /// Otherwise every fault passes within the deadlines, so that no record may fail.
    pub(super) rough: bool,
    pub(super) release: Release,
    pub(super) brokers: i32,
    /// How many the output has at first.
    pub(super) partitions: i32,
    pub(super) buffer_memory: usize,
    pub(super) round_trip: Duration,
}

pub(super) fn transactional_id(host: u32) -> String {
    format!("host{host}")
}

impl Plan {
    pub(super) fn new(rng: &mut Rng) -> Self {
        use Release::{V2_1, V2_8, V3_9, V4_2, V4_4};
        let pipeline = Kind::Pipeline(rng.pick(&[Some("range"), Some("cooperative-sticky"), None]));
        let kind = rng.pick(&[Kind::Idempotent, Kind::Transactional, pipeline]);
        let rough = !rng.one_in(3);
        let releases: &[_] = match kind {
            Kind::Pipeline(None) => &[V4_2, V4_4],
            // No client can be exact on a broker that takes late batches.
            Kind::Pipeline(_) if rough => &[V3_9, V4_4],
            Kind::Pipeline(_) => &[V2_8, V3_9, V4_4],
            _ => &[V2_1, V2_8, V3_9, V4_2, V4_4, V4_4],
        };
        Self {
            kind,
            rough,
            release: rng.pick(releases),
            brokers: rng.pick(&[1, 2, 2, 3]),
            partitions: rng.i32(1..=3),
            buffer_memory: rng.pick(&[4096, 20_000, 1 << 20]),
            round_trip: ms(rng.pick(&[0, 2, 14, 40])),
        }
    }

    pub(super) fn cluster(&self, rng: &mut Rng) -> Cluster {
        let cluster = Cluster::builder()
            .brokers(self.brokers as usize)
            .release(self.release)
            .request_log_len(0)
            .max_batch_bytes(rng.pick(&[2 * LARGEST_VALUE, 1 << 20, 1 << 20]))
            .transaction_marker_delay(ms(rng.pick(&[0, 3, 60])))
            .consumer_heartbeat_interval(HEARTBEAT)
            .consumer_session_timeout(SESSION)
            .start();
        cluster.all_links().set_round_trip(self.round_trip);
        cluster.create_topic(OUTPUT, self.partitions);
        cluster.create_topic(INPUT, 3);
        cluster
    }

    pub(super) fn config(
        &self,
        cluster: &Cluster,
        producer: Producer,
        rng: &mut Rng,
    ) -> ProducerConfig {
        let patience = ms(if self.rough { 1500 } else { 30_000 });
        let servers = format!("{},{}", cluster.bootstrap_servers(), cluster.load_balancer());
        ProducerConfig::new(servers)
            .connector(cluster.link(producer.to_string()).connector())
            .client_id(producer.to_string())
            .random_seed(rng.u64(..1 << 31))
            .linger(ms(rng.pick(&[0, 5, 60])))
            .batch_size(rng.pick(&[1, 300, 2000]))
            .compression(rng.pick(&[Compression::None, Compression::None, Compression::Lz4]))
            .max_in_flight(rng.pick(&[1, 2, 5, 5]))
            .buffer_memory(self.buffer_memory)
            .max_block(patience)
            .delivery_timeout(patience)
            .api_timeout(patience)
            .close_timeout(patience)
            .request_timeout(ms(700))
            .connection_setup_timeout(ms(600))
            .metadata_max_age(ms(rng.pick(&[900, 8000])))
            .retry_backoff(ms(50))
            .retry_backoff_max(ms(400))
            .reconnect_backoff_max(ms(400))
    }

    /// That of a pipeline's consumer.
    pub(super) fn input_config(
        &self,
        cluster: &Cluster,
        producer: Producer,
        assignor: Option<&str>,
        rng: &mut Rng,
    ) -> ConsumerConfig {
        let patience = ms(if self.rough { 1500 } else { 90_000 });
        let servers = format!("{},{}", cluster.bootstrap_servers(), cluster.load_balancer());
        let mut config = ConsumerConfig::new(servers)
            .connector(cluster.link(producer.to_string()).connector())
            .client_id(producer.to_string())
            .group_id(GROUP)
            .random_seed(rng.u64(..1 << 31))
            .max_poll_records(rng.pick(&[1, 5, 500]))
            .max_poll_interval(patience + SESSION)
            .api_timeout(patience)
            .close_timeout(patience)
            .fetch_max_wait(ms(300))
            .request_timeout(ms(700))
            .connection_setup_timeout(ms(600))
            .retry_backoff(ms(50))
            .retry_backoff_max(ms(400))
            .reconnect_backoff_max(ms(400));
        let Some(assignor) = assignor else {
            return config.group_protocol(GroupProtocol::Consumer);
        };
        config.set("partition.assignment.strategy", assignor).unwrap();
        config.session_timeout(SESSION).heartbeat_interval(HEARTBEAT)
    }

    pub(super) fn transaction_timeout(&self) -> Duration {
        ms(if self.rough { 2500 } else { 60_000 })
    }
}
