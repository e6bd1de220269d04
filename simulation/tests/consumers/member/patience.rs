//! Cancelling a call.

use std::{future::poll_fn, pin::pin, task::Poll, time::Duration};

use tokio::time::timeout;

/// When a call is dropped.
#[derive(Clone, Copy)]
pub(super) struct Patience {
    pub(super) time: Duration,
    /// How often it may be found waiting, which reaches await points that take no time.
    pub(super) waits: u32,
}

impl Patience {
    pub(super) async fn with<T>(mut self, call: impl Future<Output = T>) -> Option<T> {
        let (mut call, time) = (pin!(call), self.time);
        let counted = poll_fn(|cx| match call.as_mut().poll(cx) {
            Poll::Pending if self.waits > 0 => {
                self.waits -= 1;
                Poll::Pending
            }
            Poll::Pending => Poll::Ready(None),
            Poll::Ready(value) => Poll::Ready(Some(value)),
        });
        timeout(time, counted).await.ok().flatten()
    }
}
