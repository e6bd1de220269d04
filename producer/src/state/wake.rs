//! Whom a change concerns. They are woken after the lock is released.

use std::{sync::Arc, task::Waker};

use tokio::sync::Notify;

#[derive(Default)]
pub(crate) struct Wake {
    pub(crate) deliveries: Vec<Waker>,
    pub(crate) senders: Vec<Arc<Notify>>,
    /// Calls of `send` that wait for memory.
    pub(crate) room: bool,
    /// Everything else: the metadata, timer and coordinator tasks, and calls that wait for them.
    pub(crate) control: bool,
}

impl Wake {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.deliveries.is_empty() && self.senders.is_empty() && !self.room && !self.control
    }
}
