//! The experiments on loopback, with a reader that keeps up.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Result, ensure};
use ottla_interop::{eventually, within};
use tokio::time::{Instant, sleep};

use crate::Options;
use crate::client::{Client, Running, Setup};
use crate::cluster::Cluster;
use crate::processor::CONCURRENCY;
use crate::results::{Entry, Metric, Results, figure, quantile};
use crate::shape::{DECODERS, HANDLERS, REPLAYED, Shape};

pub(crate) const LIVE: &str = "live";
pub(crate) const IDLE: &str = "idle";
pub(crate) const REPLAY: &str = "replay";
const PER_SECOND: u32 = 1000;
const PARTITIONS: i32 = 16;

pub(crate) struct Bench<'a> {
    pub(crate) options: &'a Options,
    pub(crate) cluster: &'a Cluster,
    pub(crate) results: Results,
}

impl Bench<'_> {
    pub(crate) fn setup(&self, client: Client, reset: &str) -> Setup {
        Setup::tuned(client, &self.options.overrides).connect(&self.cluster.access, reset)
    }

    pub(crate) fn consumers(&self) -> Vec<Client> {
        self.options.clients.iter().copied().filter(|&client| client != Client::Floor).collect()
    }

    /// Shows and keeps figures. A peer's failure goes into the report; one of our own ends the run.
    pub(crate) fn record(
        &mut self,
        entry: Entry,
        outcome: Result<Vec<(Metric, f64)>>,
    ) -> Result<()> {
        let (name, client, variant) = entry;
        eprint!("  {client:9}{variant:13}");
        match outcome {
            Ok(figures) => {
                for (metric, value) in figures {
                    eprint!("  {metric:?} {}", figure(value));
                    self.results.add(entry, metric, value);
                }
                eprintln!();
            }
            Err(error) if client.is_peer() => {
                eprintln!("  {error:#}");
                self.results.failures.insert(entry, format!("{error:#}").replace('\n', " "));
            }
            Err(error) => {
                return Err(error.context(format!("{client} ({variant}) failed on {name}")));
            }
        }
        Ok(())
    }

    /// Every client reads the whole topic, once a round.
    pub(crate) async fn drain(&mut self, shape: &Shape) -> Result<()> {
        let records = self.options.scaled(shape.records);
        let topic = self.cluster.fill(shape, records).await?;
        let variants = |&client| {
            shape.variants(client).into_iter().map(move |variant| (shape.name, client, variant))
        };
        let mut entries: Vec<Entry> = self.options.clients.iter().flat_map(variants).collect();
        let mut checksums = BTreeMap::new();

        // One unmeasured read warms the broker's code and the page cache.
        self.read(shape, (shape.name, Client::Ottla, "plain"), "drain", &topic).await?;
        for round in 1..=self.options.rounds {
            eprintln!(" round {round} of {}", self.options.rounds);
            for &entry in &entries {
                let outcome = self.read(shape, entry, "drain", &topic).await;
                if let Ok(([count, checksum, ..], _)) = outcome {
                    checksums.insert((count, checksum), entry);
                    ensure!(
                        checksums.len() == 1 && count == records,
                        "clients disagree on the count and checksum of {records} records: {checksums:?}"
                    );
                }
                let figures = |([_, _, cpu, wall, first], memory): ([u64; 5], f64)| {
                    let others =
                        [(Metric::Memory, memory), (Metric::FirstRecord, first as f64 / 1e6)];
                    [cost(records, cpu, wall), others].concat()
                };
                self.record(entry, outcome.map(figures))?;
            }
            entries.retain(|entry| !self.results.failures.contains_key(entry));
            // Nobody always follows the same client.
            entries.reverse();
        }
        Ok(())
    }

    /// Every client polls once and then stops reading.
    pub(crate) async fn stall(&mut self, shape: &Shape) -> Result<()> {
        let topic = self.cluster.fill(shape, self.options.scaled(shape.records)).await?;
        for client in self.consumers() {
            let entry = (shape.name, client, "plain");
            let outcome = self.read(shape, entry, "stall", &topic).await;
            self.record(entry, outcome.map(|(_, memory)| vec![(Metric::StalledMemory, memory)]))?;
        }
        Ok(())
    }

    async fn read(
        &self,
        shape: &Shape,
        entry: Entry,
        mode: &str,
        topic: &str,
    ) -> Result<([u64; 5], f64)> {
        let (_, client, variant) = entry;
        let mut setup = self.setup(client, "earliest");
        if shape.tls {
            setup = setup.over_tls(&self.cluster.access);
        }
        if client == Client::Floor {
            setup = setup.set("partitions", shape.partitions);
        }
        self.run(&setup, [mode, variant, topic], self.options.scaled(shape.records)).await
    }

    /// Runs one job to its end. Returns what the client printed, and its peak memory.
    pub(crate) async fn run(
        &self,
        setup: &Setup,
        [mode, variant, topic]: [&str; 3],
        records: u64,
    ) -> Result<([u64; 5], f64)> {
        let mut running = setup.start(mode, variant, topic, records).await?;
        Ok((running.cost(self.limit()).await?, running.peak_mib()?))
    }

    pub(crate) fn limit(&self) -> Duration {
        Duration::from_secs(self.options.limit)
    }

    /// ottla's processor runs handlers that take time.
    pub(crate) async fn handlers(&mut self) -> Result<()> {
        let records = self.options.scaled(HANDLERS.records);
        let topic = self.cluster.fill(&HANDLERS, records).await?;
        for _ in 0..self.options.rounds {
            let setup = self.setup(Client::Ottla, "earliest");
            let mut running = setup.start("drain", "handlers", &topic, records).await?;
            let figures = within("the handlers", running.numbers()).await?.map(|[busy, span]| {
                vec![(Metric::Efficiency, 100.0 * busy as f64 / CONCURRENCY as f64 / span as f64)]
            });
            self.record((HANDLERS.name, Client::Ottla, "handlers"), figures)?;
        }
        Ok(())
    }

    /// ottla reads recorded responses, with and without tasks that decode ahead.
    pub(crate) async fn replay(&mut self) -> Result<()> {
        for shape in REPLAYED {
            let records = self.options.scaled(shape.records);
            let topic = self.cluster.fill(&shape, records).await?;
            let mut checksums = BTreeSet::new();
            for (variant, tasks) in (0..self.options.rounds).flat_map(|_| DECODERS) {
                let setup = self.setup(Client::Ottla, "earliest").set("decode.tasks", tasks);
                let setup = setup.set("enable.auto.commit", false);
                let mut running = setup.start("drain", "replay", &topic, records).await?;
                let [count, checksum, cpu, wall, _] =
                    within("the replay", running.numbers()).await??;
                checksums.insert(checksum);
                ensure!(count == records && checksums.len() == 1, "replays of {topic} disagree");
                let figures = cost(records, cpu, wall).to_vec();
                self.record((shape.name, Client::Ottla, variant), Ok(figures))?;
            }
        }
        Ok(())
    }

    /// Each client in turn follows steady traffic, and then shares it with a second member.
    pub(crate) async fn live(&mut self) -> Result<()> {
        let topic = self.cluster.kafka.topic(LIVE, PARTITIONS).await?;
        // Otherwise the first client would meet a producer and a broker whose code is not yet compiled.
        let traffic = self.cluster.kafka.traffic(&topic, 5 * PER_SECOND).await?;
        let mut reader =
            self.setup(Client::Ottla, "earliest").start("tail", "plain", &topic, 0).await?;
        for _ in 0..self.options.scaled(100_000) {
            within("the warm-up", reader.numbers::<3>()).await??;
        }
        drop(reader);
        traffic.stop().await?;

        let traffic = self.cluster.kafka.traffic(&topic, PER_SECOND).await?;
        let mut clients = self.consumers();
        for round in 1..=self.options.rounds {
            eprintln!(" round {round} of {}", self.options.rounds);
            for &client in &clients {
                let outcome = within("the handover", self.follow(client, &topic)).await.flatten();
                self.record((LIVE, client, "plain"), outcome)?;
            }
            clients.reverse();
        }
        traffic.stop().await?;
        self.cluster.kafka.admin().delete_topic(&topic).await
    }

    async fn follow(&self, client: Client, topic: &str) -> Result<Vec<(Metric, f64)>> {
        let setup = self.setup(client, "latest").cooperative();
        let mut first = setup.start("tail", "plain", topic, 0).await?;
        let (warm_up, measured) = (2000, self.options.scaled(5000));
        let mut ages = Vec::new();
        for _ in 0..warm_up + measured {
            let [_, _, age] = first.numbers().await?;
            ages.push(age as f64 / 1e3);
        }
        let ages = &ages[warm_up as usize..];

        let second = setup.start("tail", "plain", topic, 0).await?;
        let (moved, staying) = handover(first, second).await?;
        Ok(vec![
            (Metric::LatencyP50, quantile(ages, 0.5)),
            (Metric::LatencyP99, quantile(ages, 0.99)),
            (Metric::MovedPause, moved),
            (Metric::StayingPause, staying),
        ])
    }

    /// All clients wait on an empty topic at once.
    pub(crate) async fn idle(&mut self) -> Result<()> {
        let admin = self.cluster.kafka.admin();
        let topic = self.cluster.kafka.topic(IDLE, PARTITIONS).await?;
        let mut waiting = Vec::new();
        for client in self.consumers() {
            let setup = self.setup(client, "latest");
            waiting.push((client, setup.start("tail", "plain", &topic, 0).await?));
            let joined =
                || async { Ok(admin.describe_group(setup.group()).await?.state == "Stable") };
            eventually(&format!("{client} to join"), joined).await?;
        }
        let span = Duration::from_millis(self.options.scaled(10_000).max(1000));
        sleep(span / 4).await;
        for _ in 0..self.options.rounds {
            let before: Vec<_> = waiting.iter().map(|(_, running)| running.cpu()).collect();
            sleep(span).await;
            for ((client, running), before) in waiting.iter().zip(before) {
                let used = before.and_then(|before| Ok(running.cpu()?.saturating_sub(before)));
                let per_second = |used| used as f64 / 1e6 / span.as_secs_f64();
                let figures = used.map(|used| vec![(Metric::IdleCpu, per_second(used))]);
                self.record((IDLE, *client, "plain"), figures)?;
            }
        }
        admin.delete_topic(&topic).await
    }
}

