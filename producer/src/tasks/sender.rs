//! Sends one broker its batches, several requests at a time.

use std::{collections::VecDeque, convert::Infallible, future::pending, pin::Pin, sync::Arc};

use bytes::Bytes;
use ottla_client::{
    Failure,
    metadata::NodeId,
    net::{Connection, Link, SendError},
};
use ottla_protocol::{
    messages::{ProduceRequest, ProduceResponse},
    records::{BatchEncoder, Compression},
};
use tokio::{
    sync::Notify,
    task::yield_now,
    time::{Instant, sleep, sleep_until},
};

use super::produce;
use crate::{
    Acks, Error,
    delivery::Stored,
    shared::Shared,
    state::{Answer, Hints, Outgoing, Protocol, Source},
};

/// How much is compressed before other tasks get a turn.
const COMPRESSION_STEP: usize = 256 << 10;

/// The response, or `None` once a request that gets none has been written.
type Reply = Result<Option<ProduceResponse>, SendError>;

struct InFlight {
    batches: Vec<Outgoing>,
    version: i16,
    reply: Pin<Box<dyn Future<Output = Reply> + Send>>,
}

struct Sender {
    shared: Arc<Shared>,
    node: NodeId,
    signal: Arc<Notify>,
    encoder: BatchEncoder,
    in_flight: VecDeque<InFlight>,
}

pub(super) async fn run(shared: Arc<Shared>, node: NodeId, signal: Arc<Notify>) -> Infallible {
    let mut link = Link::new(&shared.dialer, "produce");
    let (encoder, in_flight) = (shared.settings.encoder(), VecDeque::new());
    let mut sender = Sender { shared: Arc::clone(&shared), node, signal, encoder, in_flight };
    loop {
        // Batches are taken only once there is a connection, so an outage puts none in doubt.
        let address = shared
            .wait(&sender.signal, |state, now| {
                state.due(node, now).map(|()| state.metadata.dial(node))
            })
            .await;
        // With no response to refuse records in, a broker that no longer leads can only hang up.
        if shared.settings.acks == Acks::None && link.connection().is_none() {
            shared.with(|state| state.metadata.request_refresh());
        }
        let connection = match address {
            Ok(address) => link.connect(&address).await,
            Err(error) => {
                sleep(shared.settings.retry_backoff_max).await;
                Err(error)
            }
        };
        match connection {
            Ok(connection) => sender.serve(connection).await,
            Err(error) => shared.with(|state| state.raise(Source::Broker(node), error.into())),
        }
    }
}

impl Sender {
    /// Sends what is due, and returns once no request is in flight.
    async fn serve(&mut self, connection: &Connection) {
        let (shared, signal, node) =
            (Arc::clone(&self.shared), Arc::clone(&self.signal), self.node);
        let unthrottled = async || {
            if connection.throttled_until() > Instant::now() {
                sleep_until(connection.throttled_until()).await;
            }
        };
        unthrottled().await;
        if !connection.is_open() {
            return;
        }
        if let Ok(request) = shared.with(|state| state.take_request(node, Instant::now())) {
            self.send(connection, request).await;
        }
        while !self.in_flight.is_empty() {
            let has_room = self.in_flight.len() < shared.settings.max_in_flight;
            let next = async {
                unthrottled().await;
                if !has_room || !connection.is_open() {
                    pending::<()>().await;
                }
                shared.wait(&signal, |state, now| state.take_request(node, now)).await
            };
            tokio::select! {
                biased;
                reply = &mut self.in_flight[0].reply => self.receive(connection, reply),
                request = next => self.send(connection, request).await,
            }
        }
    }

    async fn send(&mut self, connection: &Connection, request: (Vec<Outgoing>, Option<Protocol>)) {
        let (mut batches, protocol) = request;
        batches.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        match self.start(connection, &mut batches, protocol).await {
            Ok(request) => self.in_flight.push_back(InFlight { batches, ..request }),
            Err(error) => {
                let answers = batches.into_iter().map(|it| (it, Answer::Refused(error.clone())));
                self.report(answers.collect(), Hints::default(), None);
            }
        }
    }

    /// An error means that nothing was sent, and that trying again would not help.
    async fn start(
        &mut self,
        connection: &Connection,
        batches: &mut [Outgoing],
        protocol: Option<Protocol>,
    ) -> Result<InFlight, Error> {
        let version =
            connection.version_within::<ProduceRequest>(produce::versions(batches, protocol))?;
        let encoded = self.encode(batches).await?;
        let settings = &self.shared.settings;
        let request = produce::request(settings, batches, encoded);
        let reply: Pin<Box<dyn Future<Output = Reply> + Send>> = if settings.acks == Acks::None {
            let written = connection.send_one_way(&request, version);
            Box::pin(async { written.await.map(|()| None) })
        } else {
            // A little longer than the broker waits for replicas, so that its own answer comes first.
            let response = connection.send(&request, version, settings.request_timeout / 10);
            Box::pin(async { response.await.map(Some) })
        };
        Ok(InFlight { batches: Vec::new(), version, reply })
    }

    async fn encode(&mut self, batches: &mut [Outgoing]) -> Result<Vec<Bytes>, Error> {
        let compresses = self.shared.settings.compression.0 != Compression::None;
        let (mut encoded, mut since_yield) = (Vec::with_capacity(batches.len()), 0);
        for Outgoing { attempt, .. } in batches {
            if compresses && since_yield >= COMPRESSION_STEP {
                since_yield = 0;
                yield_now().await;
            }
            since_yield += attempt.records.size();
            let bytes = self.encoder.encode(&mut attempt.records, attempt.sequence);
            encoded.push(bytes.map_err(|error| Error::usage(error.to_string()))?);
        }
        Ok(encoded)
    }

    fn receive(&mut self, connection: &Connection, reply: Reply) {
        let Some(InFlight { batches, version, .. }) = self.in_flight.pop_front() else { return };
        match reply {
            Ok(Some(response)) => {
                let problem = "its Produce response leaves out a partition";
                let omitted =
                    || ottla_client::Error::protocol(connection.address(), problem).into();
                let (answers, hints) = produce::read(response, version, batches, omitted);
                self.report(answers, hints, None);
            }
            Ok(None) => {
                let answers = batches.into_iter().map(|batch| {
                    let partition = batch.name.partition();
                    (
                        batch,
                        Answer::Written(Stored { partition, base_offset: None, append_time: None }),
                    )
                });
                self.report(answers.collect(), Hints::default(), None);
            }
            Err(SendError { error, maybe_sent }) => {
                let failure = Failure::<Error>::from(error);
                let answer = if maybe_sent { Answer::Unknown } else { Answer::Retry };
                let answers = batches.into_iter().map(|it| (it, answer(failure.error().clone())));
                self.report(answers.collect(), Hints::default(), Some(failure));
            }
        }
    }

    fn report(
        &self,
        answers: Vec<(Outgoing, Answer)>,
        hints: Hints,
        fault: Option<Failure<Error>>,
    ) {
        for (batch, answer) in answers.iter().filter(|(_, it)| !matches!(it, Answer::Written(_))) {
            tracing::debug!(partition = %batch.name, ?answer, "a batch was not acknowledged");
        }
        self.shared.with(|state| state.answered(self.node, answers, hints, fault, Instant::now()));
    }
}
