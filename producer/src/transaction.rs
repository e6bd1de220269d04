//! The producer of records that become visible together, or not at all.

use std::{borrow::Borrow, collections::BTreeMap, fmt, sync::Arc};

use ottla_client::{CommitOffset, GroupMetadata};
use ottla_protocol::TopicPartition;
use tokio::time::{Instant, timeout};

use crate::{
    Delivery, Error, Health, Message, ProducerConfig, Stats,
    session::Session,
    state::{Decision, Offsets, Ticket},
};

/// Writes records, and a group's offsets, in [`Transaction`]s. One is open at a time.
///
/// ```
/// use ottla_producer::{Message, ProducerConfig, TransactionalProducer};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let cluster = ottla_testkit::Cluster::builder().listen()?;
/// # cluster.create_topic("debits", 1);
/// # cluster.create_topic("credits", 1);
/// # let servers = cluster.bootstrap_servers();
/// let config = ProducerConfig::new(servers).transactional_id("ledger-1");
/// let producer = TransactionalProducer::connect(config).await?;
///
/// let transaction = producer.begin().await?;
/// transaction.send(Message::to("debits").key("ann").value("10")).await?;
/// transaction.send(Message::to("credits").key("bob").value("10")).await?;
/// transaction.commit().await?;
/// # Ok(producer.close().await?)
/// # }
/// ```
#[derive(Clone)]
pub struct TransactionalProducer(Arc<Session>);

impl TransactionalProducer {
    /// Reaches the cluster and takes the `transactional.id` over: an earlier producer with that id
    /// is fenced, and its open transaction is aborted.
    ///
    /// # Errors
    /// If a setting is wrong or `transactional.id` is missing, the login or the id is refused, or
    /// `default.api.timeout.ms` passes.
    #[doc(alias = "init_transactions", alias = "initTransactions")]
    pub async fn connect(config: impl Into<ProducerConfig>) -> Result<Self, Error> {
        let settings = config.into().into_settings()?;
        if settings.transactional_id.is_none() {
            let problem = "is required: a name that this instance keeps over restarts";
            return Err(ottla_client::Error::config("transactional.id", problem).into());
        }
        Session::connect(settings).await.map(Self)
    }

    /// Begins a transaction, once the last one has ended. Cancel-safe.
    ///
    /// # Errors
    /// If the producer is fenced or closed, or `max.block.ms` passes.
    #[doc(alias = "begin_transaction", alias = "beginTransaction")]
    pub async fn begin(&self) -> Result<Transaction, Error> {
        let shared = &self.0.shared;
        let limit = shared.settings.max_block.0;
        let ticket = timeout(limit, shared.until(|state| state.begin().transpose())).await;
        let late = |_| Error::timeout("begin", limit, shared.with(|state| state.begin_delay()));
        Ok(Transaction { ticket: ticket.map_err(late)??, session: Arc::clone(&self.0) })
    }

    /// Aborts a transaction that is still open, waits for one that is ending, and disconnects. It
    /// takes at most `close.timeout.ms`, and goes on if it is cancelled.
    ///
    /// # Errors
    /// If a commit has failed after its caller stopped waiting.
    pub async fn close(&self) -> Result<(), Error> {
        self.0.close().await
    }

    /// As [`Producer::partition_count`](crate::Producer::partition_count).
    ///
    /// # Errors
    /// If the topic is missing or denied, or `default.api.timeout.ms` passes.
    pub async fn partition_count(&self, topic: impl AsRef<str>) -> Result<i32, Error> {
        self.0.partition_count(topic.as_ref()).await
    }

    /// Fails if the brokers are too old for groups to refuse the offsets of a former member.
    #[doc(hidden)]
    pub fn check_group_fencing(&self) -> Result<(), Error> {
        if self.0.shared.with(|state| state.is_at_least_2_5()) {
            return Ok(());
        }
        let problem = "exactly-once processing needs Kafka 2.5, whose groups can fence a zombie";
        Err(ottla_client::Error::unsupported("(the transaction's coordinator)", problem).into())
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

impl fmt::Debug for TransactionalProducer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let id = &self.0.shared.settings.transactional_id;
        f.debug_struct("TransactionalProducer")
            .field("transactional_id", id)
            .finish_non_exhaustive()
    }
}

/// Records and offsets that take effect together. Dropping it aborts.
///
/// Deliveries need not be awaited: if any record fails, so does [`commit`](Self::commit).
#[must_use = "a transaction that is dropped is aborted"]
pub struct Transaction {
    session: Arc<Session>,
    ticket: Ticket,
}