/// From the nanoseconds that `records` took, of CPU and on the clock.
fn cost(records: u64, cpu: u64, wall: u64) -> [(Metric, f64); 2] {
    [(Metric::Cpu, cpu as f64 / records as f64), (Metric::Rate, records as f64 * 1e3 / wall as f64)]
}

/// The longest that a record waited, in milliseconds, on the partitions that moved and on those that stayed.
async fn handover(mut first: Running, mut second: Running) -> Result<(f64, f64)> {
    let (mut ages, mut moved) = (BTreeMap::new(), BTreeSet::new());
    let mut end = None;
    while end.is_none_or(|end| Instant::now() < end) {
        let ([partition, offset, age], did_move) = tokio::select! {
            record = first.numbers() => (record?, false),
            record = second.numbers() => (record?, true),
        };
        moved.extend(did_move.then_some(partition));
        // A record that is replayed was not waited for twice.
        ages.entry((partition, offset)).or_insert(age);
        if moved.len() * 2 >= PARTITIONS as usize {
            end.get_or_insert(Instant::now() + Duration::from_millis(500));
        }
    }
    // Skipping the records that waited would hide the pause.
    let gap = ages.keys().zip(ages.keys().skip(1)).find(|(a, b)| a.0 == b.0 && a.1 + 1 != b.1);
    ensure!(gap.is_none(), "it skipped records in the handover");
    let longest = |did_move| {
        let ages = ages.iter().filter(|((partition, _), _)| moved.contains(partition) == did_move);
        ages.map(|(_, &age)| age as f64 / 1e3).fold(0.0, f64::max)
    };
    Ok((longest(true), longest(false)))
}
