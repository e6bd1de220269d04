//! Commits that are issued and not yet answered.
//!
//! A partition has at most one commit waiting and one in flight. A newer one replaces the one that
//! waits and answers for it, so commits take effect in order and a superseded one is never sent.

use std::collections::BTreeMap;

use ottla_assignor::Partitions;
use ottla_protocol::TopicPartition;
use tokio::{sync::oneshot, time::Instant};

use crate::{error::CommitFailure, offset::CommitOffset};

/// The coordinator stores a request as one batch, with a record for each partition, and answers
/// `UNKNOWN_SERVER_ERROR` if that is above `message.max.bytes`, by default about 1 MB.
const FULL_REQUEST_BYTES: usize = 512 << 10;
/// What such a record takes beside its group, topic and metadata.
const RECORD_BYTES: usize = 64;

pub(crate) type Failures = BTreeMap<TopicPartition, CommitFailure>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct CallerId(u64);

/// Who hears of a commit's failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Issuer {
    /// The timer, which tries again. `poll` hears of a failure once an interval.
    Timer,
    /// Nobody waits, so `poll` hears of every failure.
    Unattended,
    Caller(CallerId),
}

/// A caller's claim on the outcome of its commit.
#[derive(Debug)]
pub(crate) struct Ticket {
    pub(crate) id: CallerId,
    pub(crate) outcome: oneshot::Receiver<Failures>,
}

#[derive(Debug)]
struct Caller {
    unanswered: usize,
    failures: Failures,
    outcome: oneshot::Sender<Failures>,
}

#[derive(Debug)]
pub(super) struct Entry {
    pub(super) offset: CommitOffset,
    /// The metadata only lists finished offsets, so the commit is worth sending without it.
    pub(super) metadata_is_optional: bool,
    pub(super) deadline: Instant,
    pub(super) issuers: Vec<Issuer>,
}

