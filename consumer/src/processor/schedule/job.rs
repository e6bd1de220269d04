//! What is scheduled: a record or a batch, with the story of its attempts.

use std::sync::Arc;

use tokio::time::Instant;

use crate::{OwnedRecord, error::Error, partitions::Lease, processor::Attempt};

/// Work that has not started. It hands out nothing that must wait for work that is out.
pub(crate) trait Queue: Send + 'static {
    /// What is put in. It is prepared before the scheduler's lock is taken.
    type Item;
    type Work: Work;

    /// Refuses records that are revoked already.
    fn push(&mut self, item: Self::Item, now: Instant);

    /// Work that can start. It holds its place in the order until it comes back, as a receipt to
    /// [`finished`](Self::finished) or revoked to [`drop_revoked`](Self::drop_revoked).
    fn pop(&mut self, now: Instant) -> Option<Self::Work>;

    fn finished(&mut self, receipt: <Self::Work as Work>::Receipt, now: Instant);

    /// Leaves the revoked records of work that is out to their next owner, and returns the rest.
    fn drop_revoked(&mut self, work: Self::Work) -> Option<Self::Work>;

    /// Drops revoked records, but for a last batch if it `may_flush`, and notes pauses and resumes.
    fn leases_changed(&mut self, may_flush: bool);

    /// About how often `pop` would succeed. It is not zero if it would at all.
    fn ready(&self, now: Instant) -> usize;

    /// When work becomes ready just by having waited.
    fn next_due(&self) -> Option<Instant>;

    /// How much of the work that is queued or out could ever run at once.
    fn parallelism(&self) -> usize;
}

/// What one call of a handler is given.
pub(crate) trait Work: Sized + Send + Sync + 'static {
    /// The records, as the handler takes them.
    type Input: Send;
    /// What its queue needs to know once it is finished.
    type Receipt: Send;

    fn input(&self) -> Self::Input;

    fn attempt(&self, number: u32) -> Attempt;

    /// The lease and first offset of each partition in it.
    fn heads(&self) -> impl Iterator<Item = (&Arc<Lease>, i64)>;

    /// The record, if there is exactly one.
    fn only_record(&self) -> Option<OwnedRecord>;

    /// Takes out about half of its partitions, if it has several.
    fn split_off_partitions(&mut self) -> Option<Self>;

    /// Takes out the later half of its records, if it has several.
    fn split_off_records(&mut self) -> Option<Self>;

    /// Acks its records.
    fn finish(self) -> Self::Receipt;

    /// Acks a record that the `on_failure` hook has taken.
    fn skip(self) -> Self::Receipt {
        self.finish()
    }

    fn is_revoked(&self) -> bool {
        self.heads().any(|(lease, _)| lease.is_revoked())
    }

    fn is_paused(&self) -> bool {
        self.heads().any(|(lease, _)| lease.is_paused())
    }
}

#[derive(Clone, Debug)]
pub(super) struct History {
    /// When its records were first given to the handler.
    since: Instant,
    /// How often they have been.
    pub(super) attempts: u32,
    /// The failures that count towards the limit of retries: the handler's, and later the hook's.
    pub(super) failures: u32,
    /// The brake has counted a failure of its first record.
    pub(super) blamed: bool,
    /// It is part of a batch that failed.
    pub(super) is_part: bool,
    /// Set once the handler has failed for good, and the record is for the `on_failure` hook.
    pub(super) set_aside_for: Option<Box<Error>>,
}

impl History {
    pub(super) fn new(since: Instant) -> Self {
        Self { since, attempts: 0, failures: 0, blamed: false, is_part: false, set_aside_for: None }
    }
}

/// Work that has started at least once.
#[derive(Debug)]
pub(crate) struct Job<W> {
    pub(crate) work: W,
    pub(super) history: History,
    /// Later parts of the same partition's batch, which start one by one from the back of this list.
    later: Vec<(W, History)>,
}

/// A job whose records are acked.
pub(crate) struct Done<W: Work> {
    pub(super) receipt: W::Receipt,
    pub(super) was_set_aside: bool,
    pub(super) was_blamed: bool,
    /// The next part of a batch that was split, which inherits the place in the order.
    pub(super) next: Option<Box<Job<W>>>,
}

/// A job's first record in one partition, for reports.
#[derive(Clone, Debug)]
pub(super) struct Head {
    pub(super) lease: Arc<Lease>,
    pub(super) offset: i64,
    pub(super) since: Instant,
    pub(super) has_failed: bool,
}

impl<W: Work> Job<W> {
    pub(super) fn new(work: W, history: History) -> Self {
        Self { work, history, later: Vec::new() }
    }

    pub(crate) fn attempts(&self) -> u32 {
        self.history.attempts
    }

    /// The handler's last failure, if the record is now for the `on_failure` hook.
    pub(crate) fn set_aside_for(&self) -> Option<&Error> {
        self.history.set_aside_for.as_deref()
    }

    /// Acks the records. That comes before the scheduler hears of it, so no commit lists a record as
    /// finished without those that are ordered before it.
    pub(crate) fn finish(self) -> Done<W> {
        let Self { work, history, mut later } = self;
        let next = later.pop().map(|(work, history)| Box::new(Self { work, history, later }));
        let was_set_aside = history.set_aside_for.is_some();
        let receipt = if was_set_aside { work.skip() } else { work.finish() };
        Done { receipt, was_set_aside, was_blamed: history.blamed, next }
    }

    pub(super) fn heads(&self) -> impl Iterator<Item = Head> {
        let (since, has_failed) = (self.history.since, self.history.attempts > 1);
        let heads = self.work.heads();
        heads.map(move |(lease, offset)| Head {
            lease: Arc::clone(lease),
            offset,
            since,
            has_failed,
        })
    }

    pub(super) fn without_revoked(self, queue: &mut impl Queue<Work = W>) -> Option<Self> {
        Some(Self { work: queue.drop_revoked(self.work)?, ..self })
    }

    /// Divides its partitions between two jobs, if it has several.
    pub(super) fn separate_partitions(mut self) -> (Self, Option<Self>) {
        let second = self.work.split_off_partitions();
        let second = second.map(|work| Self::new(work, self.history_of_second_part()));
        (self, second)
    }

    /// Narrows the search for a poison record. Halves of one partition keep their order, so the
    /// second comes out only when the first is finished.
    pub(super) fn halve(mut self) -> (Self, Option<Self>) {
        (self.history.is_part, self.history.failures) = (true, 0);
        let (mut first, second) = self.separate_partitions();
        if second.is_none() {
            let history = first.history_of_second_part();
            first.later.extend(first.work.split_off_records().map(|work| (work, history)));
        }
        (first, second)
    }

    /// Only the first part keeps the blame, so the brake counts one poison record about once.
    fn history_of_second_part(&self) -> History {
        History { blamed: false, ..self.history.clone() }
    }
}
