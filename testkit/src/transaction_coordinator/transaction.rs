//! The producer of one transactional id, and the state of its latest transaction.

use std::{collections::BTreeSet, time::Duration};

use ottla_protocol::{ErrorCode, TopicId, records::Marker};
use tokio::time::Instant;

use super::ProducerIds;
use crate::producer_state::Producer;

/// The last epoch that a producer is given. The one above is kept for the markers that fence it.
const LAST_EPOCH: i16 = i16::MAX - 1;

/// What a transaction writes to.
#[derive(Default)]
pub(crate) struct Scope {
    pub(crate) partitions: BTreeSet<(TopicId, i32)>,
    pub(crate) groups: BTreeSet<String>,
}

impl Scope {
    pub(crate) fn partitions(partitions: impl IntoIterator<Item = (TopicId, i32)>) -> Self {
        Self { partitions: partitions.into_iter().collect(), ..Self::default() }
    }

    pub(crate) fn group(id: &str) -> Self {
        Self { groups: [id.to_owned()].into(), ..Self::default() }
    }
}

/// The outcome of a transaction, to be written wherever it wrote.
pub(crate) struct Markers {
    pub(crate) producer: Producer,
    pub(crate) marker: Marker,
    pub(crate) scope: Scope,
}

/// How the epoch rises as a transaction ends.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Bump {
    /// Version 1 of transactions: the producer is fenced for good.
    Final,
    /// Version 2: the producer can learn its new epoch by showing the old one.
    Recoverable,
}

/// Kafka's `Empty`, `Ongoing`, `PrepareCommit` or `PrepareAbort`, and `CompleteCommit` or
/// `CompleteAbort`.
enum Phase {
    Empty,
    Ongoing { scope: Scope, deadline: Instant },
    Preparing { markers: Markers, due: Instant },
    Complete(Marker),
}

pub(crate) struct Transaction {
    producer: Producer,
    /// What the producer had before, if a request that raised its epoch may be repeated.
    previous: Option<Producer>,
    phase: Phase,
    timeout: Duration,
    marker_delay: Duration,
}

impl Transaction {
    pub(super) fn new(producer: Producer, timeout: Duration, marker_delay: Duration) -> Self {
        Self { producer, previous: None, phase: Phase::Empty, timeout, marker_delay }
    }

    pub(crate) fn producer(&self) -> Producer {
        self.producer
    }

    pub(crate) fn is_open(&self) -> bool {
        matches!(self.phase, Phase::Ongoing { .. } | Phase::Preparing { .. })
    }

    pub(crate) fn check(&self, producer: Producer) -> Result<(), ErrorCode> {
        if producer.id != self.producer.id {
            return Err(ErrorCode::INVALID_PRODUCER_ID_MAPPING);
        }
        (producer == self.producer).then_some(()).ok_or(ErrorCode::PRODUCER_FENCED)
    }

    pub(super) fn init(
        &mut self,
        current: Option<Producer>,
        timeout: Duration,
        bump: Bump,
        ids: &mut ProducerIds,
    ) -> Result<Producer, ErrorCode> {
        let is_retry = current.is_some() && current == self.previous;
        if !is_retry && current.is_some_and(|current| current.id != self.producer.id) {
            return Err(ErrorCode::PRODUCER_FENCED);
        }
        // Like Kafka, it aborts an open transaction before it looks at the sender's epoch.
        if self.fence(bump, ids) || self.is_open() {
            return Err(ErrorCode::CONCURRENT_TRANSACTIONS);
        }
        if !is_retry {
            current.map_or(Ok(()), |current| self.check(current))?;
            self.previous = current;
            self.producer = self.successor(ids);
        }
        (self.phase, self.timeout) = (Phase::Empty, timeout);
        Ok(self.producer)
    }

    fn successor(&self, ids: &mut ProducerIds) -> Producer {
        match self.producer {
            Producer { epoch: LAST_EPOCH.., .. } => ids.next(),
            Producer { id, epoch } => Producer { id, epoch: epoch + 1 },
        }
    }

    pub(super) fn add(&mut self, producer: Producer, added: Scope) -> Result<(), ErrorCode> {
        self.check(producer)?;
        match &mut self.phase {
            Phase::Preparing { .. } => return Err(ErrorCode::CONCURRENT_TRANSACTIONS),
            Phase::Ongoing { scope, .. } => {
                scope.partitions.extend(added.partitions);
                scope.groups.extend(added.groups);
            }
            Phase::Empty | Phase::Complete(_) => {
                self.phase =
                    Phase::Ongoing { scope: added, deadline: Instant::now() + self.timeout };
            }
        }
        Ok(())
    }

