//! Tracked records as a `Stream`.

use std::{
    borrow::BorrowMut,
    fmt,
    pin::Pin,
    task::{Context, Poll},
};

use futures_core::{FusedStream, Stream, future::BoxFuture};
use tokio::sync::oneshot;

use super::{Consumer, polling::PollStep};
use crate::{
    Ack, ConsumerHandle, OwnedRecord,
    error::{Error, Failure},
    partitions::Loan,
};

type Item = Result<(OwnedRecord, Ack), Error>;

impl Consumer {
    /// The records of [`poll_tracked`](Self::poll_tracked), one at a time.
    ///
    /// There is no untracked stream, because combinators such as `buffer_unordered` read ahead,
    /// which would count as finishing. The stream holds no record itself, so dropping it loses none.
    /// It goes on after an error, and ends after a [fatal](Error::is_fatal) one or a misuse.
    pub fn stream(&mut self) -> RecordStream<'_> {
        RecordStream(Source::Ready(self))
    }

    /// As [`stream`](Self::stream), but it owns the consumer, so it can be returned or stored.
    ///
    /// Dropping it drops the consumer. For a clean exit, take that back with
    /// [`into_consumer`](OwnedRecordStream::into_consumer) and close it.
    pub fn into_stream(self) -> OwnedRecordStream {
        OwnedRecordStream { handle: self.handle(), source: Source::Ready(Box::new(self)) }
    }
}

/// The stream of [`Consumer::stream`]. Waiting for its next item is cancel-safe.
#[must_use = "streams do nothing unless polled"]
#[doc(alias = "MessageStream")]
pub struct RecordStream<'a>(Source<'a, &'a mut Consumer>);

/// The stream of [`Consumer::into_stream`]. Waiting for its next item is cancel-safe.
#[must_use = "streams do nothing unless polled"]
pub struct OwnedRecordStream {
    handle: ConsumerHandle,
    source: Source<'static, Box<Consumer>>,
}

impl OwnedRecordStream {
    /// A handle of the consumer.
    pub fn handle(&self) -> ConsumerHandle {
        self.handle.clone()
    }

    /// Gives the consumer back, at once. Not cancel-safe: cancelling it drops the consumer.
    ///
    /// # Panics
    /// If polling the stream has panicked.
    pub async fn into_consumer(self) -> Consumer {
        *match self.source {
            Source::Ready(consumer) | Source::Ended(consumer) => consumer,
            Source::Waiting(waiting, interrupt) => {
                drop(interrupt);
                waiting.await.0
            }
            Source::Polling => panic!("the stream has panicked, and dropped its consumer"),
        }
    }
}

enum Source<'a, C> {
    Ready(C),
    /// Only waiting allocates. Dropping the sender ends the wait with no record taken.
    Waiting(BoxFuture<'a, (C, Result<(), Failure>)>, oneshot::Sender<()>),
    Polling,
    Ended(C),
}

impl<'a, C: BorrowMut<Consumer> + Send + 'a> Source<'a, C> {
    #[inline]
    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<Item>> {
        if let Self::Ready(consumer) = self
            && let Some(pair) = consumer.borrow_mut().loan.as_mut().and_then(Loan::take_tracked)
        {
            return Poll::Ready(Some(Ok(pair)));
        }
        let (mut consumer, outcome) = loop {
            match std::mem::replace(self, Self::Polling) {
                ended @ (Self::Ended(_) | Self::Polling) => {
                    *self = ended;
                    return Poll::Ready(None);
                }
                Self::Ready(mut consumer) => {
                    let limits = consumer.borrow().limits(1, true);
                    match consumer.borrow_mut().step(limits) {
                        Ok(PollStep::Taken) => break (consumer, Ok(())),
                        Err(failure) => break (consumer, Err(failure)),
                        Ok(_) => *self = Self::wait(consumer),
                    }
                }
                Self::Waiting(mut waiting, interrupt) => match waiting.as_mut().poll(cx) {
                    Poll::Ready(taken) => break taken,
                    Poll::Pending => {
                        *self = Self::Waiting(waiting, interrupt);
                        return Poll::Pending;
                    }
                },
            }
        };
        let item = outcome.map(|()| consumer.borrow_mut().pop_tracked());
        let item = item.map_err(Failure::into_error).transpose();
        let ends = |error: &Error| error.is_fatal() || matches!(error, Error::Usage { .. });
        *self = match matches!(&item, Some(Err(error)) if ends(error)) {
            true => Self::Ended(consumer),
            false => Self::Ready(consumer),
        };
        Poll::Ready(item)
    }

    fn wait(mut consumer: C) -> Self {
        let (interrupt, interrupted) = oneshot::channel();
        let waiting = async move {
            let limits = consumer.borrow().limits(1, true);
            let outcome = tokio::select! {
                biased;
                _ = interrupted => Ok(()),
                taken = consumer.borrow_mut().take(limits) => taken,
            };
            (consumer, outcome)
        };
        Self::Waiting(Box::pin(waiting), interrupt)
    }

    fn has_ended(&self) -> bool {
        matches!(self, Self::Ended(_) | Self::Polling)
    }
}

impl Stream for RecordStream<'_> {
    type Item = Result<(OwnedRecord, Ack), Error>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next(cx)
    }
}

impl Stream for OwnedRecordStream {
    type Item = Result<(OwnedRecord, Ack), Error>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.source.poll_next(cx)
    }
}

impl FusedStream for RecordStream<'_> {
    fn is_terminated(&self) -> bool {
        self.0.has_ended()
    }
}

impl FusedStream for OwnedRecordStream {
    fn is_terminated(&self) -> bool {
        self.source.has_ended()
    }
}

impl fmt::Debug for RecordStream<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RecordStream").finish_non_exhaustive()
    }
}

impl fmt::Debug for OwnedRecordStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("OwnedRecordStream").field(&self.handle).finish()
    }
}
