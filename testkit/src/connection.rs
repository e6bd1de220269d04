//! One connection's task. Like a broker, it finishes a request before it starts the next.

use std::{io, pin::pin, sync::Arc, time::Duration};

use bytes::{Buf, Bytes, BytesMut};
use ottla_protocol::{ApiKey, Response, frame, frame::RequestHeader, messages::*};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    time::{Instant, sleep},
};

use crate::{
    Connection, Received,
    api::{Call, Handler, Reply, unsupported_api_versions},
    hooks::Action,
    slow_link::{Path, Socket, Stream},
    state::Shared,
};

/// Kafka's `socket.request.max.bytes`.
const MAX_REQUEST: usize = 100 << 20;
/// How far to read ahead of the current request, to notice that the client has gone.
const READ_AHEAD: usize = 1 << 20;

enum Outcome {
    Reply { bytes: BytesMut, then_mute: Duration },
    Close { last_bytes: BytesMut },
    Ignore,
}

impl Outcome {
    fn close() -> Self {
        Self::Close { last_bytes: BytesMut::new() }
    }
}

pub(crate) async fn serve(
    shared: Arc<Shared>,
    connection: Connection,
    stream: impl Stream + 'static,
) {
    let (peer, mut socket) = (Peer { path: Path { shared, connection } }, Socket::new(stream));
    // A broker closes a connection on which it meets an error, and so does this one.
    let _ = peer.run(&mut socket).await;
    socket.close().await;
    peer.path.shared.update(|state| state.network.open.remove(&peer.path.connection.id));
}

struct Peer {
    path: Path,
}

impl Peer {
    async fn run(&self, socket: &mut Socket) -> io::Result<()> {
        let mut input = BytesMut::new();
        loop {
            socket.follow(&self.path);
            let frame = tokio::select! {
                biased;
                () = self.path.slowed(), if socket.is_direct() => continue,
                frame = read_frame(&mut socket.stream, &mut input) => frame?,
            };
            let mut processing = pin!(self.process(frame));
            // A request takes effect even if its sender does not stay for the answer.
            let outcome = tokio::select! {
                biased;
                outcome = &mut processing => outcome,
                () = closed(&mut socket.stream, &mut input) => {
                    self.path.shared.update(|state| {
                        if let Some(open) = state.network.open.get_mut(&self.path.connection.id) {
                            open.abandoned = true;
                        }
                    });
                    processing.await
                }
            };
            socket.follow(&self.path);
            let stream = &mut socket.stream;
            match outcome? {
                Outcome::Reply { bytes, then_mute } => {
                    stream.write_all(&bytes).await?;
                    if !then_mute.is_zero() {
                        sleep(then_mute).await;
                    }
                }
                Outcome::Close { last_bytes } => return stream.write_all(&last_bytes).await,
                Outcome::Ignore => {
                    return tokio::io::copy(stream, &mut tokio::io::sink()).await.map(drop);
                }
            }
        }
    }

    async fn process(&self, frame: Bytes) -> io::Result<Outcome> {
        self.path.audible().await;
        let (header, body) = frame::decode_request_header(&frame).map_err(io::Error::other)?;
        let key = ApiKey::from_code(header.api_key).ok_or(io::ErrorKind::Unsupported)?;
        let versions = self.path.shared.settings.versions(key).ok_or(io::ErrorKind::Unsupported)?;
        if !versions.contains(&header.api_version) {
            return self.refuse_version(key, &header);
        }
        macro_rules! dispatch {
            ($($request:ty),*) => {
                match key {
                    $(<$request as ottla_protocol::Request>::KEY => {
                        Box::pin(self.exchange::<$request>(header, body)).await?
                    })*
                    _ => Outcome::close(),
                }
            };
        }
        let outcome = dispatch!(
            AddOffsetsToTxnRequest,
            AddPartitionsToTxnRequest,
            AlterShareGroupOffsetsRequest,
            ApiVersionsRequest,
            ConsumerGroupDescribeRequest,
            ConsumerGroupHeartbeatRequest,
            CreatePartitionsRequest,
            CreateTopicsRequest,
            DeleteGroupsRequest,
            DeleteShareGroupOffsetsRequest,
            DeleteTopicsRequest,
            DescribeConfigsRequest,
            DescribeGroupsRequest,
            DescribeShareGroupOffsetsRequest,
            EndTxnRequest,
            FetchRequest,
            FindCoordinatorRequest,
            HeartbeatRequest,
            IncrementalAlterConfigsRequest,
            InitProducerIdRequest,
            JoinGroupRequest,
            LeaveGroupRequest,
            ListGroupsRequest,
            ListOffsetsRequest,
            MetadataRequest,
            OffsetCommitRequest,
            OffsetDeleteRequest,
            OffsetFetchRequest,
            OffsetForLeaderEpochRequest,
            ProduceRequest,
            SaslAuthenticateRequest,
            SaslHandshakeRequest,
            ShareAcknowledgeRequest,
            ShareFetchRequest,
            ShareGroupDescribeRequest,
            ShareGroupHeartbeatRequest,
            SyncGroupRequest,
            TxnOffsetCommitRequest
        );
        self.path.audible().await;
        Ok(outcome)
    }

