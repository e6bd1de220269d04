//! How many partitions each member has in the most even plans.
//!
//! Offer every member the average load. If partitions are left over, the members that could take
//! them are all full: in every even plan they carry at least that load and the others at most, and
//! none of them takes a partition that one of the others could. So the group falls into two
//! independent halves, and each is split again until its average, rounded both ways, fits.

use super::network::{Network, SINK, SOURCE, UNLIMITED};
use crate::index::{Bundle, Cohort, Index};

/// Members that share some topics out among themselves, with loads that differ by at most one.
/// A plan is as even as can be exactly when it does that for every tier.
#[derive(Default)]
pub(super) struct Tier {
    /// Ascending.
    pub(super) cohorts: Vec<usize>,
    /// Each lists only cohorts of this tier.
    pub(super) bundles: Vec<Bundle>,
}

pub(super) fn split(index: &Index<'_>, cohorts: &[Cohort], bundles: Vec<Bundle>) -> Vec<Tier> {
    let mut tiers = Vec::new();
    let mut pending = vec![Tier { cohorts: (0..cohorts.len()).collect(), bundles }];
    while let Some(tier) = pending.pop() {
        if tier.bundles.is_empty() {
            continue;
        }
        let partitions: usize = tier.bundles.iter().map(|bundle| size(index, bundle)).sum();
        let members: usize = tier.cohorts.iter().map(|&at| cohorts[at].members.len()).sum();
        let overloaded = [partitions / members, partitions.div_ceil(members)]
            .into_iter()
            .find_map(|load| tier.offer(index, cohorts, load, partitions.min(load * members)));
        match overloaded {
            Some(overloaded) => pending.extend(tier.halve(&overloaded)),
            None => tiers.push(tier),
        }
    }
    tiers
}

pub(super) fn size(index: &Index<'_>, bundle: &Bundle) -> usize {
    bundle.topics.iter().map(|&topic| index.partitions_of(topic).len()).sum()
}

/// For each cohort and bundle of a tier, whether it is in the half with the higher loads.
struct Overloaded {
    cohorts: Vec<bool>,
    bundles: Vec<bool>,
}

impl Tier {
    /// Lets each member take up to `load` partitions. `None` if they take `expected` in all.
    fn offer(
        &self,
        index: &Index<'_>,
        cohorts: &[Cohort],
        load: usize,
        expected: usize,
    ) -> Option<Overloaded> {
        let mut network = Network::new();
        let takers: Vec<_> = self.cohorts.iter().map(|_| network.node()).collect();
        let givers: Vec<_> = self.bundles.iter().map(|_| network.node()).collect();
        for (&cohort, &taker) in self.cohorts.iter().zip(&takers) {
            network.edge(taker, SINK, load * cohorts[cohort].members.len(), 0);
        }
        for (bundle, &giver) in self.bundles.iter().zip(&givers) {
            network.edge(SOURCE, giver, size(index, bundle), 0);
            for &cohort in &bundle.cohorts {
                network.edge(giver, takers[self.position(cohort)], UNLIMITED, 0);
            }
        }
        (network.saturate() < expected).then(|| {
            let reachable = network.reachable();
            let select =
                |nodes: Vec<usize>| nodes.into_iter().map(|node| reachable[node]).collect();
            Overloaded { cohorts: select(takers), bundles: select(givers) }
        })
    }

    fn halve(mut self, overloaded: &Overloaded) -> [Self; 2] {
        let mut halves = [Self::default(), Self::default()];
        for (&cohort, &high) in self.cohorts.iter().zip(&overloaded.cohorts) {
            halves[usize::from(high)].cohorts.push(cohort);
        }
        let bundles = std::mem::take(&mut self.bundles);
        for (mut bundle, &high) in bundles.into_iter().zip(&overloaded.bundles) {
            bundle.cohorts.retain(|&cohort| overloaded.cohorts[self.position(cohort)] == high);
            halves[usize::from(high)].bundles.push(bundle);
        }
        halves
    }

    pub(super) fn position(&self, cohort: usize) -> usize {
        self.cohorts.partition_point(|&earlier| earlier < cohort)
    }
}
