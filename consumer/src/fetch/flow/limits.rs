//! What the settings say about sizes. A size that was given is obeyed, and only defaults adapt.

use crate::config::Settings;

const RESPONSE: &str = "fetch.max.bytes";
const PARTITION: &str = "max.partition.fetch.bytes";
const MINIMUM: &str = "fetch.min.bytes";
const BOUND: &str = "prefetch.max.bytes";
const BOUND_EACH: &str = "prefetch.partition.bytes";

#[derive(Clone, Copy, Debug)]
pub(super) struct Limits {
    /// The size of a response, and of one partition in it, if they were given.
    pub(super) response: Option<usize>,
    pub(super) partition: Option<usize>,
    /// How much a broker waits for.
    pub(super) minimum: usize,
    /// What a response that adapts stays below.
    pub(super) largest_response: usize,
    bound: usize,
    bound_was_given: bool,
    /// If given: the bound for each assigned partition, and the least that those add up to.
    bound_each: Option<(usize, usize)>,
}

impl Limits {
    pub(super) fn new(settings: &Settings) -> Self {
        let given = |key, value| settings.was_given(key).then_some(value);
        Self {
            response: given(RESPONSE, settings.fetch_max_bytes),
            partition: given(PARTITION, settings.max_partition_fetch_bytes),
            minimum: settings.fetch_min_bytes,
            largest_response: settings.fetch_max_bytes.min(settings.max_response_bytes / 2),
            bound: settings.prefetch_max_bytes,
            bound_was_given: settings.was_given(BOUND),
            bound_each: given(BOUND_EACH, settings.prefetch_partition_bytes)
                .map(|each| (each, settings.prefetch_min_bytes)),
        }
    }

    /// The smallest response that obeys the sizes that were given.
    pub(super) fn smallest_response(&self) -> usize {
        self.response.unwrap_or(self.partition.unwrap_or(0).max(2 * self.minimum))
    }

    /// The bound on prefetched memory. The default one makes room for the sizes that were given.
    pub(super) fn bound(&self, partitions: usize, brokers: usize) -> usize {
        let needed = self.smallest_response().saturating_mul(2 * brokers);
        let most = if self.bound_was_given { self.bound } else { self.bound.max(needed) };
        self.bound_each
            .map_or(most, |(each, least)| each.saturating_mul(partitions).max(least).min(most))
    }
}

/// Pairs of a given size and a given bound that is below it.
pub(super) fn contradictions(settings: &Settings) -> Vec<(&'static str, &'static str)> {
    let (each, all) = (settings.prefetch_partition_bytes, settings.prefetch_max_bytes);
    let pairs = [
        (RESPONSE, BOUND, settings.fetch_max_bytes > all),
        (PARTITION, BOUND, settings.max_partition_fetch_bytes > all),
        (MINIMUM, BOUND, settings.fetch_min_bytes > all),
        (PARTITION, BOUND_EACH, settings.max_partition_fetch_bytes > each),
    ];
    let both_given = |size, bound| settings.was_given(size) && settings.was_given(bound);
    let pairs =
        pairs.into_iter().filter(|(size, bound, exceeds)| *exceeds && both_given(size, bound));
    pairs.map(|(size, bound, _)| (size, bound)).collect()
}
