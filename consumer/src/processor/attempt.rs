//! What a handler can learn about its run.

use std::{fmt, sync::Arc};

use super::queue::Job;
use crate::partitions::Lease;

/// One run of a [`Processor`](crate::Processor)'s handler on one record.
#[derive(Clone)]
pub struct Attempt {
    number: u32,
    lease: Arc<Lease>,
}

impl Attempt {
    pub(super) fn new(job: &Job) -> Self {
        Self { number: job.attempts, lease: Arc::clone(job.ack.lease()) }
    }

    /// 1 the first time, and one more for each retry. It starts again when a rebalance, a seek or a
    /// restart delivers the record again.
    pub fn number(&self) -> u32 {
        self.number
    }

    /// Whether the partition is being taken away or is gone, was repositioned by a seek, or the
    /// processor is stopping.
    ///
    /// `Ok` still finishes the record while the partition drains. To give up instead, return any
    /// error: it is then neither retried nor a failure, and the record is left to the next owner.
    pub fn is_revoked(&self) -> bool {
        self.lease.is_revoked()
    }
}

impl fmt::Debug for Attempt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Attempt")
            .field("number", &self.number)
            .field("revoked", &self.is_revoked())
            .finish()
    }
}
