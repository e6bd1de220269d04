//! The measurements of a run.

use std::collections::BTreeMap;

use crate::client::Client;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Metric {
    /// Nanoseconds a record.
    Cpu,
    /// Million records a second.
    Rate,
    /// MiB.
    Memory,
    /// MiB.
    StalledMemory,
    /// Milliseconds, as are the four below.
    FirstRecord,
    LatencyP50,
    LatencyP99,
    MovedPause,
    StayingPause,
    /// Milliseconds a second.
    IdleCpu,
    /// Percent of the speed at which no handler's slot is ever empty.
    Efficiency,
    /// Megabytes a second of keys and values, from the first record on.
    Throughput,
    /// Megabytes.
    Downloaded,
    /// Percent of a link's bandwidth.
    LinkShare,
    /// MiB, as is the one below.
    MemoryBefore,
    MemoryAfter,
}

/// Who did what: the name of a shape or an experiment, the client and its variant.
pub(crate) type Entry = (&'static str, Client, &'static str);

#[derive(Default)]
pub(crate) struct Results {
    samples: BTreeMap<(Entry, Metric), Vec<f64>>,
    /// Peers that gave no figure, and why.
    pub(crate) failures: BTreeMap<Entry, String>,
}

impl Results {
    pub(crate) fn add(&mut self, entry: Entry, metric: Metric, value: f64) {
        self.samples.entry((entry, metric)).or_default().push(value);
    }

    pub(crate) fn median(&self, entry: Entry, metric: Metric) -> Option<f64> {
        let samples = self.samples.get(&(entry, metric))?;
        Some(quantile(samples, 0.5))
    }

    /// The lowest and the highest of the rounds.
    pub(crate) fn spread(&self, entry: Entry, metric: Metric) -> Option<String> {
        let samples = self.samples.get(&(entry, metric))?;
        Some(format!("{} to {}", figure(quantile(samples, 0.0)), figure(quantile(samples, 1.0))))
    }

    /// The best figure of any peer in any variant.
    pub(crate) fn best_peer(&self, name: &str, metric: Metric) -> Option<f64> {
        let entries = self
            .samples
            .keys()
            .filter(|&&((n, client, _), m)| n == name && m == metric && client.is_peer());
        let figures = entries.filter_map(|&(entry, _)| self.median(entry, metric));
        figures.reduce(if metric == Metric::Rate { f64::max } else { f64::min })
    }
}

/// Interpolates between the two nearest samples, of which there must be at least one.
pub(crate) fn quantile(samples: &[f64], fraction: f64) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    let rank = fraction * (sorted.len() - 1) as f64;
    sorted[rank.floor() as usize] * (1.0 - rank.fract())
        + sorted[rank.ceil() as usize] * rank.fract()
}

/// Three digits, or all those before the point.
pub(crate) fn figure(value: f64) -> String {
    let decimals = [100.0, 10.0].iter().filter(|&&limit| value < limit).count();
    format!("{value:.decimals$}")
}
