//! The share consumer: connecting, polling and closing.

use std::{collections::BTreeSet, fmt, sync::Arc};

use ottla_assignor::Partitions;
use ottla_client::{metadata, wire};
use tokio::{
    task::JoinSet,
    time::{Instant, timeout, timeout_at},
};
use tracing::Instrument;

use super::{
    ShareConsumerConfig, ShareRecords,
    config::Settings,
    fetch, heartbeat,
    shared::Shared,
    state::{Phase, State},
    window,
};
use crate::error::{Cause, Error, Failure};

/// A member of a share group, which uses topics as a queue of jobs. It needs Kafka 4.2, or 4.1
/// without the renewal of locks.
///
/// Any number of members read the same partitions, in no order. The broker locks each record for
/// the member that gets it, until that member accepts, releases or rejects it.
///
/// ```
/// use ottla_consumer::{ShareConsumer, ShareConsumerConfig};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let cluster = ottla_testkit::Cluster::builder().listen()?;
/// # cluster.create_topic("jobs", 1);
/// # cluster.share_group("workers").set_config("share.auto.offset.reset", "earliest");
/// # cluster.partition("jobs", 0).append(["resize"]);
/// # let servers = cluster.bootstrap_servers();
/// let config = ShareConsumerConfig::new(servers).group_id("workers");
/// let mut consumer = ShareConsumer::connect(config).await?;
/// consumer.subscribe(["jobs"])?;
///
/// for (record, ack) in consumer.poll().await? {
///     assert_eq!((record.value(), ack.delivery_count()), (Some(&b"resize"[..]), 1));
///     ack.accept();
/// }
/// consumer.close().await?;
/// # assert_eq!(cluster.share_group("workers").start_offset("jobs", 0), Some(1));
/// # Ok(())
/// # }
/// ```
///
/// A record has only a few deliveries, and one is spent even if nobody started on it. So records are
/// acquired only while a poll waits: poll when you can start work, and not to fill a queue.
///
/// Dropping a share consumer never blocks. It releases every record whose ack was not yet sent, so a
/// clean exit is [`close`](Self::close).
#[doc(alias = "KafkaShareConsumer")]
pub struct ShareConsumer {
    shared: Arc<Shared>,
    /// The last poll returned an error, so the next looks for records first.
    after_error: bool,
    heartbeat: JoinSet<()>,
    _tasks: JoinSet<()>,
}

impl ShareConsumer {
    /// Checks the settings and reaches one of the bootstrap brokers, as
    /// [`Consumer::connect`](crate::Consumer::connect) does. Cancel-safe.
    pub async fn connect(config: ShareConsumerConfig) -> Result<Self, Error> {
        let shared = Shared::new(config.into_settings()?)?;
        let (client_id, group) = (&shared.settings.client_id, &shared.settings.group_id);
        let span = tracing::info_span!("share_consumer", client_id, group);
        let refresher = metadata::bootstrap(&shared).instrument(span.clone()).await?;
        let (mut heartbeat, mut tasks) = (JoinSet::new(), JoinSet::new());
        span.in_scope(|| {
            shared.spawn(&mut tasks, "metadata", refresher.run());
            shared.spawn(&mut tasks, "share fetch", fetch::run(Arc::clone(&shared)));
            shared.spawn(&mut tasks, "lock window", window::run(Arc::clone(&shared)));
            shared.spawn(&mut heartbeat, "share group", heartbeat::run(Arc::clone(&shared)));
        });
        Ok(Self { shared, after_error: false, heartbeat, _tasks: tasks })
    }

    /// Reads `topics` as a member of the group, which it joins at the next poll.
    ///
    /// This replaces any earlier subscription, and a member with no topics leaves its group. Records
    /// that a poll has returned stay locked, and can still be acked.
    pub fn subscribe(&self, topics: impl IntoIterator<Item: AsRef<str>>) -> Result<(), Error> {
        let topics: BTreeSet<_> = topics.into_iter().map(|it| it.as_ref().to_owned()).collect();
        topics.iter().try_for_each(|topic| wire::check_topic(topic))?;
        self.shared
            .with(|state, now| state.faults.check_fatal().map(|()| state.subscribe(topics, now)))
    }

    /// The partitions that this member fetches from. Other members may have them too.
    pub fn assignment(&self) -> Partitions {
        self.shared.with(|it, _| it.membership.named(&it.metadata).map(|(_, name)| name).collect())
    }

    /// Waits for records, and acquires about as many as the application has lately acked within a
    /// quarter of a second: one at a time for slow jobs, and up to `max.poll.records` for quick ones.
    ///
    /// Unless an error [is fatal](Error::is_fatal) or [misuse](Error::Usage), poll again.
    ///
    /// Cancel-safe: what a fetch brings after that stays locked, for the next poll.
    pub async fn poll(&mut self) -> Result<ShareRecords, Error> {
        self.poll_for(None).await
    }

    /// Like [`poll`](Self::poll), for an application that knows how many `records` it can start now,
    /// such as one for each idle worker. It acquires and returns no more than that. Cancel-safe.
    pub async fn poll_at_most(&mut self, records: usize) -> Result<ShareRecords, Error> {
        if records == 0 {
            return Err(Error::usage("`poll_at_most` needs room for at least 1 record"));
        }
        self.poll_for(Some(records)).await
    }

    async fn poll_for(&mut self, limit: Option<usize>) -> Result<ShareRecords, Error> {
        let (shared, after_error) = (&*self.shared, &mut self.after_error);
        let _polling = Polling(shared);
        let polled = shared.wait(&shared.poll, |state, now| {
            state.collect(now);
            // Records that are here already leave no demand, so that no fetch is sent for them.
            let polled = take(state, limit.unwrap_or(usize::MAX), after_error, now);
            polled.ok_or_else(|| {
                state.want(limit.unwrap_or(state.demand.pace()), now);
                None
            })
        });
        polled.await.map_err(Failure::into_error)
    }

