//! Keeps the metadata fresh, from whichever broker answers.

use std::{
    collections::{BTreeSet, VecDeque},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};

use ottla_protocol::{
    ErrorCode,
    messages::{MetadataRequest, MetadataRequestTopic},
};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep, timeout_at},
};
use tracing::Instrument;

use super::{Metadata, MetadataStore, Refreshed};
use crate::{Cause, Error, Failure, address::BrokerAddress, net::Link, trace::event};

/// The head start of each bootstrap address over the next.
const STAGGER: Duration = Duration::from_millis(200);

/// How long one broker is relied on. One that is cut off from its controller goes on answering, with
/// what it last knew, and nothing in its replies shows that.
const ROTATE_AFTER: Duration = Duration::from_secs(5);

/// Sends a store's metadata requests, when they are asked for and every `metadata.max.age.ms`.
pub struct Refresher<S> {
    store: Arc<S>,
    link: Link,
    broker: BrokerAddress,
    /// When it first answered.
    relied_on_since: Option<Instant>,
    /// Whom to ask next, if `broker` fails.
    candidates: VecDeque<BrokerAddress>,
    answered_at: Instant,
}

/// Tries the bootstrap addresses until one answers, all refuse, or `default.api.timeout.ms` is up.
pub async fn bootstrap<S: MetadataStore>(store: &Arc<S>) -> Result<Refresher<S>, Error> {
    let settings = store.dialer().settings();
    let mut addresses = settings.bootstrap_servers.to_vec();
    store.dialer().rng().shuffle(&mut addresses);
    let mut attempts = JoinSet::new();
    for (place, broker) in (0..).zip(addresses) {
        let refresher = Refresher {
            store: Arc::clone(store),
            link: Link::for_metadata(store.dialer()),
            broker,
            relied_on_since: None,
            candidates: VecDeque::new(),
            answered_at: Instant::now(),
        };
        attempts.spawn(refresher.attempt(STAGGER * place).in_current_span());
    }
    let (limit, mut backoff) = (settings.api_timeout, store.dialer().backoff());
    let mut deadline = Instant::now() + limit;
    let (mut refusal, mut outage) = (None, None);
    while let Ok(Some(outcome)) = timeout_at(deadline, attempts.join_next()).await {
        let panic = |error| Error::Internal { task: "metadata", cause: Cause::new(error) };
        match outcome.map_err(panic)? {
            (refresher, Ok(())) => return Ok(refresher),
            (refresher, Err(Failure::Retriable(error))) => {
                if outage.is_none() {
                    event!(settings, Warn, error = display(&error), limit = debug(limit);
                        "still trying to connect");
                }
                outage = Some(error);
                attempts.spawn(refresher.attempt(backoff.next()).in_current_span());
            }
            (_, Err(Failure::Persistent(error))) => {
                // The cluster is up, so the other addresses get time for one attempt only.
                deadline = deadline.min(Instant::now() + settings.connection_setup_timeout);
                refusal.get_or_insert(error);
            }
        }
    }
    Err(refusal.or(outage).unwrap_or(Error::Timeout { call: "connect", limit, cause: None }))
}

impl<S: MetadataStore> Refresher<S> {
    async fn attempt(mut self, delay: Duration) -> (Self, Result<(), Failure>) {
        if !delay.is_zero() {
            sleep(delay).await;
        }
        let outcome = self.refresh().await;
        (self, outcome)
    }

    /// Every client runs this for as long as it lives, so it also frees the idle buffers.
    pub async fn run(self) -> Infallible {
        let buffers = self.store.dialer().buffers();
        tokio::select! {
            biased;
            never = self.keep_fresh() => never,
            never = buffers.free_idle() => never,
        }
    }