impl Entry {
    fn supersede(&mut self, older: Self) {
        for issuer in older.issuers {
            if !self.issuers.contains(&issuer) {
                self.issuers.push(issuer);
            }
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct CommitQueue {
    waiting: BTreeMap<TopicPartition, Entry>,
    in_flight: BTreeMap<TopicPartition, Entry>,
    /// The first partition that did not fit the last request. The next starts there, so that
    /// frequent commits cannot starve it.
    left_behind: Option<TopicPartition>,
    callers: BTreeMap<CallerId, Caller>,
    last_caller: u64,
    /// Attempts in a row that must be repeated, and when the next may be made.
    pub(super) failures: u32,
    pub(super) retry_at: Option<Instant>,
    /// Half the length of the last list of finished offsets that the broker refused for its size.
    pub(super) metadata_limit: Option<usize>,
}

impl CommitQueue {
    pub(super) fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.in_flight.is_empty()
    }

    pub(super) fn holds(&self, name: &TopicPartition) -> bool {
        self.waiting.contains_key(name) || self.in_flight.contains_key(name)
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = (&TopicPartition, &Entry)> {
        self.waiting.iter().chain(&self.in_flight)
    }

    pub(super) fn waiting(&self) -> impl Iterator<Item = (&TopicPartition, &Entry)> {
        self.waiting.iter()
    }

    pub(super) fn retry_now(&mut self) {
        self.retry_at = None;
    }

    /// Registers a caller that waits for `partitions` answers.
    pub(super) fn ticket(&mut self, partitions: usize) -> Ticket {
        self.forget_cancelled_callers();
        self.last_caller += 1;
        let id = CallerId(self.last_caller);
        let (sender, outcome) = oneshot::channel();
        let caller = Caller { unanswered: partitions, failures: Failures::new(), outcome: sender };
        self.callers.insert(id, caller);
        self.reply_if_answered(id);
        Ticket { id, outcome }
    }

    /// Each commit inherits the callers of the one that it replaces, so in an outage they add up.
    fn forget_cancelled_callers(&mut self) {
        if self.callers.extract_if(.., |_, caller| caller.outcome.is_closed()).count() > 0 {
            for entry in self.waiting.values_mut().chain(self.in_flight.values_mut()) {
                entry.issuers.retain(|issuer| match issuer {
                    Issuer::Caller(id) => self.callers.contains_key(id),
                    Issuer::Timer | Issuer::Unattended => true,
                });
            }
        }
    }

    /// Registers a caller for the commits of `names` that are open now.
    pub(super) fn watch(&mut self, names: &Partitions) -> Ticket {
        let ticket = self.ticket(names.iter().filter(|name| self.holds(name)).count());
        for name in names {
            if let Some(entry) = self.waiting.get_mut(name).or(self.in_flight.get_mut(name)) {
                entry.issuers.push(Issuer::Caller(ticket.id));
            }
        }
        ticket
    }

    pub(super) fn submit(&mut self, name: TopicPartition, mut entry: Entry) {
        if let Some(older) = self.waiting.remove(&name) {
            entry.supersede(older);
        }
        self.waiting.insert(name, entry);
    }

    /// Puts a request's worth of the waiting commits that pass `sendable` in flight.
    pub(super) fn launch(
        &mut self,
        group: &str,
        sendable: impl Fn(&TopicPartition) -> bool,
    ) -> Vec<(TopicPartition, CommitOffset)> {
        let start = self.left_behind.take();
        let mut bytes = 0;
        for wrapped in [false, true] {
            self.in_flight.extend(self.waiting.extract_if(.., |name, entry| {
                if (Some(name) < start.as_ref()) != wrapped || !sendable(name) {
                    return false;
                }
                if bytes >= FULL_REQUEST_BYTES {
                    self.left_behind.get_or_insert_with(|| name.clone());
                    return false;
                }
                bytes +=
                    RECORD_BYTES + group.len() + name.topic().len() + entry.offset.metadata().len();
                true
            }));
        }
        self.in_flight.iter().map(|(name, entry)| (name.clone(), entry.offset.clone())).collect()
    }

    /// `None` if the commit was voided while in flight.
    pub(super) fn land(&mut self, name: &TopicPartition) -> Option<Entry> {
        self.in_flight.remove(name)
    }

    pub(super) fn retry(&mut self, name: &TopicPartition, entry: Entry) {
        match self.waiting.get_mut(name) {
            Some(newer) => newer.supersede(entry),
            None => drop(self.waiting.insert(name.clone(), entry)),
        }
    }

    pub(super) fn remove_waiting(&mut self, name: &TopicPartition) -> Option<Entry> {
        self.waiting.remove(name)
    }

    pub(super) fn answer(
        &mut self,
        id: CallerId,
        name: &TopicPartition,
        failure: Option<&CommitFailure>,
    ) {
        if let Some(caller) = self.callers.get_mut(&id) {
            caller.unanswered -= 1;
            caller.failures.extend(failure.map(|failure| (name.clone(), failure.clone())));
            self.reply_if_answered(id);
        }
    }

    fn reply_if_answered(&mut self, id: CallerId) {
        if self.callers.get(&id).is_some_and(|caller| caller.unanswered == 0)
            && let Some(caller) = self.callers.remove(&id)
        {
            // The caller may have been cancelled, which does not cancel its commit.
            let _ = caller.outcome.send(caller.failures);
        }
    }

    /// Answers a caller now, with `failure` for every partition that is still open.
    pub(super) fn give_up(&mut self, id: CallerId, failure: &CommitFailure) {
        let mut open = Vec::new();
        for (name, entry) in self.waiting.iter_mut().chain(&mut self.in_flight) {
            let others = entry.issuers.len();
            entry.issuers.retain(|issuer| *issuer != Issuer::Caller(id));
            open.extend((entry.issuers.len() < others).then(|| name.clone()));
        }
        open.iter().for_each(|name| self.answer(id, name, Some(failure)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn callers_that_were_cancelled_do_not_pile_up_while_nothing_is_sent() {
        let (mut queue, name) = (CommitQueue::default(), TopicPartition::new("t", 0));
        let mut commit = || {
            let ticket = queue.ticket(1);
            let (offset, issuers) = (CommitOffset::new(0), vec![Issuer::Caller(ticket.id)]);
            let deadline = Instant::now();
            queue.submit(
                name.clone(),
                Entry { offset, metadata_is_optional: false, deadline, issuers },
            );
            ticket
        };
        let patient = commit();
        (0..100).for_each(|_| drop(commit()));
        let last = commit();
        assert_eq!(queue.waiting[&name].issuers, [last.id, patient.id].map(Issuer::Caller));
        assert_eq!(queue.callers.len(), 2);
    }

    #[test]
    fn requests_take_turns_when_commits_never_fit_in_one() {
        let mut queue = CommitQueue::default();
        let mut unsent: Partitions =
            (0..300).map(|index| TopicPartition::new("t", index)).collect();
        for _ in 0..3 {
            for index in 0..300 {
                let offset = CommitOffset::new(0).with_metadata("x".repeat(4000));
                let (deadline, issuers) = (Instant::now(), vec![Issuer::Unattended]);
                let entry = Entry { offset, metadata_is_optional: false, deadline, issuers };
                queue.submit(TopicPartition::new("t", index), entry);
            }
            let request = queue.launch("g", |_| true);
            assert_eq!(request.len(), 129);
            for (name, _) in request {
                queue.land(&name);
                unsent.remove(&name);
            }
        }
        assert_eq!(unsent, Partitions::new());
    }
}
