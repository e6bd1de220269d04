//! Cancelling a call.

use std::{future::poll_fn, pin::pin, task::Poll, time::Duration};

use fastrand::Rng;
use tokio::time::timeout;

use crate::dice::{Dice, ms};

/// When a call is dropped.
#[derive(Clone, Copy)]
pub(crate) struct Patience {
    time: Duration,
    /// How often it may be found waiting, which reaches await points that take no time.
    waits: u32,
}

impl Patience {
    pub(crate) fn time(time: Duration) -> Self {
        Self { time, waits: u32::MAX }
    }

    /// Gives up soon, or at one of the call's first await points.
    pub(crate) fn short(rng: &mut Rng) -> Self {
        match rng.bool() {
            true => Self { time: ms(400), waits: rng.u32(..4) },
            false => Self::time(rng.time(400)),
        }
    }

    pub(crate) async fn with<T>(mut self, call: impl Future<Output = T>) -> Option<T> {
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
