//! How `recv` and the streams take one record after another without the lock.
//!
//! A call that takes one record under the lock also borrows the next few. The table still counts
//! those as not handed out. Whoever locks the state next calls the loan in first: the borrower can
//! take no more, and the table hands out as many records as it has taken. So everybody who holds the
//! lock sees what they would have seen had each record been taken under it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::time::Instant;

use super::lease::Lease;
use crate::{
    Ack, OwnedRecord,
    api::{AckIssuer, Run},
};

/// What time alone brings about, such as the end of a session, is noticed at most this much later.
const TERM: Duration = Duration::from_millis(1);

/// The borrower's side.
#[derive(Debug)]
pub(crate) struct Loan {
    run: Run,
    /// Present if the records are tracked.
    acks: Option<AckIssuer>,
    until: Instant,
    left: Arc<AtomicUsize>,
}

impl Loan {
    /// The next untracked record, unless the caller must take the lock for it.
    #[inline]
    pub(crate) fn take(&mut self) -> Option<OwnedRecord> {
        if self.acks.is_some() { None } else { self.next() }
    }

    /// As [`take`](Self::take), for a tracked record.
    #[inline]
    pub(crate) fn take_tracked(&mut self) -> Option<(OwnedRecord, Ack)> {
        // The very next call reports an ack that was dropped.
        self.acks.as_ref().filter(|acks| !acks.lease().any_ack_was_dropped())?;
        let record = self.next()?;
        Some(self.acks.as_mut()?.pair(record))
    }

    #[inline]
    fn next(&mut self) -> Option<OwnedRecord> {
        if Instant::now() >= self.until {
            return None;
        }
        // The count is all that the two sides share, so it needs no stronger ordering.
        self.left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).ok()?;
        self.run.pop()
    }
}

/// The table's side.
#[derive(Debug, Default)]
pub(super) struct Lender {
    open: Option<Lent>,
    left: Arc<AtomicUsize>,
}

#[derive(Debug)]
pub(super) struct Lent {
    pub(super) records: usize,
    pub(super) tracked: bool,
    pub(super) at: Instant,
}

impl Lender {
    /// The borrower must have dropped its last loan.
    pub(super) fn lend(&mut self, run: Run, lease: Option<Arc<Lease>>, now: Instant) -> Loan {
        let records = run.range.len();
        self.open = Some(Lent { records, tracked: lease.is_some(), at: now });
        self.left.store(records, Relaxed);
        Loan {
            run,
            acks: lease.map(AckIssuer::new),
            until: now + TERM,
            left: Arc::clone(&self.left),
        }
    }

    /// Ends the loan, if there is one, and tells what was taken of it.
    #[inline]
    pub(super) fn call_in(&mut self) -> Option<Lent> {
        let lent = self.open.take()?;
        let records = lent.records - self.left.swap(0, Relaxed);
        (records > 0).then_some(Lent { records, ..lent })
    }
}
