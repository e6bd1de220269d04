//! Carries a consumer's requests to the broker, so that they take no time on its paused clock.
//!
//! tokio does not advance that clock while a blocking task runs. So a slow machine changes no
//! test's timing, and a minute of idling takes a moment. The clock runs only while a request
//! waits for something that takes the test's time: records, or another member. The broker's own
//! timers stay on the real clock.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::{Bytes, BytesMut};
use ottla_interop::PATIENCE;
use ottla_protocol::frame::{self, RequestHeader};
use ottla_protocol::messages::*;
use ottla_protocol::{ApiKey, Message, Request, TopicPartition};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use super::{BROKER, Commit, Group, World};

#[derive(Clone)]
struct Socket(Arc<TcpStream>);

impl Socket {
    fn open() -> io::Result<Self> {
        let stream = TcpStream::connect(BROKER.kafka.address())?;
        stream.set_nodelay(true)?;
        Ok(Self(Arc::new(stream)))
    }

    fn send(&self, frame: &[u8]) -> io::Result<()> {
        (&*self.0).write_all(frame)
    }

    /// Whether a reply begins to arrive within a moment.
    fn has_reply(&self) -> io::Result<bool> {
        self.0.set_read_timeout(Some(Duration::from_millis(5)))?;
        match self.0.peek(&mut [0]) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(false),
            peeked => peeked.map(|_| true),
        }
    }

    fn receive(&self) -> io::Result<Vec<u8>> {
        self.0.set_read_timeout(Some(PATIENCE))?;
        let mut length = [0; 4];
        (&*self.0).read_exact(&mut length)?;
        let mut frame = vec![0; u32::from_be_bytes(length) as usize];
        (&*self.0).read_exact(&mut frame)?;
        Ok(frame)
    }

    async fn reply(&self) -> Result<Vec<u8>> {
        let socket = self.clone();
        Ok(spawn_blocking(move || socket.receive()).await??)
    }
}

/// A request of the test's own.
pub(super) fn ask<R: Request>(request: &R) -> R::Response {
    let (socket, version, mut bytes) =
        (Socket::open().unwrap(), *R::VERSIONS.end(), BytesMut::new());
    frame::encode_request(request, version, 0, None, &mut bytes).unwrap();
    socket.send(&bytes).unwrap();
    frame::decode_response::<R>(&socket.receive().unwrap().into(), version).unwrap()
}

pub(super) fn connect(world: Arc<World>) -> DuplexStream {
    let (client, server) = tokio::io::duplex(1 << 20);
    tokio::spawn(async move {
        let (socket, logs_changed) = (Socket::open().unwrap(), world.logs_changed.subscribe());
        let mut relay = Relay { world, socket, logs_changed, idle: None, repeats: 0 };
        relay.serve(server).await.unwrap();
    });
    client
}

struct Relay {
    world: Arc<World>,
    socket: Socket,
    logs_changed: watch::Receiver<()>,
    /// The broker's last answer to a fetch that asked for nothing new, if it was empty.
    idle: Option<FetchResponse>,
    /// How many fetches of this session were given that answer, unseen by the broker.
    repeats: i32,
}

impl Relay {
    async fn serve(&mut self, mut client: DuplexStream) -> Result<()> {
        while let Ok(length) = client.read_u32().await {
            let mut request = vec![0; length as usize];
            client.read_exact(&mut request).await?;
            let reply = self.answer(request.into()).await?;
            if client.write_all(&framed(&reply)).await.is_err() {
                break;
            }
        }
        Ok(())
    }

    async fn answer(&mut self, request: Bytes) -> Result<Bytes> {
        let (header, body) = frame::decode_request_header(&request)?;
        let key = ApiKey::from_code(header.api_key).context("an unknown API")?;
        let version = header.api_version;
        *self.world.requests.lock().unwrap().entry(key).or_default() += 1;
        if key == ApiKey::Fetch {
            return self.fetch(&header, FetchRequest::decode(&body, version)?).await;
        }

        let mut request = framed(&request);
        self.world.names.disguise(&mut request);
        self.socket.send(&request)?;
        if key == ApiKey::JoinGroup {
            let group = JoinGroupRequest::decode(&body, version)?.group_id;
            self.wait_out(&group, "PreparingRebalance").await?;
        } else if key == ApiKey::SyncGroup {
            let sync = SyncGroupRequest::decode(&body, version)?;
            // The leader waits for nobody.
            if sync.assignments.is_empty() {
                self.wait_out(&sync.group_id, "CompletingRebalance").await?;
            }
        }
        let mut reply = self.socket.reply().await?;
        if key != ApiKey::Heartbeat {
            self.world.forget_groups();
        }
        self.world.names.restore(&mut reply);
        let reply = Bytes::from(reply);
        if key == ApiKey::OffsetCommit {
            let response = frame::decode_response::<OffsetCommitRequest>(&reply, version)?;
            self.note_commits(&header, OffsetCommitRequest::decode(&body, version)?, &response);
        }
        Ok(reply)
    }