    /// Waits until the brokers have answered every ack that was given before this call, for at most
    /// `default.api.timeout.ms`.
    ///
    /// It returns the oldest [`Error::AckFailed`] that no poll has returned, so `Ok` means that all
    /// other accepts and rejects so far have taken effect. Cancel-safe.
    #[doc(alias = "commitSync", alias = "commit")]
    pub async fn flush(&self) -> Result<(), Error> {
        let (limit, unconfirmed) = self.shared.with(|state, now| {
            state.collect(now);
            (self.shared.settings.api_timeout, state.unconfirmed())
        });
        let answered = async {
            for (acquisition, slot) in unconfirmed {
                // A failure that matters is among the reports.
                drop(acquisition.confirmation(slot).await);
            }
        };
        let is_late = timeout(limit, answered).await.is_err();
        self.outcome("flush", is_late.then_some(limit))
    }

    /// Acquires nothing more, and waits up to `ack.drain.timeout.ms` for the acks that are still
    /// out. Then it sends the last acks, releases all other records and leaves the group, all within
    /// `close.timeout.ms`. It fails as [`flush`](Self::flush) does.
    ///
    /// Cancelling it drops the consumer.
    pub async fn close(self) -> Result<(), Error> {
        self.close_from(Instant::now()).await
    }

    /// Closes, with deadlines that count from `start`.
    pub(crate) async fn close_from(mut self, start: Instant) -> Result<(), Error> {
        let (shared, limit) = (&self.shared, self.shared.settings.close_timeout);
        shared.with(|state, _| state.enter(Phase::Draining));
        let drained = shared.wait(&shared.control, |state, now| {
            state.collect(now);
            let is_waiting = state.leaders().values().any(|it| it.locks.awaits_acks());
            if is_waiting { Err(None) } else { Ok(()) }
        });
        if timeout_at(start + shared.settings.close_drain(), drained).await.is_err() {
            tracing::warn!("closing releases records that were not acked in time");
        }

        shared.with(|state, _| state.enter(Phase::ClosingSessions));
        let closed =
            |it: &mut State| it.leaders().values().all(|it| !it.is_connected()).then_some(());
        let is_late = timeout_at(start + limit, shared.until(closed)).await.is_err();

        shared.with(|state, _| state.end());
        drop(timeout_at(start + limit, self.heartbeat.join_next()).await);
        // An ack that has come since the drain has failed, and this is the last chance to say so.
        shared.with(State::collect);
        self.outcome("close", is_late.then_some(limit))
    }

    fn outcome(
        &self,
        call: &'static str,
        missed: Option<std::time::Duration>,
    ) -> Result<(), Error> {
        self.shared.with(|state, _| match (state.faults.take_failed_ack(), missed) {
            (Some(error), _) => Err(error),
            (None, Some(limit)) => Err(Error::Timeout {
                call,
                limit,
                cause: state.faults.root_cause().map(Cause::new),
            }),
            (None, None) => Ok(()),
        })
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.shared.settings
    }

    /// For a processor: keeps the member in its group, and acquires what `room` allows. That is given
    /// the number of records that have proved to be finished quickly.
    pub(crate) fn offer(&self, room: impl FnOnce(usize) -> usize) {
        let quick = self.shared.with(|state, now| {
            state.collect(now);
            state.demand.pace() - 1
        });
        let records = room(quick);
        self.shared.with(|state, now| state.want(records, now));
    }

    /// For a processor: whatever [`offer`](Self::offer) has brought. With `until_quiet`, it gives
    /// `None` once nothing more can come. Cancel-safe.
    pub(crate) async fn offered(
        &mut self,
        until_quiet: bool,
    ) -> Result<Option<ShareRecords>, Failure> {
        let (shared, after_error) = (&*self.shared, &mut self.after_error);
        let check = |state: &mut State, now| match take(state, usize::MAX, after_error, now) {
            Some(polled) => Ok(polled.map(Some)),
            None if until_quiet && state.is_quiet() => Ok(Ok(None)),
            None => Err(None),
        };
        shared.wait(&shared.poll, check).await
    }
}

/// What a poll returns now, if anything. Errors and records take turns, so neither shuts the other out.
fn take(
    state: &mut State,
    limit: usize,
    after_error: &mut bool,
    now: Instant,
) -> Option<Result<ShareRecords, Failure>> {
    if let Some(error) = state.faults.fatal() {
        return Some(Err(Failure::Persistent(error.clone())));
    }
    if (*after_error || !state.faults.has_report())
        && let Some(records) = state.take_records(limit, now)
    {
        *after_error = false;
        return Some(Ok(records));
    }
    if let Some(report) = state.faults.next_report() {
        *after_error = true;
        return Some(Err(report.failure));
    }
    let problem = "there is nothing to poll; call `subscribe` first";
    state.membership.topics().is_empty().then(|| Err(Failure::Persistent(Error::usage(problem))))
}

/// Notes the end of a poll, however it ends.
struct Polling<'a>(&'a Shared);

impl Drop for Polling<'_> {
    fn drop(&mut self) {
        self.0.with(State::poll_ended);
    }
}

impl Drop for ShareConsumer {
    fn drop(&mut self) {
        self.shared.with(|state, _| {
            state.end();
            state.faults.warn_of_all_unread();
        });
    }
}

impl fmt::Debug for ShareConsumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ShareConsumer")
            .field("group", &self.shared.settings.group())
            .field("member_id", &self.shared.member_id)
            .finish_non_exhaustive()
    }
}
