//! How workers say what has become of a share group's record.

use std::{
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use ottla_protocol::TopicPartition;

use super::acquisition::{AckType, Acquisition};
use crate::Error;

/// The right to accept, release or reject one record of a share group, from any task or thread.
///
/// The consumer renews the record's lock for as long as this lives, up to `lock.renewal.max.ms`.
/// Dropping it releases the record. No method blocks or needs a runtime.
#[must_use = "dropping the ack releases its record, which spends one of the record's deliveries"]
#[doc(alias = "AcknowledgeType")]
pub struct ShareAck {
    /// `None` only once it has moved to the [`Confirmation`].
    acquisition: Option<Arc<Acquisition>>,
    slot: usize,
}

const UNSPENT: &str = "an ack has its acquisition until it is consumed";

impl ShareAck {
    #[inline]
    pub(super) fn new(acquisition: Arc<Acquisition>, slot: usize) -> Self {
        Self { acquisition: Some(acquisition), slot }
    }

    pub(crate) fn acquisition(&self) -> &Arc<Acquisition> {
        self.acquisition.as_ref().expect(UNSPENT)
    }

    /// The record was processed, and is not to be delivered again.
    #[inline]
    #[doc(alias = "ack", alias = "acknowledge", alias = "done")]
    pub fn accept(self) -> Confirmation {
        self.send(AckType::Accept)
    }

    /// The record is to be delivered again, to any member. If it has reached the group's
    /// `share.delivery.count.limit`, the broker treats it as rejected instead.
    #[inline]
    #[doc(alias = "nack")]
    pub fn release(self) -> Confirmation {
        self.send(AckType::Release)
    }

    /// The record cannot be processed. The broker **discards** it, unless the group has a
    /// dead-letter topic.
    #[inline]
    pub fn reject(self) -> Confirmation {
        self.send(AckType::Reject)
    }

    #[inline]
    fn send(mut self, ack_type: AckType) -> Confirmation {
        let (acquisition, slot) = (self.acquisition.take().expect(UNSPENT), self.slot);
        acquisition.ack(slot..slot + 1, ack_type);
        Confirmation { acquisition, slot, answer: None }
    }

    /// How often the group has been given the record, counting this time.
    #[doc(alias = "deliveryCount")]
    pub fn delivery_count(&self) -> u16 {
        self.acquisition().delivery_count()
    }

    /// Whether the record's lock is known to be gone. Any ack then fails, and another member may
    /// have the record already.
    pub fn is_lost(&self) -> bool {
        self.acquisition().loss().is_some()
    }

    /// The record's partition.
    pub fn topic_partition(&self) -> &TopicPartition {
        self.acquisition().partition()
    }

    /// The record's offset.
    pub fn offset(&self) -> i64 {
        self.acquisition().offset(self.slot)
    }
}

impl Drop for ShareAck {
    #[inline]
    fn drop(&mut self) {
        if let Some(acquisition) = &self.acquisition {
            acquisition.ack(self.slot..self.slot + 1, AckType::Release);
        }
    }
}

impl fmt::Debug for ShareAck {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ShareAck")
            .field("partition", self.topic_partition())
            .field("offset", &self.offset())
            .field("delivery_count", &self.delivery_count())
            .field("lost", &self.is_lost())
            .finish()
    }
}

/// The broker's answer to one [`ShareAck`]. Await it, or drop it: the ack is sent either way.
///
/// It gives [`Error::AckFailed`] if the ack did not take effect, or may not have. An accept or a
/// reject that fails also comes out of `poll`, `flush` or `close`. Awaiting it by reference is
/// cancel-safe.
pub struct Confirmation {
    acquisition: Arc<Acquisition>,
    slot: usize,
    /// Made at the first poll, since most confirmations are dropped unread.
    answer: Option<Pin<Box<dyn Future<Output = Answer> + Send + Sync>>>,
}

type Answer = Result<(), Error>;

impl Future for Confirmation {
    type Output = Result<(), Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { acquisition, slot, answer } = self.get_mut();
        let answer = answer.get_or_insert_with(|| {
            let (acquisition, slot) = (Arc::clone(acquisition), *slot);
            Box::pin(async move { acquisition.confirmation(slot).await })
        });
        answer.as_mut().poll(cx)
    }
}

impl fmt::Debug for Confirmation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Confirmation")
            .field("partition", self.acquisition.partition())
            .field("offset", &self.acquisition.offset(self.slot))
            .finish()
    }
}
