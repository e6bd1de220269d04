//! Carries one partition's records from the poll loop to its task.
//!
//! It needs no bound of its own: what waits here is unacked, and the consumer bounds that for each
//! partition.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    task::{Context, Poll, Waker},
};

use super::PartitionBatch;
use crate::{api::TrackedRun, partitions::Lease};

pub(super) enum Delivery {
    Records(TrackedRun),
    /// What came before was all that the partition had. A seek makes this void, by its lease.
    End(Arc<Lease>),
}

impl Delivery {
    pub(super) fn lease(&self) -> &Arc<Lease> {
        match self {
            Self::Records(run) => run.lease(),
            Self::End(lease) => lease,
        }
    }
}

pub(super) enum Next {
    Batch(PartitionBatch),
    End,
    Revoked,
}

/// Where the task has chosen to start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Start {
    /// It has neither sought nor read yet.
    #[default]
    Undecided,
    Sought,
    Committed,
}

#[derive(Default)]
struct Inner {
    deliveries: VecDeque<Delivery>,
    reader: Option<Waker>,
    start: Start,
}

pub(super) struct Mailbox {
    /// Lasts as long as the ownership of the partition, through any seek.
    pub(super) ownership: Arc<Lease>,
    inner: Mutex<Inner>,
}

impl Mailbox {
    pub(super) fn new(ownership: Arc<Lease>) -> Self {
        Self { ownership, inner: Mutex::default() }
    }

    fn lock(&self) -> MutexGuard<'_, Inner> {
        self.inner.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn push(&self, delivery: Delivery) {
        self.lock().deliveries.push_back(delivery);
    }

    /// Has the task look again at the deliveries and the lease.
    pub(super) fn wake(&self) {
        let reader = self.lock().reader.take();
        reader.into_iter().for_each(Waker::wake);
    }

    /// Drops what waits, so that a drain does not wait for it.
    pub(super) fn clear(&self) {
        self.lock().deliveries.clear();
    }

    pub(super) fn start(&self) -> Start {
        self.lock().start
    }

    pub(super) fn note_seek(&self) {
        self.lock().start = Start::Sought;
    }

    /// Takes up to `limit` records, or else what comes in their place.
    pub(super) fn poll_next(&self, cx: &Context<'_>, mut limit: usize) -> Poll<Next> {
        let mut inner = self.lock();
        if inner.start == Start::Undecided {
            inner.start = Start::Committed;
        }
        if self.ownership.is_revoked() {
            return Poll::Ready(Next::Revoked);
        }
        let mut runs: Vec<TrackedRun> = Vec::new();
        while limit > 0
            && !self.ownership.is_paused()
            && let Some(first) = inner.deliveries.front_mut()
            // A batch never spans a seek.
            && runs.last().is_none_or(|last| last.lease().id() == first.lease().id())
        {
            match first {
                _ if first.lease().is_revoked() => {}
                Delivery::Records(run) => {
                    let count = limit.min(run.run().range.len());
                    runs.push(run.split_to(count));
                    limit -= count;
                    if !run.run().range.is_empty() {
                        break;
                    }
                }
                Delivery::End(_) if runs.is_empty() => {
                    inner.deliveries.pop_front();
                    return Poll::Ready(Next::End);
                }
                Delivery::End(_) => break,
            }
            inner.deliveries.pop_front();
        }
        let Some(batch) = PartitionBatch::new(runs) else {
            inner.reader = Some(cx.waker().clone());
            return Poll::Pending;
        };
        Poll::Ready(Next::Batch(batch))
    }
}