    /// The broker answers at once, and an empty answer is held here. A fetch names topics by id.
    async fn fetch(&mut self, header: &RequestHeader, mut fetch: FetchRequest) -> Result<Bytes> {
        let RequestHeader { api_version: version, correlation_id: id, ref client_id, .. } = *header;
        let wait = Duration::from_millis(std::mem::take(&mut fetch.max_wait_ms).try_into()?);
        let is_repeat = fetch.session_epoch > 0
            && fetch.topics.is_empty()
            && fetch.forgotten_topics_data.is_empty()
            && !self.logs_changed.has_changed()?;
        self.logs_changed.mark_unchanged();

        let mut bytes = BytesMut::new();
        let response = if let Some(response) = self.idle.take().filter(|_| is_repeat) {
            self.repeats += 1;
            response
        } else {
            self.repeats = if fetch.session_epoch > 0 { self.repeats } else { 0 };
            fetch.session_epoch -= self.repeats;
            frame::encode_request(&fetch, version, id, client_id.as_deref(), &mut bytes)?;
            self.socket.send(&bytes.split())?;
            frame::decode_response::<FetchRequest>(&self.socket.reply().await?.into(), version)?
        };
        frame::encode_response::<FetchRequest>(&response, version, id, &mut bytes)?;

        let mut partitions = response.responses.iter().flat_map(|topic| &topic.partitions);
        let is_empty =
            |it: &PartitionData| it.error_code.is_ok() && it.records.iter().all(Bytes::is_empty);
        if response.error_code.is_ok() && partitions.all(is_empty) {
            self.idle = Some(response).filter(|_| is_repeat);
            let _ = timeout(wait, self.logs_changed.clone().changed()).await;
        }
        Ok(bytes.split_off(4).freeze())
    }

    /// Lets the clock run for as long as the group is in a state in which the reply is held.
    async fn wait_out(&self, group: &str, state: &'static str) -> Result<()> {
        let (mut step, mut was_held) = (Duration::from_millis(10), false);
        loop {
            let (socket, world) = (self.socket.clone(), self.world.clone());
            let group = Group::new(world.clone(), group);
            let is_held = spawn_blocking(move || {
                while !socket.has_reply()? {
                    // The broker may not have come to the request yet.
                    if !std::mem::take(&mut was_held) {
                        world.forget_groups();
                    }
                    if group.is_in(state) && !socket.has_reply()? {
                        return Ok(true);
                    }
                }
                io::Result::Ok(false)
            });
            was_held = is_held.await??;
            if !was_held {
                return Ok(());
            }
            sleep(step).await;
            step = (2 * step).min(Duration::from_secs(1));
        }
    }

    fn note_commits(
        &self,
        header: &RequestHeader,
        request: OffsetCommitRequest,
        response: &OffsetCommitResponse,
    ) {
        let group = Group::new(self.world.clone(), &request.group_id);
        for topic in request.topics {
            // Each version has either the name or the id, and leaves the other empty.
            let answers = (response.topics.iter())
                .filter(|it| it.name == topic.name && it.topic_id == topic.topic_id);
            let name = self.world.topic_names.lock().unwrap().get(&topic.topic_id).cloned();
            let name = name.unwrap_or_else(|| topic.name.clone());
            let accepted = answers.flat_map(|it| &it.partitions).filter(|it| it.error_code.is_ok());
            let accepted = Vec::from_iter(accepted.map(|it| it.partition_index));
            for sent in
                topic.partitions.into_iter().filter(|it| accepted.contains(&it.partition_index))
            {
                group.note(Commit {
                    partition: TopicPartition::new(&*name, sent.partition_index),
                    offset: sent.committed_offset,
                    leader_epoch: sent.committed_leader_epoch,
                    metadata: sent.committed_metadata.unwrap_or_default(),
                    client_id: header.client_id.clone().unwrap_or_default(),
                });
            }
        }
    }
}

fn framed(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}
