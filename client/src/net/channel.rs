//! Frames over a stream: one request, then its response.

use std::{
    io,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use bytes::{Bytes, BytesMut};
use ottla_protocol::{Request, frame, records::BufferPool};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::context::Context;
use crate::{Error, address::BrokerAddress, connector::Stream};

/// One read of this size takes in a whole heartbeat or commit response, or the start of a fetch.
const FIRST_READ: usize = 4096;

/// A response's length and correlation id.
const HEAD: usize = 8;

/// Where the correlation id lies in a request: after the length, the API and its version.
const REQUEST_ID: std::ops::Range<usize> = 8..12;

/// A stream to a broker. Nothing here is cancel-safe: once a call is dropped or fails, the
/// channel may be in the middle of a frame, and must be dropped too.
pub(super) struct Channel {
    stream: Stream,
    pub(super) broker: BrokerAddress,
    pub(super) context: Arc<Context>,
    first_read: Box<[u8; FIRST_READ]>,
    correlation_id: i32,
    /// Whether the peer has shown that it speaks Kafka.
    proven: bool,
}

/// A request, ready but for its correlation id.
pub(super) fn encode<R: Request>(
    request: &R,
    version: i16,
    context: &Context,
    broker: &BrokerAddress,
) -> Result<BytesMut, Error> {
    let mut out = BytesMut::with_capacity(256);
    frame::encode_request(request, version, 0, Some(&context.settings().client_id), &mut out)
        .map_err(|error| Error::protocol(broker, error))?;
    Ok(out)
}

pub(super) fn decode<R: Request>(
    response: &Bytes,
    version: i16,
    broker: &BrokerAddress,
) -> Result<R::Response, Error> {
    frame::decode_response::<R>(response, version).map_err(|error| Error::protocol(broker, error))
}

/// Tells TLS's refusals, which will be repeated, from the network's failures.
pub(super) fn io_error(broker: &BrokerAddress, error: io::Error) -> Error {
    #[cfg(feature = "tls")]
    if let Some(refusal) = super::tls_refusal::explain(&error) {
        return Error::tls(broker, refusal);
    }
    if error.kind() == io::ErrorKind::UnexpectedEof {
        let closed = io::Error::new(error.kind(), "the broker closed the connection");
        return Error::connection(broker, closed);
    }
    Error::connection(broker, error)
}

impl Channel {
    pub(super) fn new(stream: Stream, broker: BrokerAddress, context: Arc<Context>) -> Self {
        let first_read = Box::new([0; FIRST_READ]);
        Self { stream, broker, context, first_read, correlation_id: 0, proven: false }
    }

    pub(super) fn has_answered(&self) -> bool {
        self.proven
    }

    pub(super) async fn call<R: Request>(
        &mut self,
        request: &R,
        version: i16,
    ) -> Result<R::Response, Error> {
        let request = encode(request, version, &self.context, &self.broker)?;
        decode::<R>(&self.exchange(request).await?, version, &self.broker)
    }

    /// Sends an [encoded](encode) request, and returns the response without its length.
    pub(super) async fn exchange(&mut self, mut request: BytesMut) -> Result<Bytes, Error> {
        self.correlation_id = self.correlation_id.checked_add(1).unwrap_or(1);
        request[REQUEST_ID].copy_from_slice(&self.correlation_id.to_be_bytes());
        if let Err(error) = self.send(&request).await {
            // A peer that hangs up on a new connection may have said why first, in a TLS alert.
            if !self.proven
                && let Err(reason @ Error::Tls { .. }) = self.receive().await
            {
                return Err(reason);
            }
            return Err(io_error(&self.broker, error));
        }
        self.context.counters().bytes_sent.fetch_add(request.len() as u64, Relaxed);
        self.receive().await
    }

    /// Waits until the peer closes the stream, or breaks the rule that it only speaks when asked.
    /// This one is cancel-safe.
    pub(super) async fn ended(&mut self) {
        // Whatever the outcome, the stream is of no further use.
        let _ = self.stream.read(&mut self.first_read[..]).await;
    }

    async fn send(&mut self, request: &[u8]) -> io::Result<()> {
        self.stream.write_all(request).await?;
        self.stream.flush().await
    }

    async fn receive(&mut self) -> Result<Bytes, Error> {
        let mut filled = 0;
        while filled < HEAD {
            filled += match self.stream.read(&mut self.first_read[filled..]).await {
                Ok(0) => Err(io::ErrorKind::UnexpectedEof.into()),
                other => other,
            }
            .map_err(|error| io_error(&self.broker, error))?;
            // A TLS alert is shorter than a head.
            if !self.proven {
                self.refuse_stranger(&self.first_read[..filled])?;
            }
        }
        let length = self.check_head()?;
        let start = &self.first_read[4..filled];
        let response = if start.len() > length {
            return Err(Error::protocol(&self.broker, "more bytes follow the response"));
        } else if start.len() == length {
            Bytes::copy_from_slice(start)
        } else {
            let buffers = self.context.buffers();
            let mut buffer = buffers.take(length);
            let (head, rest) = buffer[..length].split_at_mut(start.len());
            head.copy_from_slice(start);
            self.stream.read_exact(rest).await.map_err(|error| io_error(&self.broker, error))?;
            buffers.share(buffer, length)
        };
        self.proven = true;
        self.context.counters().bytes_received.fetch_add(4 + length as u64, Relaxed);
        Ok(response)
    }

    fn refuse_stranger(&self, start: &[u8]) -> Result<(), Error> {
        let not_kafka = |what| format!("the port is not Kafka's: it answers in {what}");
        match start {
            [0x15 | 0x16, 3, ..] => {
                let protocol = self.context.settings().security_protocol;
                let advice = format!(
                    "the port expects TLS, but `security.protocol` is {protocol}; set it to {}",
                    if protocol.uses_sasl() { "SASL_SSL" } else { "SSL or SASL_SSL" }
                );
                Err(Error::tls(&self.broker, advice))
            }
            [b'H', b'T', b'T', b'P', ..] => Err(Error::protocol(&self.broker, not_kafka("HTTP"))),
            [b'S', b'S', b'H', b'-', ..] => Err(Error::protocol(&self.broker, not_kafka("SSH"))),
            _ => Ok(()),
        }
    }

    /// The length of the response, if it is the one awaited and within the limit.
    fn check_head(&self) -> Result<usize, Error> {
        let [a, b, c, d, e, f, g, h, ..] = *self.first_read;
        let (length, id) = (i32::from_be_bytes([a, b, c, d]), i32::from_be_bytes([e, f, g, h]));
        let (awaited, limit) = (self.correlation_id, self.context.settings().max_response_bytes);
        let problem = match usize::try_from(length) {
            Ok(length @ 4..) if id == awaited && length <= limit => return Ok(length),
            Ok(4..) if id == awaited => format!(
                "a response of {length} bytes is above `receive.message.max.bytes`, which is {limit}"
            ),
            _ if !self.proven => format!(
                "the port is not Kafka's: its answer starts with \"{}\"",
                self.first_read[..HEAD].escape_ascii()
            ),
            Ok(4..) => format!("expected the response to request {awaited}, found {id}"),
            _ => format!("a response cannot have {length} bytes"),
        };
        Err(Error::protocol(&self.broker, problem))
    }
}
