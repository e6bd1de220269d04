//! The life of a transactional id: what to ask of the coordinator next, and what its answers mean.

#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::{Arc, OnceLock},
    time::Duration,
};

use ottla_client::{CommitOffset, GroupMetadata};
use ottla_protocol::TopicPartition;
use tokio::time::Instant;

use super::queue::ProducerId;
use crate::Error;

/// The two versions of the protocol.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Protocol {
    /// The producer adds each partition to the transaction, and the epoch lasts.
    #[default]
    V1,
    /// KIP-890: brokers add partitions themselves, and each transaction has an epoch of its own.
    V2,
}

/// Stands for one transaction, and keeps how it ended for everybody who holds it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Ticket(Arc<OnceLock<Result<Decision, Error>>>);

impl Ticket {
    pub(crate) fn has_committed(&self) -> bool {
        matches!(self.0.get(), Some(Ok(Decision::Commit)))
    }

    fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    fn outcome(&self) -> Option<Result<(), Error>> {
        self.0.get().map(|ending| ending.clone().map(drop))
    }
}

#[derive(Debug, PartialEq)]
pub(crate) struct Offsets {
    pub(crate) group: GroupMetadata,
    pub(crate) offsets: BTreeMap<TopicPartition, CommitOffset>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Decision {
    Commit,
    Abort,
}

/// A request to make. One is under way at a time.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Step {
    /// InitProducerId: to fence the predecessor, or with this producer's id to raise its epoch.
    Init,
    AddPartitions(Vec<TopicPartition>),
    AddOffsets(String),
    CommitOffsets(Arc<Offsets>),
    End(Decision),
}

#[derive(Clone, Debug)]
pub(crate) enum Refusal {
    /// It had no effect, and is to be repeated.
    Retry(Error),
    /// It may have had its effect, or may yet, and is to be repeated.
    Unanswered(Error),
    /// The transaction cannot commit.
    Abortable(Error),
    /// The coordinator has no such transaction to end in this way.
    InvalidState(Error),
    Fatal(Error),
}

/// What a coordinator's ApiVersions says.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Features {
    pub(crate) epoch: i64,
    pub(crate) protocol: Protocol,
    /// InitProducerId takes the current id, from Kafka 2.5.
    pub(crate) raises_epochs: bool,
}

#[derive(Default)]
struct Open {
    ticket: Ticket,
    /// Partitions that the coordinator is yet to hear of, and those that it knows.
    to_add: BTreeSet<TopicPartition>,
    added: BTreeSet<TopicPartition>,
    added_groups: BTreeSet<String>,
    offsets: VecDeque<Arc<Offsets>>,
    /// When a broker first may have heard of the transaction.
    started: Option<Instant>,
    /// Why it cannot commit.
    failure: Option<Error>,
    decision: Option<Decision>,
    /// A request to commit is under way, or got no answer.
    commit: CommitAttempt,
    /// A request got no answer, and must not take effect in a later transaction.
    has_stragglers: bool,
    /// A batch was given up after it was numbered.
    sequence_broken: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum CommitAttempt {
    #[default]
    None,
    UnderWay,
    Unanswered,
}

enum Phase {
    Initializing,
    Ready,
    Open(Box<Open>),
}

pub(super) struct Transactions {
    timeout: Duration,
    phase: Phase,
    producer: Option<ProducerId>,
    protocol: Protocol,
    features: Option<Features>,
    /// Commits that have failed, until somebody has heard of it.
    failed_commits: VecDeque<Ticket>,
}

impl Transactions {
    pub(super) fn new(timeout: Duration) -> Self {
        Self {
            timeout,
            phase: Phase::Initializing,
            producer: None,
            protocol: Protocol::V1,
            features: None,
            failed_commits: VecDeque::new(),
        }
    }

    pub(super) fn producer(&self) -> Option<ProducerId> {
        self.producer
    }

    pub(super) fn protocol(&self) -> Protocol {
        self.protocol
    }

    pub(super) fn features(&self) -> Option<Features> {
        self.features
    }

    /// The highest epoch is the latest word, whichever broker gives it.
    pub(super) fn note_features(&mut self, features: Features) {
        self.features =
            self.features.filter(|known| known.epoch > features.epoch).or(Some(features));
    }

    fn open(&mut self) -> Option<&mut Open> {
        match &mut self.phase {
            Phase::Open(open) => Some(open),
            _ => None,
        }
    }

    pub(super) fn is_open(&self) -> bool {
        matches!(self.phase, Phase::Open(_))
    }

    /// Whether the application has a transaction that it has neither committed nor aborted.
    pub(super) fn is_undecided(&self) -> bool {
        matches!(&self.phase, Phase::Open(open) if open.decision.is_none())
    }

