//! A task for each broker, which keeps one ShareFetch or ShareAcknowledge in flight.

use std::{collections::BTreeSet, convert::Infallible, sync::Arc, time::Duration};

use ottla_client::{
    metadata::NodeId,
    net::{Connection, Link},
    reaction::Reaction,
};
use ottla_protocol::{
    ApiKey, ErrorCode,
    messages::{ShareAcknowledgeRequest, ShareFetchRequest},
    records::Decoder,
};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep},
};

use super::{
    decode::{Acquired, decode},
    leader::Step,
    shared::Shared,
    state::Answer,
};
use crate::error::{Error, Failure};

/// Stands in for a lock duration that a broker leaves out. It is Kafka's default.
const DEFAULT_LOCK: Duration = Duration::from_secs(30);

/// Gives each broker a task once it leads an assigned partition.
pub(super) async fn run(shared: Arc<Shared>) -> Infallible {
    let (mut tasks, mut started) = (JoinSet::new(), BTreeSet::new());
    loop {
        let node = shared.until(|it| it.leaders().keys().copied().find(|it| started.insert(*it)));
        let node = node.await;
        let decoder = Decoder::new()
            .check_crcs(shared.settings.check_crcs)
            .max_decompressed_bytes(shared.settings.max_decompressed_bytes)
            .buffer_pool(shared.dialer.buffers());
        let link = Link::new(&shared.dialer, "share fetch");
        let task = Task { shared: Arc::clone(&shared), node, link, version: 0, decoder };
        shared.spawn(&mut tasks, "share fetch", task.run());
    }
}

struct Task {
    shared: Arc<Shared>,
    node: NodeId,
    link: Link,
    version: i16,
    decoder: Decoder,
}

impl Task {
    async fn run(mut self) -> Infallible {
        let (shared, node) = (Arc::clone(&self.shared), self.node);
        let mut backoff = shared.dialer.backoff();
        loop {
            let step = shared.wait(&shared.sessions, |state, now| {
                if self.link.connection().is_none() {
                    state.disconnected(node);
                }
                state.next_step(node, now)
            });
            let (step, began) = (step.await, Instant::now());
            let must_pause = match step {
                Step::Connect => self.connect().await.map(|()| false),
                Step::Fetch(request, wait) => self.fetch(request, wait).await,
                Step::Acknowledge(request) => self.acknowledge(request).await,
                Step::Disconnect => {
                    self.link.disconnect();
                    continue;
                }
            };
            let must_pause = must_pause.unwrap_or_else(|failure| {
                let is_connected = self.link.connection().is_some();
                shared.with(|state, now| {
                    state.failed(node, failure, began, now);
                    if !is_connected {
                        state.disconnected(node);
                    }
                });
                true
            });
            if must_pause { sleep(backoff.next()).await } else { backoff.reset() }
        }
    }

    async fn connect(&mut self) -> Result<(), Failure> {
        let address = self.shared.with(|state, _| state.metadata.dial(self.node))?;
        self.version = self.link.connect(&address).await?.version::<ShareFetchRequest>()?;
        self.shared.with(|state, _| state.connected(self.node, self.version));
        Ok(())
    }

    /// The connection that the session lives on. A new one would not have its locks.
    fn connection(&self) -> Result<&Connection, Error> {
        self.link.connection().ok_or_else(|| Error::connection(self.node, "the connection closed"))
    }

    /// Returns whether to pause before the next request.
    async fn fetch(&mut self, request: ShareFetchRequest, wait: Duration) -> Result<bool, Failure> {
        let (group_id, member_id) = self.names();
        let request = ShareFetchRequest { group_id, member_id, ..request };
        let reply = self.connection()?.call(&request, self.version, wait).await;
        let reply = reply.inspect_err(|_| self.link.disconnect())?;
        self.check(reply.error_code, reply.error_message)?;

        let (shared, node) = (&*self.shared, self.node);
        let parts = reply.responses.into_iter().flat_map(|topic| {
            let topic_id = topic.topic_id;
            topic.partitions.into_iter().map(move |part| ((topic_id, part.partition_index), part))
        });
        let parts: Vec<_> = shared.with(|state, _| {
            let session = state.leaders().get(&node).map(|leader| &leader.session);
            parts.filter_map(|(id, part)| Some((id, session?.name(&id)?.clone(), part))).collect()
        });
        let answers = parts.into_iter().map(|(id, name, part)| {
            let (batches, ranges) = (part.records.unwrap_or_default(), &part.acquired_records);
            Answer {
                id,
                ack_code: part.acknowledge_error_code,
                fetch_code: part.error_code,
                acquired: decode(&name, batches, ranges, &mut self.decoder, &shared.sessions),
            }
        });
        let (answers, lock) = (answers.collect(), lock_duration(reply.acquisition_lock_timeout_ms));
        Ok(shared.with(|state, now| state.answered(node, answers, lock, true, now)))
    }

    /// Returns whether to pause before the next request.
    async fn acknowledge(&mut self, request: ShareAcknowledgeRequest) -> Result<bool, Failure> {
        let (group_id, member_id) = self.names();
        let request = ShareAcknowledgeRequest { group_id, member_id, ..request };
        let reply = self.connection()?.call(&request, self.version, Duration::ZERO).await;
        let reply = reply.inspect_err(|_| self.link.disconnect())?;
        self.check(reply.error_code, reply.error_message)?;

        let answers = reply.responses.iter().flat_map(|topic| {
            topic.partitions.iter().map(|part| Answer {
                id: (topic.topic_id, part.partition_index),
                ack_code: part.error_code,
                fetch_code: ErrorCode::NONE,
                acquired: Acquired::default(),
            })
        });
        let (answers, lock) = (answers.collect(), lock_duration(reply.acquisition_lock_timeout_ms));
        Ok(self.shared.with(|state, now| state.answered(self.node, answers, lock, false, now)))
    }

    fn names(&self) -> (Option<String>, Option<String>) {
        (self.shared.settings.group_id.clone(), Some(self.shared.member_id.clone()))
    }

    /// Both kinds of response have the same errors for the session as a whole.
    fn check(&self, code: ErrorCode, detail: Option<String>) -> Result<(), Failure> {
        if code.is_ok() {
            return Ok(());
        }
        let (group, detail) = (self.shared.settings.group(), detail.filter(|it| !it.is_empty()));
        let reaction = Reaction::to(ApiKey::ShareFetch, code);
        Err(Failure::new(reaction, Error::Group { group, code, detail }))
    }
}

fn lock_duration(millis: i32) -> Duration {
    u64::try_from(millis).ok().filter(|it| *it > 0).map_or(DEFAULT_LOCK, Duration::from_millis)
}