    async fn keep_fresh(mut self) -> Infallible {
        let store = Arc::clone(&self.store);
        let settings = store.dialer().settings();
        let mut pace = store.dialer().backoff();
        let mut asked_at = Instant::now();
        if settings.rebootstrap_trigger.is_none() {
            // Reconnecting to the bootstrap address would be a rebootstrap.
            self.move_on(false);
        }
        loop {
            let stale_at = self.answered_at + settings.metadata_max_age;
            let wanted =
                store.until_metadata(|metadata| metadata.refresh_is_wanted().then_some(()));
            let _ = timeout_at(stale_at, wanted).await;

            // Requests that keep coming are retries, and slow down.
            if asked_at.elapsed() > 2 * settings.retry_backoff_max {
                pace.reset();
            }
            let urgent =
                store.until_metadata(|metadata| metadata.refresh_is_urgent().then_some(()));
            if timeout_at(asked_at + pace.next(), urgent).await.is_ok() {
                pace.reset();
            } else if self.relied_on_since.is_some_and(|since| since.elapsed() >= ROTATE_AFTER) {
                self.move_on(false);
            }
            asked_at = Instant::now();
            match self.refresh().await {
                Ok(()) => self.candidates.clear(),
                Err(failure) => {
                    store.with_metadata(Metadata::request_refresh);
                    store.refresh_failed(failure);
                    self.move_on(true);
                    continue;
                }
            }
            if store.with_metadata(|metadata| metadata.needs_second_opinion()) {
                self.move_on(false);
            }
        }
    }

    /// Goes to the next known broker, and to the bootstrap addresses once they have all failed.
    fn move_on(&mut self, failed: bool) {
        let settings = self.store.dialer().settings();
        let trigger = settings.rebootstrap_trigger.filter(|_| failed);
        if trigger.is_some_and(|limit| self.answered_at.elapsed() >= limit) {
            self.answered_at = Instant::now();
            self.rebootstrap();
        }
        if self.candidates.is_empty() {
            let mut known: Vec<_> = self.store.with_metadata(|metadata| {
                metadata.brokers().values().map(|broker| broker.address.clone()).collect()
            });
            self.store.dialer().rng().shuffle(&mut known);
            known.sort_by_key(|address| *address == self.broker);
            self.candidates.extend(known);
            if trigger.is_some() {
                self.candidates
                    .extend(self.store.dialer().settings().bootstrap_servers.iter().cloned());
            }
        }
        if let Some(next) = self.candidates.pop_front() {
            (self.broker, self.relied_on_since) = (next, None);
        }
    }

    fn rebootstrap(&mut self) {
        event!(self.store.dialer().settings(), Info; "returning to the bootstrap addresses");
        self.link.disconnect();
        self.candidates =
            self.store.dialer().settings().bootstrap_servers.iter().cloned().collect();
    }

    async fn refresh(&mut self) -> Result<(), Failure> {
        let settings = self.store.dialer().settings();
        let connection = self.link.connect(&self.broker).await;
        let (id, wanted) = self.store.begin_refresh();
        let connection = connection?;
        let topic =
            |name: &String| MetadataRequestTopic { name: Some(name.clone()), ..Default::default() };
        let request = MetadataRequest {
            topics: (!wanted.all).then(|| wanted.names.iter().map(topic).collect()),
            allow_auto_topic_creation: settings.allow_auto_create_topics && !wanted.all,
            ..Default::default()
        };
        let version = connection.version::<MetadataRequest>()?;
        let mut reply = connection.call(&request, version, Duration::ZERO).await?;
        if wanted.all && reply.error_code.is_ok() {
            // A list of all topics leaves out those that are denied, as if they did not exist.
            let listed: BTreeSet<_> = reply.topics.iter().flat_map(|it| &it.name).collect();
            let omitted: Vec<_> =
                wanted.names.iter().filter(|name| !listed.contains(name)).map(topic).collect();
            if !omitted.is_empty() {
                let request = MetadataRequest { topics: Some(omitted), ..request };
                reply
                    .topics
                    .extend(connection.call(&request, version, Duration::ZERO).await?.topics);
            }
        }

        let code = reply.error_code;
        if !code.is_ok() || reply.brokers.is_empty() {
            let what = if code.is_ok() { "no brokers".to_owned() } else { code.to_string() };
            let error = Error::protocol(&self.broker, format!("its metadata has {what}"));
            if code == ErrorCode::REBOOTSTRAP_REQUIRED && settings.rebootstrap_trigger.is_some() {
                self.rebootstrap();
            }
            return Err(Failure::Retriable(error));
        }
        self.store.dialer().cluster_check().adopt(&self.broker, &reply)?;
        self.answered_at = Instant::now();
        self.relied_on_since.get_or_insert(self.answered_at);
        self.store.finish_refresh(Refreshed { id, wanted, reply, version, at: self.answered_at });
        Ok(())
    }
}
