//! Tracked records as a `Stream`.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
};

use futures_core::{FusedStream, Stream, future::BoxFuture};

use super::{Consumer, polling::PollStep};
use crate::{
    Ack, OwnedRecord,
    error::{Error, Failure},
    partitions::PollLimits,
};

const ONE_TRACKED: PollLimits = PollLimits { records: 1, tracked: true };

impl Consumer {
    /// The records of [`poll_tracked`](Self::poll_tracked), one at a time.
    ///
    /// There is no untracked stream, because combinators such as `buffer_unordered` read ahead,
    /// which would count as finishing. The stream holds no record itself, so dropping it loses none.
    /// It goes on after an error, and ends after a [fatal](Error::is_fatal) one or a misuse.
    pub fn stream(&mut self) -> RecordStream<'_> {
        RecordStream(Step::Ready(self))
    }
}

/// The stream of [`Consumer::stream`]. Waiting for its next item is cancel-safe.
#[must_use = "streams do nothing unless polled"]
#[doc(alias = "MessageStream")]
pub struct RecordStream<'a>(Step<'a>);

enum Step<'a> {
    Ready(&'a mut Consumer),
    /// Only waiting allocates.
    Waiting(BoxFuture<'a, (&'a mut Consumer, Result<(), Error>)>),
    Ended,
}

impl Stream for RecordStream<'_> {
    type Item = Result<(OwnedRecord, Ack), Error>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        loop {
            let (consumer, outcome) = match std::mem::replace(&mut self.0, Step::Ended) {
                Step::Ended => return Poll::Ready(None),
                Step::Ready(consumer) => match consumer.step(ONE_TRACKED) {
                    Ok(PollStep::Taken) => (consumer, Ok(())),
                    Err(failure) => (consumer, Err(failure.into_error())),
                    Ok(_) => {
                        self.0 = Step::Waiting(Box::pin(async move {
                            let outcome =
                                consumer.take(ONE_TRACKED).await.map_err(Failure::into_error);
                            (consumer, outcome)
                        }));
                        continue;
                    }
                },
                Step::Waiting(mut waiting) => match waiting.as_mut().poll(cx) {
                    Poll::Ready(taken) => taken,
                    Poll::Pending => {
                        self.0 = Step::Waiting(waiting);
                        return Poll::Pending;
                    }
                },
            };
            let item = outcome.map(|()| consumer.pop_tracked()).transpose();
            let ends = |error: &Error| error.is_fatal() || matches!(error, Error::Usage { .. });
            if !matches!(&item, Some(Err(error)) if ends(error)) {
                self.0 = Step::Ready(consumer);
            }
            return Poll::Ready(item);
        }
    }
}

impl FusedStream for RecordStream<'_> {
    fn is_terminated(&self) -> bool {
        matches!(self.0, Step::Ended)
    }
}

impl fmt::Debug for RecordStream<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RecordStream").finish_non_exhaustive()
    }
}
