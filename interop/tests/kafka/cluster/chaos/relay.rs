//! A producer, and behind it two `relay` services, all across a delayed link. One of them is hurt.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use ottla_interop::{
    process::{Process, Signal},
    *,
};
use ottla_producer::{Delivery, Message, Producer, ProducerConfig};
use tokio::time::sleep;

use super::{Fault, SESSION, evidence::Evidence, faults};
use crate::{cluster::PROXIED, producing::read, team::PARTITIONS};

/// In each direction.
const DELAY: Duration = Duration::from_millis(10);
const BETWEEN_RECORDS: Duration = Duration::from_millis(25);
const KEYS: usize = 500;

/// One running `relay`.
pub(super) struct Service {
    pub(super) process: Process,
    pub(super) tasks: Arc<AtomicUsize>,
}

impl Service {
    async fn start(kafka: &Kafka, name: &str, topics: &[String; 4]) -> Result<Self> {
        let mut command = Command::new(env!("CARGO_BIN_EXE_relay"));
        command.arg(kafka.address_of(PROXIED)).arg(format!("{}-{name}", topics[0])).args(topics);
        // As for the members: what threads cache would look like a leak.
        command.env("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0");
        let tasks = Arc::new(AtomicUsize::new(0));
        let told = Arc::clone(&tasks);
        let on_line = move |line: String| told.store(line.parse().expect("a count"), Relaxed);
        let process = Process::spawn(name, &mut command, on_line)?;
        eventually("a relay to connect", || async {
            Ok(process.status()?.is_some() || tasks.load(Relaxed) > 0)
        })
        .await?;
        process.ensure_alive()?;
        Ok(Self { process, tasks })
    }

    async fn stop(&self) -> Result<()> {
        self.process.signal(Signal::TERM)?;
        ensure!(self.process.wait().await?.success(), "{}", self.process.last_words());
        Ok(())
    }
}

pub(super) struct Relay<'a> {
    kafka: &'a Kafka,
    /// In the order of the program's arguments.
    pub(super) topics: [String; 4],
    pub(super) resident: Arc<Service>,
    victim: RefCell<Option<Service>>,
    producer: Producer,
    deliveries: RefCell<Vec<Delivery>>,
    evidence: &'a Evidence,
}

impl<'a> Relay<'a> {
    pub(super) async fn start(kafka: &'a Kafka, evidence: &'a Evidence) -> Result<Self> {
        let (admin, topics) = (kafka.admin(), ["input", "output", "ordered", "shared"].map(unique));
        for topic in &topics {
            admin.create_topic(topic, PARTITIONS as i32, &[("min.insync.replicas", "2")]).await?;
        }
        let settings = [
            ("share.auto.offset.reset", "earliest"),
            ("share.isolation.level", "read_committed"),
            ("share.delivery.count.limit", "10"),
        ];
        admin.alter_configs(Resource::Group(&topics[3]), &settings).await?;
        kafka.brokers().iter().for_each(|it| it.proxy(PROXIED).set(ProxyMode::Delay(DELAY)));
        let resident = Arc::new(Service::start(kafka, "resident", &topics).await?);
        let victim = Some(Service::start(kafka, "victim", &topics).await?).into();
        let producer = Producer::connect(ProducerConfig::new(kafka.address_of(PROXIED))).await?;
        let deliveries = RefCell::default();
        let relay = Self { kafka, topics, resident, victim, producer, deliveries, evidence };
        // What the resident holds is watched from the time that every stage is at work.
        let flows = eventually("the relay to flow", || async {
            let (ordered, shared) = (&relay.topics[2], &relay.topics[3]);
            let ends = [admin.end_offsets(ordered).await?, admin.end_offsets(shared).await?];
            Ok(ends.iter().flat_map(BTreeMap::values).all(|end| *end > 2))
        });
        tokio::select! {
            outcome = relay.produce() => outcome?,
            outcome = flows => outcome?,
        }
        Ok(relay)
    }

    /// Produces rising numbers, and hurts the victim, until the brokers' faults are `over`.
    pub(super) async fn run(&self, rng: Rng, over: &Cell<bool>) -> Result<()> {
        tokio::select! {
            outcome = self.produce() => outcome,
            outcome = self.hurt(rng, over) => outcome,
        }
    }