    /// `None` until the last transaction has ended.
    pub(super) fn begin(&mut self) -> Option<Ticket> {
        matches!(self.phase, Phase::Ready).then(|| {
            let ticket = Ticket::default();
            self.phase = Phase::Open(Box::new(Open { ticket: ticket.clone(), ..Open::default() }));
            ticket
        })
    }

    /// The error for the open transaction's records, if it is not going to commit.
    #[inline]
    pub(super) fn abort_error(&self) -> Option<Error> {
        let Phase::Open(open) = &self.phase else { return None };
        (open.failure.is_some() || open.decision == Some(Decision::Abort))
            .then(|| Error::Aborted { cause: open.failure.clone().map(Box::new) })
    }

    /// The id to write to `partition` with. `None` until the coordinator knows of the partition.
    pub(super) fn admit(&mut self, partition: &TopicPartition, now: Instant) -> Option<ProducerId> {
        let (producer, protocol) = (self.producer, self.protocol);
        let open = self.open()?;
        if protocol == Protocol::V2 {
            open.started.get_or_insert(now);
        } else if !open.added.contains(partition) {
            open.to_add.insert(partition.clone());
            return None;
        }
        producer
    }

    pub(super) fn has_partitions_to_add(&self) -> bool {
        matches!(&self.phase, Phase::Open(open) if !open.to_add.is_empty())
    }

    pub(super) fn add_offsets(&mut self, offsets: Offsets) {
        if let Some(open) = self.open().filter(|_| !offsets.offsets.is_empty()) {
            open.offsets.push_back(Arc::new(offsets));
        }
    }

    /// A record of the open transaction has failed.
    pub(super) fn record_failed(&mut self, error: &Error, sequence_broken: bool) {
        let Some(open) = self.open() else { return };
        open.sequence_broken |= sequence_broken;
        if open.decision != Some(Decision::Abort) {
            open.failure.get_or_insert_with(|| error.clone());
        }
    }

    /// Returns whether this is the first decision, which stands. `ticket` is the transaction's, or
    /// `None` for whichever is open.
    pub(super) fn decide(&mut self, ticket: Option<&Ticket>, decision: Decision) -> bool {
        let meant = self.open().filter(|open| ticket.is_none_or(|ticket| ticket.is(&open.ticket)));
        let undecided = meant.filter(|open| open.decision.is_none());
        undecided.map(|open| open.decision = Some(decision)).is_some()
    }

    /// How a transaction ended, once it has.
    pub(super) fn take_outcome(&mut self, ticket: &Ticket) -> Option<Result<(), Error>> {
        self.failed_commits.retain(|failed| !failed.is(ticket));
        ticket.outcome()
    }

    /// The first failure of a commit whose caller has not heard of it.
    pub(super) fn take_unreported(&mut self) -> Result<(), Error> {
        self.failed_commits.pop_front().and_then(|ticket| ticket.outcome()).unwrap_or(Ok(()))
    }

    /// The next request, if one is due. `drained` is whether every batch has been answered.
    ///
    /// # Errors
    /// If the producer cannot go on.
    pub(super) fn next_step(&mut self, drained: bool, now: Instant) -> Result<Option<Step>, Error> {
        let (protocol, aborting) = (self.protocol, self.abort_error().is_some());
        let open = match &mut self.phase {
            Phase::Initializing => return Ok(Some(Step::Init)),
            Phase::Ready => return Ok(None),
            Phase::Open(open) => open,
        };
        if aborting {
            open.to_add.clear();
            open.offsets.clear();
        }
        let step = if !open.to_add.is_empty() {
            Step::AddPartitions(open.to_add.iter().cloned().collect())
        } else if let Some(next) = open.offsets.front() {
            let group = next.group.group_id();
            match protocol == Protocol::V1 && !open.added_groups.contains(group) {
                true => Step::AddOffsets(group.to_owned()),
                false => Step::CommitOffsets(Arc::clone(next)),
            }
        } else if open.decision.is_none() || !drained {
            return Ok(None);
        } else if open.started.is_none() {
            self.finish(None)?;
            return self.next_step(drained, now);
        } else if aborting {
            Step::End(Decision::Abort)
        } else {
            if open.commit == CommitAttempt::None {
                open.commit = CommitAttempt::UnderWay;
            }
            Step::End(Decision::Commit)
        };
        open.started.get_or_insert(now);
        Ok(Some(step))
    }

