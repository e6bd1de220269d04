//! The memory, descriptors and tasks of the members that stay, sampled throughout a run.

use std::sync::{Arc, atomic::Ordering::Relaxed};
use std::time::Duration;
use std::{fmt, fs};

use anyhow::{Context, Result, ensure};
use ottla_interop::{Member, Protocol};

use super::relay::Service;

const PERIOD: Duration = Duration::from_millis(500);
/// A run is cut into this many parts. The first is the warm-up.
const PARTS: usize = 6;

/// What a buffer pool and an allocator may keep for later.
const KIBIBYTES: usize = 1024;
/// Connections are opened on demand and lost with their broker, so their number wanders.
const CONNECTIONS: usize = 5;
/// Three consumers and two producers.
const RELAY_CLIENTS: usize = 5;

struct Series {
    name: String,
    /// How far it may rise after the warm-up, however long the run is.
    slack: usize,
    samples: Vec<usize>,
}

impl Series {
    fn new(name: String, slack: usize) -> Self {
        Self { name, slack, samples: Vec::new() }
    }

    /// Of each part. A median hides the moments at which a broker is down or a member rejoins.
    fn medians(&self) -> [usize; PARTS] {
        std::array::from_fn(|part| {
            let bound = |part| self.samples.len() * part / PARTS;
            let mut samples = self.samples[bound(part)..bound(part + 1)].to_vec();
            samples.sort_unstable();
            samples.get(samples.len() / 2).copied().unwrap_or_default()
        })
    }

    /// Two parts stand for each end, as a broker can be away for most of one in a short run.
    fn is_flat(&self) -> bool {
        let [_, second, third, _, fifth, sixth] = self.medians();
        fifth.max(sixth) <= second.max(third) + self.slack
    }
}

pub(super) struct Holdings {
    residents: Vec<(Protocol, Arc<Member>)>,
    relay: Arc<Service>,
    /// Memory, sockets and other descriptors of each resident, and tasks. Then those of the relay.
    series: Vec<Series>,
}

impl Holdings {
    /// Tasks can only be counted from inside, so those are of the members on this runtime: one
    /// for each resident.
    pub(super) fn of(residents: Vec<(Protocol, Arc<Member>)>, relay: Arc<Service>) -> Self {
        let mut series = Vec::new();
        for (protocol, _) in &residents {
            let kinds = [("KiB", KIBIBYTES), ("sockets", CONNECTIONS), ("other files", 0)];
            series.extend(
                kinds.map(|(kind, slack)| Series::new(format!("{protocol:?}, {kind}"), slack)),
            );
        }
        series.push(Series::new("One of each, tasks".into(), residents.len() * CONNECTIONS));
        let slacks = [KIBIBYTES, CONNECTIONS, 0, CONNECTIONS].map(|slack| slack * RELAY_CLIENTS);
        for (kind, slack) in ["KiB", "sockets", "other files", "tasks"].into_iter().zip(slacks) {
            series.push(Series::new(format!("Relay, {kind}"), slack));
        }
        Self { residents, relay, series }
    }

    /// Returns only if a resident has ended.
    pub(super) async fn watch(&mut self) -> Result<()> {
        loop {
            let mut sample = Vec::new();
            for (_, member) in &self.residents {
                let held = held_by(member.process().id());
                member.process().ensure_alive()?;
                sample.extend(held?);
            }
            sample.push(tokio::runtime::Handle::current().metrics().num_alive_tasks());
            let held = held_by(self.relay.process.id());
            self.relay.process.ensure_alive()?;
            sample.extend(held?.into_iter().chain([self.relay.tasks.load(Relaxed)]));
            self.series.iter_mut().zip(sample).for_each(|(series, now)| series.samples.push(now));
            tokio::time::sleep(PERIOD).await;
        }
    }

    pub(super) fn ensure_flat(&self) -> Result<()> {
        for series in &self.series {
            ensure!(series.is_flat(), "{} grew: {:?}", series.name, series.medians());
        }
        Ok(())
    }
}

fn held_by(process: u32) -> Result<[usize; 3]> {
    let status = fs::read_to_string(format!("/proc/{process}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:"));
    let kibibytes = line.context("no RssAnon")?.trim_end_matches("kB").trim().parse()?;
    // One that is closed meanwhile has no target.
    let targets = (fs::read_dir(format!("/proc/{process}/fd"))?)
        .filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
    let (sockets, others): (Vec<_>, Vec<_>) =
        targets.partition(|target| target.to_string_lossy().starts_with("socket:"));
    Ok([kibibytes, sockets.len(), others.len()])
}

impl fmt::Display for Holdings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:32}", "Median in each part of the run")?;
        (1..=PARTS).try_for_each(|part| write!(f, "{part:7}"))?;
        writeln!(f, "   peak")?;
        for series in &self.series {
            write!(f, "{:32}", series.name)?;
            series.medians().iter().try_for_each(|median| write!(f, "{median:7}"))?;
            writeln!(f, "{:7}", series.samples.iter().max().unwrap_or(&0))?;
        }
        Ok(())
    }
}

#[test]
fn a_slow_leak_is_not_flat_but_a_warm_up_and_a_spike_are() {
    let is_flat = |sample: fn(usize) -> usize| {
        let samples = (0..3600).map(sample).collect();
        Series { name: String::new(), slack: CONNECTIONS, samples }.is_flat()
    };
    assert!(is_flat(|n| n.min(500)));
    assert!(is_flat(|n| if n > 3500 { 99 } else { 8 + n % 3 }));
    assert!(!is_flat(|n| 8 + n / 300));
}