    pub(super) fn verify(&self, producer: Producer, wanted: &Scope) -> Result<(), ErrorCode> {
        self.check(producer)?;
        match &self.phase {
            Phase::Preparing { .. } => Err(ErrorCode::CONCURRENT_TRANSACTIONS),
            Phase::Ongoing { scope, .. }
                if scope.partitions.is_superset(&wanted.partitions)
                    && scope.groups.is_superset(&wanted.groups) =>
            {
                Ok(())
            }
            _ => Err(ErrorCode::TRANSACTION_ABORTABLE),
        }
    }

    /// EndTxn under version 1. The epoch stays, so a late request ends the next transaction.
    pub(super) fn end(&mut self, producer: Producer, marker: Marker) -> Result<(), ErrorCode> {
        self.check(producer)?;
        if !matches!(self.phase, Phase::Ongoing { .. }) {
            return self.repeat(marker);
        }
        self.prepare(producer, marker);
        Ok(())
    }

    /// EndTxn under version 2, which can also abort when no transaction is open.
    pub(super) fn end_and_bump(
        &mut self,
        producer: Producer,
        marker: Marker,
        ids: &mut ProducerIds,
    ) -> Result<(), ErrorCode> {
        // Kafka knows a repeated request by its epoch alone, whatever has raised that.
        let is_one_behind = self.previous == Some(producer)
            || producer.id == self.producer.id && producer.epoch == self.producer.epoch - 1;
        if is_one_behind && matches!(self.phase, Phase::Preparing { .. } | Phase::Complete(_)) {
            return self.repeat(marker);
        }
        self.check(producer)?;
        match (&self.phase, marker) {
            (Phase::Preparing { .. }, _) => return Err(ErrorCode::CONCURRENT_TRANSACTIONS),
            (Phase::Empty | Phase::Complete(_), Marker::Commit) => {
                return Err(ErrorCode::INVALID_TXN_STATE);
            }
            _ => self.prepare_and_bump(marker, Bump::Recoverable, ids),
        }
        Ok(())
    }

    /// The answer to an EndTxn for a transaction that has ended already.
    fn repeat(&self, marker: Marker) -> Result<(), ErrorCode> {
        match &self.phase {
            Phase::Complete(outcome) if *outcome == marker => Ok(()),
            Phase::Preparing { markers, .. } if markers.marker == marker => {
                Err(ErrorCode::CONCURRENT_TRANSACTIONS)
            }
            _ => Err(ErrorCode::INVALID_TXN_STATE),
        }
    }

    /// Aborts an open transaction under a higher epoch, so that its partitions refuse the old one.
    /// Returns whether there was one.
    pub(super) fn fence(&mut self, bump: Bump, ids: &mut ProducerIds) -> bool {
        let is_ongoing = matches!(self.phase, Phase::Ongoing { .. });
        if is_ongoing {
            self.prepare_and_bump(Marker::Abort, bump, ids);
        }
        is_ongoing
    }

    fn prepare_and_bump(&mut self, marker: Marker, bump: Bump, ids: &mut ProducerIds) {
        self.prepare(Producer { epoch: self.producer.epoch + 1, ..self.producer }, marker);
        self.previous = (bump == Bump::Recoverable).then_some(self.producer);
        self.producer = self.successor(ids);
    }

    fn prepare(&mut self, producer: Producer, marker: Marker) {
        let scope = match &mut self.phase {
            Phase::Ongoing { scope, .. } => std::mem::take(scope),
            _ => Scope::default(),
        };
        let markers = Markers { producer, marker, scope };
        self.phase = Phase::Preparing { markers, due: Instant::now() + self.marker_delay };
    }

    /// When it times out, or its markers are due.
    pub(super) fn deadline(&self) -> Option<Instant> {
        match self.phase {
            Phase::Ongoing { deadline, .. } | Phase::Preparing { due: deadline, .. } => {
                Some(deadline)
            }
            Phase::Empty | Phase::Complete(_) => None,
        }
    }

    pub(super) fn take_due_markers(&mut self) -> Option<Markers> {
        let Phase::Preparing { markers, due } = &mut self.phase else { return None };
        if *due > Instant::now() {
            return None;
        }
        let markers = Markers { scope: std::mem::take(&mut markers.scope), ..*markers };
        self.phase = Phase::Complete(markers.marker);
        Some(markers)
    }
}