    /// A step has succeeded. `producer` is the id and epoch in the answer, if it has them.
    ///
    /// # Errors
    /// If the producer cannot go on.
    pub(super) fn succeeded(
        &mut self,
        step: Step,
        producer: Option<ProducerId>,
    ) -> Result<(), Error> {
        match (step, &mut self.phase) {
            (Step::End(_), _) => return self.finish(producer),
            (Step::Init, _) => {
                self.protocol = self.features.map_or(Protocol::V1, |features| features.protocol);
                (self.producer, self.phase) = (producer, Phase::Ready);
            }
            (Step::AddPartitions(partitions), Phase::Open(open)) => {
                open.added.extend(partitions);
                open.to_add.retain(|partition| !open.added.contains(partition));
            }
            (Step::AddOffsets(group), Phase::Open(open)) => drop(open.added_groups.insert(group)),
            (Step::CommitOffsets(_), Phase::Open(open)) => drop(open.offsets.pop_front()),
            (_, Phase::Initializing | Phase::Ready) => {}
        }
        Ok(())
    }

    /// A step has failed.
    ///
    /// # Errors
    /// If the producer cannot go on.
    pub(super) fn refused(
        &mut self,
        step: &Step,
        refusal: Refusal,
        now: Instant,
    ) -> Result<(), Error> {
        let (timeout, protocol) = (self.timeout, self.protocol);
        let Some(open) = self.open() else {
            return match refusal {
                Refusal::Retry(_) | Refusal::Unanswered(_) => Ok(()),
                Refusal::Abortable(e) | Refusal::InvalidState(e) | Refusal::Fatal(e) => Err(e),
            };
        };
        let unanswered = matches!(refusal, Refusal::Unanswered(_));
        open.has_stragglers |= unanswered;
        if open.commit == CommitAttempt::UnderWay {
            open.commit = if unanswered { CommitAttempt::Unanswered } else { CommitAttempt::None };
        }
        match (step, refusal) {
            // Under version 2, some releases also say that of a transaction that has timed out. The
            // abort that follows is refused only if the producer is really fenced.
            (Step::End(Decision::Commit), Refusal::Fatal(Error::Fenced { .. }))
                if protocol == Protocol::V2 =>
            {
                let late = Error::timeout("the transaction", timeout, None);
                open.failure.get_or_insert(late);
            }
            (_, Refusal::Fatal(error)) => return Err(error),
            (Step::End(_), Refusal::Retry(_) | Refusal::Unanswered(_)) => {}
            (_, Refusal::Retry(error) | Refusal::Unanswered(error)) => {
                if open.started.is_some_and(|started| now >= started + timeout) {
                    let late = Error::timeout("the transaction", timeout, Some(error));
                    open.failure.get_or_insert(late);
                }
            }
            // The coordinator never heard of the transaction. A new epoch makes sure of that.
            (Step::End(Decision::Abort), Refusal::InvalidState(_))
                if open.commit == CommitAttempt::None =>
            {
                open.has_stragglers = true;
                return self.finish(None);
            }
            (
                Step::End(Decision::Abort),
                Refusal::Abortable(error) | Refusal::InvalidState(error),
            ) => {
                return Err(error);
            }
            (_, Refusal::Abortable(error) | Refusal::InvalidState(error)) => {
                open.failure.get_or_insert(error);
            }
        }
        Ok(())
    }

    /// The open transaction has ended. `next` is the id and epoch that the coordinator gave with that.
    fn finish(&mut self, next: Option<ProducerId>) -> Result<(), Error> {
        let Phase::Open(open) = std::mem::replace(&mut self.phase, Phase::Ready) else {
            return Ok(());
        };
        let aborted = Error::Aborted { cause: open.failure.clone().map(Box::new) };
        self.conclude(&open, open.failure.is_some().then(|| aborted.clone()));
        self.producer = next.or(self.producer);
        let stale_epoch = next.is_none() && (open.has_stragglers || open.sequence_broken);
        match self.features {
            Some(Features { raises_epochs: true, protocol, .. })
                if stale_epoch || protocol != self.protocol =>
            {
                self.phase = Phase::Initializing;
            }
            // Starting afresh would also raise the epoch, but would fence a rightful successor.
            _ if stale_epoch && open.sequence_broken => return Err(aborted),
            _ => {}
        }
        Ok(())
    }

    /// The producer has stopped, which ends the open transaction as far as it is concerned.
    pub(super) fn stop(&mut self, error: &Error) {
        if let Phase::Open(open) = std::mem::replace(&mut self.phase, Phase::Initializing) {
            let sent = open.commit != CommitAttempt::None;
            self.conclude(&open, Some(if sent { error.clone().in_doubt() } else { error.clone() }));
        }
    }

    /// `failure` is why the transaction has not committed, if it has not.
    fn conclude(&mut self, open: &Open, failure: Option<Error>) {
        let ending = match open.decision {
            Some(Decision::Commit) => failure.map_or(Ok(Decision::Commit), Err),
            Some(Decision::Abort) | None => Ok(Decision::Abort),
        };
        self.failed_commits.extend(ending.is_err().then(|| open.ticket.clone()));
        open.ticket.0.get_or_init(|| ending);
    }
}