    fn refuse_version(&self, key: ApiKey, header: &RequestHeader) -> io::Result<Outcome> {
        if key != ApiKey::ApiVersions {
            return Ok(Outcome::close());
        }
        let response = unsupported_api_versions(&self.path.shared.settings);
        let bytes = encode::<ApiVersionsRequest>(&response, header)?;
        Ok(Outcome::Reply { bytes, then_mute: Duration::ZERO })
    }

    async fn exchange<R: Handler>(
        &self,
        header: RequestHeader,
        body: Bytes,
    ) -> io::Result<Outcome> {
        let mut request = R::decode(&body, header.api_version).map_err(io::Error::other)?;
        request.fill_names(&self.path.shared.state().topics);
        let request = Arc::new(request);
        let actions = self.receive(R::KEY, &header, request.clone());
        let mut call = Call {
            shared: &self.path.shared,
            broker: self.path.connection.broker,
            connection: self.path.connection.id,
            version: header.api_version,
            client_id: header.client_id.as_deref().unwrap_or_default(),
            failure: None,
            throttle: Duration::ZERO,
        };
        for action in &actions.list {
            match &action.action {
                Action::Hold(gate) => action.fire_and(&actions.received, gate.opened()).await,
                Action::Delay(time) => action.fire_and(&actions.received, sleep(*time)).await,
                Action::Fail(code) => call.failure = Some(*code),
                Action::Throttle(time) => call.throttle = *time,
                Action::Disconnect => return Ok(actions.finish(Outcome::close())),
                Action::Ignore => return Ok(actions.finish(Outcome::Ignore)),
                _ => {}
            }
        }
        let mut response = request.handle(&call).await;
        response.set_throttle_time(call.throttle);
        let mut cut = None;
        for action in &actions.list {
            match &action.action {
                Action::HoldReply(gate) => action.fire_and(&actions.received, gate.opened()).await,
                Action::DelayReply(time) => action.fire_and(&actions.received, sleep(*time)).await,
                Action::Rewrite(rewrite) => rewrite.apply(&*request, &mut response),
                Action::CutReply(keep) => cut = Some(*keep),
                _ => {}
            }
        }
        let mut bytes = match request.reply(&response) {
            Reply::Send => encode::<R>(&response, &header)?,
            Reply::Omit => BytesMut::new(),
            Reply::Close => return Ok(actions.finish(Outcome::close())),
        };
        Ok(actions.finish(match cut {
            Some(keep) => {
                bytes.truncate(keep.min(bytes.len().saturating_sub(1)));
                Outcome::Close { last_bytes: bytes }
            }
            None => Outcome::Reply { bytes, then_mute: call.throttle },
        }))
    }

    fn receive(
        &self,
        api_key: ApiKey,
        header: &RequestHeader,
        body: Arc<dyn crate::traffic::Body>,
    ) -> crate::hooks::Actions {
        let received = Received {
            at: Instant::now(),
            broker: self.path.connection.broker,
            connection: self.path.connection.id,
            label: self.path.connection.label.clone(),
            client_id: header.client_id.clone(),
            api_key,
            version: header.api_version,
            body,
        };
        // The hooks are chosen before the request is logged. A test that sees it in the log and then
        // adds a hook expects that hook to catch the next request, and not this one.
        let actions = self.path.shared.hooks.take(received.clone());
        self.path.shared.update(|state| {
            if let Some(open) = state.network.open.get_mut(&self.path.connection.id) {
                open.connection.client_id.clone_from(&header.client_id);
            }
            state.traffic.record(received, self.path.shared.settings.request_log_len);
        });
        actions
    }
}

fn encode<R: Handler>(response: &R::Response, header: &RequestHeader) -> io::Result<BytesMut> {
    let mut bytes = BytesMut::new();
    frame::encode_response::<R>(response, header.api_version, header.correlation_id, &mut bytes)
        .map_err(io::Error::other)?;
    Ok(bytes)
}

async fn read_frame(
    stream: &mut (impl AsyncRead + Unpin),
    input: &mut BytesMut,
) -> io::Result<Bytes> {
    loop {
        if let Some((prefix, rest)) = input.split_first_chunk() {
            let length = frame::length(*prefix, MAX_REQUEST).map_err(io::Error::other)?;
            if let Some(frame) = rest.get(..length).map(Bytes::copy_from_slice) {
                input.advance(prefix.len() + length);
                return Ok(frame);
            }
        }
        input.reserve(512);
        if stream.read_buf(input).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
}

/// Completes when the client has closed its end. What it sent before stays in `input`.
async fn closed(stream: &mut (impl AsyncRead + Unpin), input: &mut BytesMut) {
    while input.len() < READ_AHEAD {
        if !matches!(stream.read_buf(input).await, Ok(1..)) {
            return;
        }
    }
    std::future::pending().await
}