impl Transaction {
    /// As [`Producer::send`](crate::Producer::send). A record that this refuses is not part of the
    /// transaction, and does not keep it from committing.
    ///
    /// # Errors
    /// As `Producer::send`, and [`Error::Aborted`] if the transaction can no longer commit.
    pub async fn send<'a>(&self, message: impl Borrow<Message<'a>>) -> Result<Delivery, Error> {
        self.session.send(message.borrow()).await
    }

    /// As [`send`](Self::send), but never waits.
    ///
    /// # Errors
    /// As `send`, and [`Error::BufferFull`] if there is no room.
    pub fn try_send<'a>(&self, message: impl Borrow<Message<'a>>) -> Result<Delivery, Error> {
        self.session.try_send(message.borrow())
    }

    /// Makes a group's offsets part of the transaction. Each is that of the **next** record to read.
    ///
    /// Take `group` from the consumer when the records are read. If the member has been dropped
    /// from the group since, the commit fails, and so a successor never repeats its output.
    ///
    /// # Errors
    /// If an offset is negative, or the transaction can no longer commit.
    #[doc(alias = "send_offsets_to_transaction", alias = "sendOffsetsToTransaction")]
    pub fn send_offsets(
        &self,
        offsets: impl IntoIterator<Item = (impl Borrow<TopicPartition>, impl Into<CommitOffset>)>,
        group: &GroupMetadata,
    ) -> Result<(), Error> {
        let offsets: BTreeMap<TopicPartition, CommitOffset> = offsets
            .into_iter()
            .map(|(name, offset)| (name.borrow().clone(), offset.into()))
            .collect();
        for (name, offset) in &offsets {
            ottla_client::wire::check_topic(name.topic())?;
            if offset.offset() < 0 {
                return Err(Error::usage(format!(
                    "offset {} of {name} is negative",
                    offset.offset()
                )));
            }
        }
        let offsets = Offsets { group: group.clone(), offsets };
        self.session.shared.with(|state| state.add_offsets(offsets))
    }

    /// Fails if the transaction is already known not to commit, so that long work can stop early.
    ///
    /// # Errors
    /// What [`send`](Self::send) would give for that reason.
    pub fn check(&self) -> Result<(), Error> {
        self.session.shared.with(|state| state.check_writable())
    }

    /// A test of whether this transaction has committed, which outlives it. "No" is final once the
    /// next has begun.
    #[doc(hidden)]
    pub fn commit_witness(&self) -> Box<dyn Fn() -> bool + Send + Sync> {
        let ticket = self.ticket.clone();
        Box::new(move || ticket.has_committed())
    }

    /// Waits for every record, and commits.
    ///
    /// Once it has been polled, the commit runs to its end even if this is cancelled. A failure then
    /// comes out of [`close`](TransactionalProducer::close).
    ///
    /// # Errors
    /// - [`Error::Aborted`] if a record or the offsets failed. Nothing took effect, and the producer
    ///   can begin again.
    /// - An error [in doubt](Error::is_in_doubt) if the coordinator has not answered within
    ///   `default.api.timeout.ms`. The producer keeps asking, and `begin` waits for that.
    /// - A [fatal](Error::is_fatal) error, such as [`Error::Fenced`].
    #[doc(alias = "commit_transaction", alias = "commitTransaction")]
    pub async fn commit(self) -> Result<(), Error> {
        self.session.shared.with(|state| {
            state
                .check_running()
                .map(|()| state.decide(Some(&self.ticket), Decision::Commit, Instant::now()))
        })?;
        self.session.drain().await;
        self.outcome("commit").await.map_err(Error::in_doubt)?
    }

    /// Discards the transaction, and waits until the coordinator has recorded that. It goes on if
    /// it is cancelled.
    ///
    /// # Errors
    /// If the producer is fenced, or `default.api.timeout.ms` passes. The transaction is never
    /// committed, whatever the error.
    #[doc(alias = "abort_transaction", alias = "abortTransaction")]
    pub async fn abort(self) -> Result<(), Error> {
        self.request_abort();
        self.outcome("abort").await??;
        self.session.shared.with(|state| state.check_not_failed())
    }

    fn request_abort(&self) {
        let shared = &self.session.shared;
        shared.with(|state| state.decide(Some(&self.ticket), Decision::Abort, Instant::now()));
    }

    /// The outer error is the caller's own deadline.
    async fn outcome(&self, call: &'static str) -> Result<Result<(), Error>, Error> {
        let shared = &self.session.shared;
        let limit = shared.settings.api_timeout;
        let outcome = timeout(limit, shared.until(|state| state.take_outcome(&self.ticket))).await;
        outcome.map_err(|_| self.session.timed_out(call, limit))
    }
}

/// The first decision stands, so this changes nothing after `commit` has begun.
impl Drop for Transaction {
    fn drop(&mut self) {
        self.request_abort();
    }
}

impl fmt::Debug for Transaction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transaction").finish_non_exhaustive()
    }
}
