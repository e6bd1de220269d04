//! Settings: as the application gives them, and as the producer uses them.

#[cfg(test)]
mod tests;
pub(crate) mod values;

use std::{sync::Arc, time::Duration};

use ottla_client::config::{Given, Guarded, Role, foreign::CONSUMER_KEYS, guard};
use ottla_protocol::records::{BatchEncoder, BatchWriter, Compression};

pub use self::values::Acks;
use self::values::{Bytes, Codec, Level, Linger, Partitioning, Patience};
use crate::{Error, Partitioner};

const MIB: usize = 1 << 20;

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

ottla_client::config! {
    /// The settings of a producer.
    ///
    /// Each has a typed method, and can also be given under its Java or librdkafka name: with
    /// [`set`](Self::set), [from pairs](Self::from_pairs) or [from a file](Self::from_file). A bad
    /// value given to a typed method, and settings that contradict each other, are reported when
    /// the producer connects. `Debug` shows no secret.
    ///
    /// ```
    /// use ottla_producer::{Compression, ProducerConfig};
    ///
    /// let mut config = ProducerConfig::new("kafka-1:9092,kafka-2:9092").compression(Compression::Lz4);
    /// config.set("linger.ms", "20")?;
    /// # Ok::<(), ottla_producer::Error>(())
    /// ```
    pub struct ProducerConfig(Settings), errors Error;

    by_hand {
        "acks" | "request.required.acks" => acks, method acks: Acks;
        "retries" | "message.send.max.retries" => retries, method retries: Option<usize>;
        "partitioner" => partitioning, method partitioner: Partitioning;
    }

    /// whether a retry is kept from writing a record twice. On, unless `acks` is not `all`.
    "enable.idempotence" => enable_idempotence(bool): bool = true;
    /// the name under which a [`TransactionalProducer`](crate::TransactionalProducer) fences its
    /// predecessors.
    "transactional.id" => transactional_id(impl Into<String>): Option<String> = None;
    /// how long a transaction may stay open before the coordinator aborts it. Default 60 s.
    "transaction.timeout.ms" => transaction_timeout(Duration): Duration = ms(60_000), at_least 1;

    /// how long a batch waits for more records. Default 5 ms.
    "linger.ms" | "queue.buffering.max.ms" => linger(Duration): Linger = Linger(ms(5));
    /// the largest batch, before compression. It is a ceiling, and is not allocated ahead.
    /// Default 1,000,000.
    "batch.size" => batch_size(usize): usize = 1_000_000;
    /// the codec. Default none.
    "compression.type" | "compression.codec" =>
        compression(Compression): Codec = Codec(Compression::None);
    /// the level of gzip or zstd. Default -1, which is the codec's own default.
    "compression.level" => compression_level(i32): Level = Level(None);
    /// the level of gzip, in place of `compression.level`.
    "compression.gzip.level" => compression_gzip_level(i32): Level = Level(None);
    /// the level of zstd, in place of `compression.level`.
    "compression.zstd.level" => compression_zstd_level(i32): Level = Level(None);
    /// the largest record and the largest request, before compression. If never set, a record may
    /// have 1 MiB and a request 4 MiB.
    "max.request.size" | "message.max.bytes" => max_request_size(usize): usize = MIB, at_least 1;
    /// how many requests a broker may have unanswered. Order holds with any number. Default 5.
    "max.in.flight.requests.per.connection" | "max.in.flight" =>
        max_in_flight(usize): usize = 5, at_least 1;

    /// the memory for records that are not yet written. Default 32 MiB.
    "buffer.memory" => buffer_memory(usize): Bytes<1> = Bytes(32 * MIB), at_least 1024;
    /// librdkafka's name for `buffer.memory`, in KiB.
    "queue.buffering.max.kbytes" =>
        buffer_memory_kbytes(usize): Option<Bytes<1024>> = None, at_least 1;
    /// how long `send` waits for room, and `begin` for the last transaction to end. Default 60 s.
    "max.block.ms" => max_block(Duration): Patience<false> = Patience(ms(60_000));
    /// how long a record is tried for, or zero for as long as possible. Default 2 min, or
    /// two thirds of `transaction.timeout.ms` if that is shorter.
    "delivery.timeout.ms" | "message.timeout.ms" =>
        delivery_timeout(Duration): Patience<true> = Patience(ms(120_000));
    /// how long a record waits for a topic or partition that does not exist. Default 5 s.
    "topic.metadata.propagation.max.ms" => missing_topic_timeout(Duration): Duration = ms(5_000);
    /// how long an unused topic is kept in the metadata. Default 5 min.
    "metadata.max.idle.ms" => metadata_max_idle(Duration): Duration = ms(300_000), at_least 5_000;
    /// the deadline of `close`. Default 45 s.
    "close.timeout.ms" => close_timeout(Duration): Duration = ms(45_000);
}

