//! What keeps the producer from brokers at present, and when that is worth a warning.

use std::{collections::BTreeMap, time::Duration};

use ottla_client::{Failure, metadata::NodeId};
use tokio::time::Instant;

use crate::Error;

/// In the order in which they explain a timeout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Source {
    Broker(NodeId),
    Coordinator,
    Metadata,
}

#[derive(Default)]
pub(super) struct Faults {
    active: BTreeMap<Source, Failure<Error>>,
    raised: u64,
}

impl Faults {
    pub(super) fn raise(&mut self, source: Source, failure: Failure<Error>) {
        self.raised += 1;
        self.active.insert(source, failure);
    }

    pub(super) fn clear(&mut self, source: Source) {
        self.active.remove(&source);
    }

    /// Nobody tries a broker that has nothing to be sent, so nobody would learn that it is back.
    pub(super) fn retain_brokers(&mut self, is_needed: impl Fn(NodeId) -> bool) {
        self.active
            .retain(|source, _| !matches!(source, Source::Broker(node) if !is_needed(*node)));
    }

    pub(super) fn get(&self, source: Source) -> Option<&Error> {
        self.active.get(&source).map(Failure::error)
    }

    pub(super) fn is_down(&self) -> impl Fn(NodeId) -> bool {
        |node| self.active.contains_key(&Source::Broker(node))
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Failure<Error>> {
        self.active.values()
    }

    /// A fault that will not heal unless somebody acts.
    pub(super) fn persistent(&self) -> Option<&Error> {
        self.active.values().find(|it| matches!(it, Failure::Persistent(_))).map(Failure::error)
    }

    pub(super) fn raised(&self) -> u64 {
        self.raised
    }
}

/// Lets one warning through in each interval.
#[derive(Default)]
pub(super) struct Pace {
    last: Option<Instant>,
}

impl Pace {
    pub(super) fn allows(&mut self, interval: Duration, now: Instant) -> bool {
        let due = self.last.is_none_or(|last| now >= last + interval);
        if due {
            self.last = Some(now);
        }
        due
    }
}
