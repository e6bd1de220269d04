//! The experiments on flow control: a network in front of the client, or slow work behind it.

use std::collections::BTreeSet;
use std::num::NonZeroU64;
use std::time::Duration;

use anyhow::{Result, ensure};
use ottla_interop::{Proxy, ProxyMode};
use tokio::time::sleep;

use crate::client::{Client, Setup};
use crate::job::SLOW_RATE;
use crate::measure::Bench;
use crate::results::Metric;
use crate::shape::{BACKLOG, DISTANT, HUGE, NARROW, PAUSED};

pub(crate) const FAR: &str = "far";
/// A name and milliseconds. With no delay, the rates show what the proxy itself can carry.
pub(crate) const ROUND_TRIPS: [(&str, u64); 4] =
    [("No delay", 0), ("2 ms", 2), ("20 ms", 20), ("50 ms", 50)];
/// That of the narrow link, in bytes a second.
pub(crate) const BANDWIDTH: NonZeroU64 = NonZeroU64::new(450_000).unwrap();
/// How much of the backlog a slow reader handles.
pub(crate) const SLOW_RECORDS: u64 = 14_000;
/// How long a consumer gets to give memory back.
pub(crate) const LINGER: Duration = Duration::from_secs(60);

impl Bench<'_> {
    /// With the client's defaults, in a new group.
    fn through(&self, proxy: &Proxy, client: Client) -> Setup {
        let setup = Setup::untuned(client, &self.options.overrides);
        setup.connect(&self.cluster.access, "earliest").set("bootstrap.servers", proxy.address())
    }

    /// Every client reads whole topics across each round trip, once a round.
    pub(crate) async fn far(&mut self) -> Result<()> {
        let (proxy, mut clients) = (self.cluster.proxy().await?, self.consumers());
        for shape in DISTANT {
            let records = self.options.scaled(shape.records);
            let topic = self.cluster.fill(&shape, records).await?;
            let mut checksums = BTreeSet::new();
            for (delay, milliseconds) in (0..self.options.rounds).flat_map(|_| ROUND_TRIPS) {
                eprintln!(" {delay}, {}", shape.title);
                proxy.set(ProxyMode::Delay(Duration::from_millis(milliseconds) / 2));
                for &client in &clients {
                    let setup = self.through(&proxy, client);
                    let outcome = self.run(&setup, ["drain", "plain", &topic], records).await;
                    if let Ok(([count, checksum, ..], _)) = outcome {
                        checksums.insert(checksum);
                        ensure!(count == records && checksums.len() == 1, "{client} read others");
                    }
                    let figures = outcome.map(|([_, _, _, wall, first], memory)| {
                        let rate = shape.megabytes(records) * 1e9 / (wall - first) as f64;
                        vec![(Metric::Throughput, rate), (Metric::Memory, memory)]
                    });
                    self.record((shape.name, client, delay), figures)?;
                }
                clients.reverse();
            }
        }
        Ok(())
    }

    /// Every client reads the start of a backlog slowly, and the proxy counts what it downloads.
    pub(crate) async fn backlog(&mut self) -> Result<()> {
        let topic = self.cluster.fill(&BACKLOG, self.options.scaled(BACKLOG.records)).await?;
        let (proxy, records) = (self.cluster.proxy().await?, self.options.scaled(SLOW_RECORDS));
        let limit = self.limit() + Duration::from_secs(records) / SLOW_RATE;
        let readers = self.consumers().into_iter().map(|client| (client, "plain"));
        for (client, variant) in readers.chain([(Client::Ottla, "processor")]) {
            let before = proxy.downloaded();
            let setup = self.through(&proxy, client);
            let mut running = setup.start("slow", variant, &topic, records).await?;
            let figures = running.cost(limit).await.and_then(|_| {
                let downloaded = (proxy.downloaded() - before) as f64 / 1e6;
                Ok(vec![(Metric::Downloaded, downloaded), (Metric::Memory, running.peak_mib()?)])
            });
            self.record((BACKLOG.name, client, variant), figures)?;
        }
        Ok(())
    }

    /// ottla reads a whole topic over a narrow link.
    pub(crate) async fn narrow(&mut self) -> Result<()> {
        let records = self.options.scaled(NARROW.records);
        let topic = self.cluster.fill(&NARROW, records).await?;
        let proxy = self.cluster.proxy().await?;
        proxy.set(ProxyMode::Limit(BANDWIDTH));
        let ideal = NARROW.megabytes(records) * 1e6 / BANDWIDTH.get() as f64;
        let setup = self.through(&proxy, Client::Ottla);
        let mut running = setup.start("drain", "plain", &topic, records).await?;
        let cost = running.cost(self.limit() + Duration::from_secs_f64(2.0 * ideal)).await;
        let share = |[_, _, _, wall, _]: [u64; 5]| 100.0 * ideal * 1e9 / wall as f64;
        let figures = cost.map(|cost| vec![(Metric::LinkShare, share(cost))]);
        self.record((NARROW.name, Client::Ottla, "plain"), figures)
    }

    /// ottla has each partition paused in the middle of a large compressed batch.
    pub(crate) async fn paused(&mut self) -> Result<()> {
        let topic = self.cluster.fill(&PAUSED, PAUSED.records).await?;
        let setup = self.setup(Client::Ottla, "earliest");
        let outcome = self.run(&setup, ["drain", "pause", &topic], PAUSED.partitions as u64).await;
        let figures = outcome.map(|(_, memory)| vec![(Metric::Memory, memory)]);
        self.record((PAUSED.name, Client::Ottla, "plain"), figures)
    }

    /// ottla reads one huge batch, and then finds nothing more.
    pub(crate) async fn huge(&mut self) -> Result<()> {
        let topic = self.cluster.fill(&HUGE, HUGE.records).await?;
        let setup = self.setup(Client::Ottla, "earliest");
        let mut running = setup.start("drain", "linger", &topic, HUGE.records).await?;
        running.cost(self.limit()).await?;
        let before = running.resident_mib()?;
        running.cost(self.limit()).await?;
        sleep(LINGER).await;
        let figures = vec![
            (Metric::MemoryBefore, before),
            (Metric::Memory, running.peak_mib()?),
            (Metric::MemoryAfter, running.resident_mib()?),
        ];
        self.record((HUGE.name, Client::Ottla, "plain"), Ok(figures))
    }
}