impl ProducerConfig {
    /// `acks`: who must have a record before it counts as written. Default: all in-sync replicas.
    #[doc(alias = "request.required.acks")]
    pub fn acks(self, acks: Acks) -> Self {
        self.give("acks", |settings| settings.acks = acks)
    }

    /// `retries`: how often a batch is sent again. By default only `delivery.timeout.ms` limits that.
    #[doc(alias = "message.send.max.retries")]
    pub fn retries(self, retries: usize) -> Self {
        self.give("retries", |settings| settings.retries = Some(retries))
    }

    /// `partitioner`: how keys are spread over partitions. The default is Java's way.
    #[doc(alias = "partitioner.ignore.keys")]
    pub fn partitioner(self, partitioner: Partitioner) -> Self {
        self.give("partitioner", |it| it.partitioning = Partitioning::BuiltIn(partitioner))
    }

    /// Chooses partitions with a function of the topic, the key and the number of partitions.
    /// `None` leaves the choice to the producer. It may be called more than once for a record.
    ///
    /// ```
    /// use ottla_producer::{Partitioner, ProducerConfig};
    ///
    /// // Keys are `tenant/order`, and a tenant's orders stay together.
    /// let config = ProducerConfig::new("localhost:9092").partition_with(|_topic, key, count| {
    ///     Partitioner::default().partition(key?.split(|byte| *byte == b'/').next(), count)
    /// });
    /// ```
    #[doc(alias = "partitioner.class")]
    pub fn partition_with(
        self,
        choose: impl Fn(&str, Option<&[u8]>, i32) -> Option<i32> + Send + Sync + 'static,
    ) -> Self {
        self.give("partitioner", |it| it.partitioning = Partitioning::Custom(Arc::new(choose)))
    }

    fn give(mut self, key: &'static str, change: impl FnOnce(&mut Settings)) -> Self {
        self.0.give(key, |settings| {
            change(settings);
            Ok(())
        });
        self
    }
}

impl Role for Settings {
    #[rustfmt::skip]
    const IGNORED: &[&[&str]] = &[CONSUMER_KEYS, &[
        "producer.*", "batch.num.messages", "compression.lz4.level", "delivery.report.only.error",
        "enable.gapless.guarantee", "message.copy.max.bytes", "partitioner.adaptive.partitioning.enable",
        "partitioner.availability.timeout.ms", "queue.buffering.max.messages",
        "queue.buffering.backpressure.threshold", "queuing.strategy", "sticky.partitioning.linger.ms",
    ]];

    const GUARDED: &[Guarded] = &[
        guard(
            "partitioner.class",
            &["org.apache.kafka.clients.producer.internals.DefaultPartitioner"],
            "a Java class cannot run here; set `partitioner`, or call `partition_with`",
        ),
        guard("partitioner.ignore.keys", &["false"], "set `partitioner` to `random`"),
        guard(
            "transaction.two.phase.commit.enable",
            &["false"],
            "two-phase commit is not supported",
        ),
    ];

