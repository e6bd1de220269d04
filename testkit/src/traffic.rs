use std::{
    any::Any,
    collections::{BTreeMap, VecDeque},
    fmt::Debug,
    sync::Arc,
};

use ottla_protocol::{ApiKey, Request};
use tokio::time::Instant;

pub(crate) trait Body: Any + Debug + Send + Sync {}

impl<R: Request> Body for R {}

/// A request as a broker received it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Received {
    /// When the broker began to work on it.
    pub at: Instant,
    /// The broker.
    pub broker: i32,
    /// The [id](crate::Connection::id) of its connection.
    pub connection: u64,
    /// The label of the [`Link`](crate::Link) that it came over.
    pub label: Option<Arc<str>>,
    /// The client id in its header.
    pub client_id: Option<String>,
    /// Its API.
    pub api_key: ApiKey,
    /// Its version.
    pub version: i16,
    pub(crate) body: Arc<dyn Body>,
}

impl Received {
    /// The request itself, if it is an `R`.
    pub fn body<R: Request>(&self) -> Option<&R> {
        (&*self.body as &dyn Any).downcast_ref()
    }
}

#[derive(Default)]
pub(crate) struct Traffic {
    pub(crate) counts: BTreeMap<ApiKey, usize>,
    pub(crate) log: VecDeque<Received>,
}

impl Traffic {
    pub(crate) fn record(&mut self, received: Received, keep: usize) {
        *self.counts.entry(received.api_key).or_default() += 1;
        self.log.push_back(received);
        if self.log.len() > keep {
            self.log.pop_front();
        }
    }
}
