//! What both kinds of producer do: connect, take records, and close.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use ottla_client::Failure;
use ottla_protocol::records::BatchWriter;
use tokio::{
    task::coop::consume_budget,
    time::{Instant, timeout, timeout_at},
};

use crate::{
    Delivery, Error, Message,
    config::{Settings, values::Partitioning},
    partitioner::{self, Route},
    shared::Shared,
    state::{Declined, Offer},
    tasks,
};

/// The application's hold on a producer. When it is dropped, the producer closes in the background.
pub(crate) struct Session {
    pub(crate) shared: Arc<Shared>,
}

impl Session {
    pub(crate) async fn connect(settings: Settings) -> Result<Arc<Self>, Error> {
        let limit = settings.api_timeout;
        let deadline = Instant::now() + limit;
        let session = Self { shared: Shared::new(settings)? };
        tasks::start(&session.shared).await?;
        let connected = timeout_at(deadline, session.shared.until(|state| state.connected())).await;
        connected.map_err(|_| session.timed_out("connect", limit))??;
        Ok(Arc::new(session))
    }

    pub(crate) fn timed_out(&self, call: &'static str, limit: Duration) -> Error {
        Error::timeout(call, limit, self.shared.with(|state| state.root_cause()))
    }

    #[inline]
    pub(crate) fn try_send(&self, message: &Message<'_>) -> Result<Delivery, Error> {
        let settings = &self.shared.settings;
        let route = match (message.partition, &settings.partitioning) {
            (Some(number), _) => Route::Partition(number),
            (None, Partitioning::BuiltIn(it)) => {
                it.hash(message.key.get()).map_or(Route::Any, Route::Hash)
            }
            (None, Partitioning::Custom(_)) => Route::Undecided,
        };
        let timestamp = message.timestamp.unwrap_or_else(now_in_millis);
        let mut offer = Offer { message, fields: message.fields(), timestamp, route };
        let size = BatchWriter::HEADER_SIZE + offer.fields.max_size();
        if size > settings.record_limit().0
            || timestamp < 0
            || message.partition.is_some_and(i32::is_negative)
        {
            return Err(refusal(settings, message, size));
        }
        loop {
            match self.shared.with(|state| state.append(&offer, Instant::now)) {
                Ok(delivery) => return Ok(delivery),
                Err(Declined::NoRoom) => return Err(Error::BufferFull),
                Err(Declined::Failed(error)) => return Err(*error),
                Err(Declined::Undecided(count)) => {
                    offer.route = partitioner::ask(&settings.partitioning, message, count)?;
                }
            }
        }
    }

    #[inline]
    pub(crate) async fn send(&self, message: &Message<'_>) -> Result<Delivery, Error> {
        // A loop of sends that always find room must still let the senders run.
        consume_budget().await;
        match self.try_send(message) {
            // Boxed, so that this rare and large future does not burden every call.
            Err(Error::BufferFull) => Box::pin(self.send_when_there_is_room(message)).await,
            outcome => outcome,
        }
    }

    async fn send_when_there_is_room(&self, message: &Message<'_>) -> Result<Delivery, Error> {
        let limit = self.shared.settings.max_block.0;
        let deadline = Instant::now() + limit;
        loop {
            let released = self.shared.room.notified();
            match self.try_send(message) {
                Err(Error::BufferFull) => {}
                outcome => return outcome,
            }
            // A signal that is always ready would keep the timeout from ever being looked at.
            if Instant::now() >= deadline || timeout_at(deadline, released).await.is_err() {
                let cause = self.shared.with(|state| state.root_cause());
                return Err(Error::timeout("send", limit, cause.or(Some(Error::BufferFull))));
            }
        }
    }

    /// Waits until every record that was taken before has an outcome.
    pub(crate) async fn drain(&self) {
        for receipt in self.shared.with(|state| state.flush(Instant::now())) {
            receipt.settled().await;
        }
    }

    pub(crate) async fn partition_count(&self, topic: &str) -> Result<i32, Error> {
        let Shared { settings, control, .. } = &*self.shared;
        let missing_at = Instant::now() + settings.missing_topic_timeout;
        let (mut first_refresh, mut last) = (None, None);
        let count = self.shared.wait(control, |state, now| {
            let failure = match state.partition_count(topic, now) {
                Ok(Err(failure)) => failure,
                Ok(Ok(count)) => return Ok(Ok(count as i32)),
                Err(error) => return Ok(Err(error)),
            };
            // What was known before this call may be out of date.
            let fresh = *first_refresh.get_or_insert_with(|| state.metadata.request_refresh());
            match failure.filter(|_| state.metadata.has_refreshed(fresh)) {
                Some(Failure::Persistent(error))
                    if now >= missing_at || !matches!(error, Error::UnknownTopic { .. }) =>
                {
                    return Ok(Err(error));
                }
                failure => last = failure.map(Failure::into_error),
            }
            Err(None)
        });
        let limit = settings.api_timeout;
        timeout(limit, count).await.unwrap_or_else(|_| {
            let cause = self.shared.with(|state| state.root_cause());
            Err(Error::timeout("partition_count", limit, cause.or(last)))
        })
    }

    pub(crate) async fn close(&self) -> Result<(), Error> {
        self.shared.with(|state| state.close(Instant::now()));
        self.shared.wait(&self.shared.control, |state, now| state.stopped(now)).await;
        self.shared.with(|state| state.take_unreported())
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.shared.with(|state| state.close(Instant::now()));
    }
}

#[inline]
fn now_in_millis() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64)
}

/// Why a message cannot be sent as it is.
#[cold]
fn refusal(settings: &Settings, message: &Message<'_>, size: usize) -> Error {
    let (limit, setting) = settings.record_limit();
    match (message.timestamp, message.partition) {
        (Some(timestamp @ ..0), _) => {
            Error::usage(format!("the timestamp {timestamp} is negative"))
        }
        (_, Some(number @ ..0)) => Error::usage(format!(
            "the partition {number} is negative; leave it out to have one chosen"
        )),
        _ => Error::RecordTooLarge { topic: message.topic.to_string(), size, setting, limit },
    }
}