    fn settle(&mut self, given: &Given) -> Result<(), ottla_client::Error> {
        if !given.has("allow.auto.create.topics") {
            self.allow_auto_create_topics = true;
        }
        given.at_most_one(&["buffer.memory", "queue.buffering.max.kbytes"])?;
        if let Some(Bytes(bytes)) = self.buffer_memory_kbytes {
            self.buffer_memory = Bytes(bytes);
        }
        self.settle_guarantees(given)?;
        self.settle_compression()?;
        if self.linger.0 >= self.delivery_timeout.0 {
            let problem =
                "must be below `delivery.timeout.ms`, and two thirds of `transaction.timeout.ms`";
            given.refuse(&["linger.ms"], problem)?;
            self.linger.0 = Duration::ZERO;
        }
        Ok(())
    }
}

impl Settings {
    fn settle_guarantees(&mut self, given: &Given) -> Result<(), ottla_client::Error> {
        if self.transactional_id.is_some() {
            if !self.enable_idempotence {
                given.refuse(&["enable.idempotence"], "must be on with a `transactional.id`")?;
            }
            if self.acks != Acks::All {
                given.refuse(&["acks"], "must be `all` with a `transactional.id`")?;
            }
            // A record must fail, and its last request end, in time for the producer's own abort.
            // Under version 1, the coordinator's abort would fence it.
            let limit = self.transaction_timeout;
            self.delivery_timeout.0 = self.delivery_timeout.0.min(limit * 2 / 3);
            if !given.has("request.timeout.ms") {
                self.request_timeout = self.request_timeout.min((limit / 4).max(ms(2500)));
            }
        }
        if self.acks != Acks::All && std::mem::take(&mut self.enable_idempotence) {
            given.refuse(&["enable.idempotence"], "needs `acks` to be `all`")?;
        }
        Ok(())
    }

    fn settle_compression(&self) -> Result<(), ottla_client::Error> {
        let codec = self.compression.0;
        let allowed = if codec == Compression::Gzip { 0..=9 } else { -131_072..=22 };
        if let Some((key, level)) = self.level().filter(|(_, level)| !allowed.contains(level)) {
            let problem = format!("{codec} has the levels {allowed:?}, and not {level}");
            return Err(ottla_client::Error::config(key, problem));
        }
        let trial = self.encoder().encode(&mut BatchWriter::default().finish(), None);
        trial
            .map(drop)
            .map_err(|it| ottla_client::Error::config("compression.type", it.to_string()))
    }

    /// The level that applies, and the setting that gives it.
    fn level(&self) -> Option<(&'static str, i32)> {
        let (key, own) = match self.compression.0 {
            Compression::Gzip => ("compression.gzip.level", self.compression_gzip_level),
            Compression::Zstd => ("compression.zstd.level", self.compression_zstd_level),
            _ => return None,
        };
        let general = self.compression_level.0.map(|level| ("compression.level", level));
        own.0.map(|level| (key, level)).or(general)
    }

    pub(crate) fn encoder(&self) -> BatchEncoder {
        let encoder = BatchEncoder::new(self.compression.0);
        self.level().into_iter().fold(encoder, |encoder, (_, level)| encoder.level(level))
    }

    /// The most bytes of batches in a request. Larger requests keep a long link full.
    pub(crate) fn request_limit(&self) -> usize {
        if self.was_given("max.request.size") { self.max_request_size } else { 4 * MIB }
    }

    /// The largest batch of one record, and the setting that says so.
    #[inline]
    pub(crate) fn record_limit(&self) -> (usize, &'static str) {
        match self.max_request_size <= self.buffer_memory.0 {
            true => (self.max_request_size, "max.request.size"),
            false => (self.buffer_memory.0, "buffer.memory"),
        }
    }

    pub(crate) fn batch_limit(&self) -> usize {
        self.batch_size.min(self.request_limit())
    }
}
