//! What a handler can learn about its run.

use std::{
    fmt,
    future::{pending, poll_fn},
    sync::Arc,
    task::Poll,
};

use crate::{partitions::Lease, share::Acquisition};

/// One run of a handler, on a [`Processor`](crate::Processor)'s record or a
/// [`BatchProcessor`](crate::BatchProcessor)'s batch.
#[derive(Clone)]
pub struct Attempt {
    number: u32,
    subject: Subject,
}

#[derive(Clone)]
enum Subject {
    Record(Arc<Lease>),
    Batch(Arc<[Arc<Lease>]>),
    Share(Arc<Acquisition>),
    Test { revoked: bool },
}

impl Attempt {
    /// An attempt that is never revoked, for testing a handler alone. The first is number 1.
    pub fn new(number: u32) -> Self {
        Self { number, subject: Subject::Test { revoked: false } }
    }

    /// An attempt that is revoked already, for testing a handler alone.
    pub fn new_revoked(number: u32) -> Self {
        Self { number, subject: Subject::Test { revoked: true } }
    }

    pub(super) fn on_record(number: u32, lease: Arc<Lease>) -> Self {
        Self { number, subject: Subject::Record(lease) }
    }

    pub(super) fn on_batch(number: u32, leases: Arc<[Arc<Lease>]>) -> Self {
        Self { number, subject: Subject::Batch(leases) }
    }

    pub(super) fn on_share(number: u32, acquisition: Arc<Acquisition>) -> Self {
        Self { number, subject: Subject::Share(acquisition) }
    }

    /// In a share group, how often the group has been given the record, counting this time. Retries
    /// do not raise it.
    pub fn delivery_count(&self) -> Option<u16> {
        let Subject::Share(acquisition) = &self.subject else { return None };
        Some(acquisition.delivery_count())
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
    ///
    /// A batch is meant to be written during a drain. So for a batch this turns true only once one of
    /// its partitions is gone or repositioned, and after an error the others are tried again.
    ///
    /// In a share group it turns true only once the record's lock is gone, and not at a shutdown.
    pub fn is_revoked(&self) -> bool {
        match &self.subject {
            Subject::Record(lease) => lease.is_revoked(),
            Subject::Batch(leases) => leases.iter().any(|lease| lease.is_expired()),
            Subject::Share(acquisition) => acquisition.loss().is_some(),
            Subject::Test { revoked } => *revoked,
        }
    }

    /// Completes once [`is_revoked`](Self::is_revoked) is true. Cancel-safe.
    ///
    /// ```
    /// # use ottla_consumer::{Attempt, BoxError, OwnedRecord};
    /// # async fn render(record: &OwnedRecord) -> Result<(), BoxError> { Ok(()) }
    /// async fn handle(record: OwnedRecord, attempt: Attempt) -> Result<(), BoxError> {
    ///     tokio::select! {
    ///         rendered = render(&record) => rendered,
    ///         () = attempt.revoked() => Err("left to the next owner".into()),
    ///     }
    /// }
    /// ```
    pub async fn revoked(&self) {
        match &self.subject {
            Subject::Record(lease) => lease.until(Lease::is_revoked).await,
            Subject::Batch(leases) => {
                let mut expiries: Vec<_> =
                    leases.iter().map(|lease| Box::pin(lease.until(Lease::is_expired))).collect();
                poll_fn(|cx| match expiries.iter_mut().any(|it| it.as_mut().poll(cx).is_ready()) {
                    true => Poll::Ready(()),
                    false => Poll::Pending,
                })
                .await;
            }
            Subject::Share(acquisition) => acquisition.until_lost().await,
            Subject::Test { revoked: true } => {}
            Subject::Test { revoked: false } => pending().await,
        }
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