    async fn produce(&self) -> Result<()> {
        loop {
            let number = self.deliveries.borrow().len();
            let (key, value) = ((number % KEYS).to_string(), number.to_string());
            let message = Message::to(&self.topics[0]).key(key).value(value);
            let delivery = self.producer.send(message).await?;
            self.deliveries.borrow_mut().push(delivery);
            sleep(BETWEEN_RECORDS).await;
        }
    }

    async fn hurt(&self, mut rng: Rng, over: &Cell<bool>) -> Result<()> {
        for fault in faults(rng.fork(), || !over.get()) {
            sleep(Duration::from_millis(rng.u64(3_000..12_000))).await;
            self.evidence.note(format_args!("{fault:?} a relay"));
            let mut victim = self.victim.take().context("no victim")?;
            match fault {
                Fault::Restart => victim.stop().await?,
                Fault::Kill => victim.process.signal(Signal::KILL)?,
                Fault::Freeze => {
                    victim.process.signal(Signal::STOP)?;
                    sleep(SESSION * 3 / 2).await;
                    victim.process.signal(Signal::CONT)?;
                }
            }
            if !matches!(fault, Fault::Freeze) {
                victim = Service::start(self.kafka, "victim", &self.topics).await?;
            }
            self.victim.replace(Some(victim));
        }
        Ok(())
    }

    /// Waits for every record to come through, and checks each topic against the one before it.
    pub(super) async fn judge(self) -> Result<()> {
        let (kafka, [input, output, ordered, shared]) = (self.kafka, &self.topics);
        let victim = self.victim.take().context("no victim")?;
        self.producer.close().await?;
        let mut promised = Numbers::new();
        for (number, delivery) in self.deliveries.take().into_iter().enumerate() {
            promised.entry(delivery.await?.partition()).or_default().push(number);
        }
        let sent: usize = promised.values().map(Vec::len).sum();
        ensure!(numbers(kafka, input).await? == promised, "the log is not what was promised");

        for topic in [ordered, shared] {
            eventually(&format!("every record in {topic}"), || async {
                self.resident.process.ensure_alive()?;
                victim.process.ensure_alive()?;
                let ends = kafka.admin().end_offsets(topic).await?;
                if ends.values().sum::<i64>() < sent as i64 {
                    return Ok(false);
                }
                let found = numbers(kafka, topic).await?.into_values().flatten();
                Ok(BTreeSet::from_iter(found).len() == sent)
            })
            .await?;
        }
        tokio::try_join!(self.resident.stop(), victim.stop())?;
        kafka.brokers().iter().for_each(|it| it.proxy(PROXIED).set(ProxyMode::Forward));
        ensure!(numbers(kafka, output).await? == promised, "the pipeline was not exactly once");

        let (ordered, shared) = (numbers(kafka, ordered).await?, numbers(kafka, shared).await?);
        // A record may come again, but its first copy never overtakes an earlier one of its key.
        let mut next_of_key = Vec::from_iter(0..KEYS);
        for &number in ordered.values().flatten() {
            let next = &mut next_of_key[number % KEYS];
            ensure!(number <= *next, "{number} was handled before {next}, which has its key");
            *next = (*next).max(number + KEYS);
        }
        let repeats = |numbers: &Numbers| numbers.values().map(Vec::len).sum::<usize>() - sent;
        let (ordered, shared) = (repeats(&ordered), repeats(&shared));
        println!("Relay: {sent} records; {ordered} repeated by key, {shared} in the share group");
        Ok(())
    }
}

/// By partition, in the order of the log.
type Numbers = BTreeMap<i32, Vec<usize>>;

async fn numbers(kafka: &Kafka, topic: &str) -> Result<Numbers> {
    let mut numbers = Numbers::new();
    for record in read(kafka, topic).await? {
        let number = str::from_utf8(record.value().unwrap_or_default())?.parse()?;
        numbers.entry(record.partition()).or_default().push(number);
    }
    Ok(numbers)
}
