//! The producer of records that stand on their own.

use std::{borrow::Borrow, fmt, sync::Arc};

use crate::{Delivery, Error, Health, Message, ProducerConfig, Stats, session::Session};

/// Writes records, each once and in the order in which `send` returned.
///
/// Clones are cheap, and share one buffer and one set of connections. End with
/// [`close`](Self::close), which waits for what is left and reports what failed. If the last clone
/// is only dropped, delivery goes on while the runtime lives, and failures are only traced.
#[derive(Clone)]
#[doc(alias = "KafkaProducer", alias = "FutureProducer")]
pub struct Producer(Arc<Session>);

impl Producer {
    /// Reaches the cluster and gets a producer id. It must be called within a tokio runtime, on
    /// which the producer's tasks then run.
    ///
    /// # Errors
    /// If a setting is wrong, the login is refused, or `default.api.timeout.ms` passes.
    pub async fn connect(config: impl Into<ProducerConfig>) -> Result<Self, Error> {
        let settings = config.into().into_settings()?;
        if settings.transactional_id.is_some() {
            let problem = "needs `TransactionalProducer::connect`";
            return Err(ottla_client::Error::config("transactional.id", problem).into());
        }
        Session::connect(settings).await.map(Self)
    }

    /// Copies a message into its partition's batch, and returns its [`Delivery`]. It waits only for
    /// room in `buffer.memory`, and not for the broker.
    ///
    /// Cancel-safe: a call that is dropped has taken nothing.
    ///
    /// # Errors
    /// If the record is too large, no room comes within `max.block.ms`, or the producer is closed.
    /// The record is then not taken.
    #[doc(alias = "produce")]
    pub async fn send<'a>(&self, message: impl Borrow<Message<'a>>) -> Result<Delivery, Error> {
        self.0.send(message.borrow()).await
    }

    /// As [`send`](Self::send), but never waits, so it also works outside the runtime. Pass the
    /// message by reference to keep it for another try.
    ///
    /// # Errors
    /// As `send`, and [`Error::BufferFull`] if there is no room.
    #[inline]
    pub fn try_send<'a>(&self, message: impl Borrow<Message<'a>>) -> Result<Delivery, Error> {
        self.0.try_send(message.borrow())
    }

    /// Sends without lingering, and waits until every record that was taken before this call has an
    /// outcome. `delivery.timeout.ms` bounds that.
    ///
    /// Cancel-safe: failures stay for the next call.
    ///
    /// # Errors
    /// [`Error::Undelivered`] if records have failed, through any clone, and neither their delivery
    /// nor an earlier `flush` has said so.
    pub async fn flush(&self) -> Result<(), Error> {
        self.0.drain().await;
        self.0.shared.with(|state| state.take_unreported())
    }

    /// Takes no more records from any clone, delivers those that it has, and disconnects. What is
    /// left after `close.timeout.ms` fails.
    ///
    /// If it is cancelled, closing goes on, and another call waits for it.
    ///
    /// # Errors
    /// As [`flush`](Self::flush).
    pub async fn close(&self) -> Result<(), Error> {
        self.0.close().await
    }

    /// How many partitions the producer spreads a topic over. Calling it at start-up finds a
    /// misspelled or denied topic early. Cancel-safe.
    ///
    /// # Errors
    /// If the topic is missing or denied, or `default.api.timeout.ms` passes.
    #[doc(alias = "partitionsFor")]
    pub async fn partition_count(&self, topic: impl AsRef<str>) -> Result<i32, Error> {
        self.0.partition_count(topic.as_ref()).await
    }

    /// The producer's figures.
    pub fn stats(&self) -> Stats {
        self.0.shared.stats()
    }

    /// Whether the producer is live and ready, and if not, why. It asks no broker.
    pub fn health(&self) -> Health {
        self.0.shared.health()
    }
}

impl fmt::Debug for Producer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let client_id = &self.0.shared.settings.client_id;
        f.debug_struct("Producer").field("client_id", client_id).finish_non_exhaustive()
    }
}
