//! Frames over a stream. One may be written while another is read.

use std::{
    collections::VecDeque,
    future::poll_fn,
    io::{self, IoSlice},
    pin::Pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{self, Poll, ready},
};

use bytes::{Buf, Bytes, BytesMut};
use ottla_protocol::{ApiKey, Request, frame, records::BufferPool};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::context::Context;
use crate::{Error, address::BrokerAddress, connector::Stream, error::ResponseTooLarge};

/// One read of this size takes in a whole heartbeat or commit response, or the start of a fetch.
const FIRST_READ: usize = 4096;

/// Where the API lies in a request: after the length.
const REQUEST_API: std::ops::Range<usize> = 4..6;

/// This much of a fetch response that is too large is read, so that a consumer can tell which batch it
/// holds. It is below the least that `receive.message.max.bytes` can be.
const START_OF_TOO_LARGE: usize = 512;

/// A response's length and correlation id.
const HEAD: usize = 8;

/// Where the correlation id lies in a request: after the length, the API and its version.
const REQUEST_ID: std::ops::Range<usize> = 8..12;

/// The most chunks in one vectored write.
const SLICES: usize = 64;

/// A stream to a broker. After an error it may be in the middle of a frame, and must be dropped.
pub(super) struct Channel {
    stream: Stream,
    pub(super) broker: BrokerAddress,
    pub(super) context: Arc<Context>,
    correlation_id: i32,
    /// The correlation id of the last Fetch request.
    last_fetch: Option<i32>,
    /// What is left of the request that is being written.
    unwritten: VecDeque<Bytes>,
    /// Its first `filled` bytes are the start of the next response, and perhaps of more.
    first_read: Box<[u8; FIRST_READ]>,
    filled: usize,
    /// A response that did not come whole with its head.
    body: Option<Body>,
    /// Whether the peer has shown that it speaks Kafka.
    proven: bool,
    pub(super) bytes_written: u64,
    pub(super) bytes_read: u64,
}

struct Body {
    buffer: Vec<u8>,
    filled: usize,
    length: usize,
}

/// A request, ready but for its correlation id. Long byte fields are shared with it, not copied.
pub(super) struct Frame(Vec<Bytes>);

pub(super) fn encode<R: Request>(
    request: &R,
    version: i16,
    context: &Context,
    broker: &BrokerAddress,
) -> Result<Frame, Error> {
    frame::encode_request_chunks(request, version, 0, Some(&context.settings().client_id))
        .map(Frame)
        .map_err(|error| Error::protocol(broker, error))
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
    if let Some(refusal) = super::tls::refusal::explain(&error) {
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
        Self {
            stream,
            broker,
            context,
            correlation_id: 0,
            last_fetch: None,
            unwritten: VecDeque::new(),
            first_read: Box::new([0; FIRST_READ]),
            filled: 0,
            body: None,
            proven: false,
            bytes_written: 0,
            bytes_read: 0,
        }
    }

    pub(super) fn has_answered(&self) -> bool {
        self.proven
    }

    /// One request and its response, while nothing else is in flight. Not cancel-safe.
    pub(super) async fn call<R: Request>(
        &mut self,
        request: &R,
        version: i16,
    ) -> Result<R::Response, Error> {
        decode::<R>(&self.exchange(request, version).await?, version, &self.broker)
    }

    /// As [`call`](Self::call), but the response is not decoded.
    pub(super) async fn exchange<R: Request>(
        &mut self,
        request: &R,
        version: i16,
    ) -> Result<Bytes, Error> {
        let id = self.start_send(encode(request, version, &self.context, &self.broker)?);
        if let Err(error) = poll_fn(|cx| self.poll_send(cx)).await {
            // A peer that hangs up on a new connection may have said why first, in a TLS alert.
            if !self.proven
                && let Err(reason @ Error::Tls { .. }) =
                    poll_fn(|cx| self.poll_receive(cx, id)).await
            {
                return Err(reason);
            }
            return Err(error);
        }
        poll_fn(|cx| self.poll_receive(cx, id)).await
    }

    /// Gives `frame` the next correlation id, which is returned, and queues it for
    /// [`poll_send`](Self::poll_send).
    pub(super) fn start_send(&mut self, Frame(mut chunks): Frame) -> i32 {
        self.correlation_id = self.correlation_id.checked_add(1).unwrap_or(1);
        let mut header = BytesMut::from(std::mem::take(&mut chunks[0]));
        header[REQUEST_ID].copy_from_slice(&self.correlation_id.to_be_bytes());
        if header[REQUEST_API] == ApiKey::Fetch.code().to_be_bytes() {
            self.last_fetch = Some(self.correlation_id);
        }
        chunks[0] = header.freeze();
        self.unwritten.extend(chunks);
        self.correlation_id
    }

    /// Ready once all that was queued is written and flushed.
    pub(super) fn poll_send(&mut self, cx: &mut task::Context<'_>) -> Poll<Result<(), Error>> {
        self.poll_write(cx).map_err(|error| io_error(&self.broker, error))
    }

    fn poll_write(&mut self, cx: &mut task::Context<'_>) -> Poll<io::Result<()>> {
        while !self.unwritten.is_empty() {
            let mut slices = [IoSlice::new(&[]); SLICES];
            for (slice, chunk) in slices.iter_mut().zip(&self.unwritten) {
                *slice = IoSlice::new(chunk);
            }
            let slices = &slices[..self.unwritten.len().min(SLICES)];
            let mut written = ready!(Pin::new(&mut self.stream).poll_write_vectored(cx, slices))?;
            if written == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            self.bytes_written += written as u64;
            self.context.counters().bytes_sent.fetch_add(written as u64, Relaxed);
            while let Some(chunk) = self.unwritten.front_mut() {
                if written < chunk.len() {
                    chunk.advance(written);
                    break;
                }
                written -= chunk.len();
                self.unwritten.pop_front();
            }
        }
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    /// For a time when no response is due. Ready once the peer has closed the stream, or has broken
    /// the rule that it only speaks when asked.
    pub(super) fn poll_ended(&mut self, cx: &mut task::Context<'_>) -> Poll<()> {
        if self.filled > 0 {
            return Poll::Ready(());
        }
        // Whatever the outcome, the stream is of no further use.
        poll_read(&mut self.stream, cx, &mut self.first_read[..]).map(drop)
    }

    /// Reads the response to the request `id`, and gives it without its length.
    pub(super) fn poll_receive(
        &mut self,
        cx: &mut task::Context<'_>,
        id: i32,
    ) -> Poll<Result<Bytes, Error>> {
        let response = loop {
            if let Some(body) = self.body.take_if(|body| body.filled == body.length) {
                break self.context.buffers().share(body.buffer, body.length);
            }
            let head = self.head_bytes(id);
            let (buffer, filled) = match &mut self.body {
                Some(body) => (&mut body.buffer[..body.length], &mut body.filled),
                None if self.filled < head => (&mut self.first_read[..], &mut self.filled),
                None => match self.take_head(id)? {
                    Some(whole) => break whole,
                    None => continue,
                },
            };
            let read = ready!(poll_read(&mut self.stream, cx, &mut buffer[*filled..]));
            let read = read.map_err(|error| io_error(&self.broker, error))?;
            *filled += read;
            self.bytes_read += read as u64;
            // A TLS alert is shorter than a head.
            if !self.proven {
                self.refuse_stranger(&self.first_read[..self.filled])?;
            }
        };
        self.proven = true;
        self.context.counters().bytes_received.fetch_add(4 + response.len() as u64, Relaxed);
        Poll::Ready(Ok(response))
    }

    /// Takes the first response out of `first_read`: whole, or else as the start of `body`.
    fn take_head(&mut self, id: i32) -> Result<Option<Bytes>, Error> {
        let length = self.check_head(id)?;
        let end = self.filled.min(4 + length);
        let start = &self.first_read[4..end];
        let whole = (start.len() == length).then(|| Bytes::copy_from_slice(start));
        if whole.is_none() {
            let mut buffer = self.context.buffers().take(length);
            buffer[..start.len()].copy_from_slice(start);
            self.body = Some(Body { buffer, filled: start.len(), length });
        }
        self.first_read.copy_within(end..self.filled, 0);
        self.filled -= end;
        Ok(whole)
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

    /// How much must have been read before a response is taken or refused.
    fn head_bytes(&self, awaited: i32) -> usize {
        let has_head = self.filled >= HEAD && self.body.is_none();
        let is_too_large = |error: Error| error.response_too_large().is_some();
        let wants_more = has_head
            && self.last_fetch == Some(awaited)
            && self.check_head(awaited).is_err_and(is_too_large);
        if wants_more { START_OF_TOO_LARGE } else { HEAD }
    }

    /// The length of the response, if it is the one awaited and within the limit.
    fn check_head(&self, awaited: i32) -> Result<usize, Error> {
        let [a, b, c, d, e, f, g, h, ..] = *self.first_read;
        let (length, id) = (i32::from_be_bytes([a, b, c, d]), i32::from_be_bytes([e, f, g, h]));
        let limit = self.context.settings().max_response_bytes;
        let problem = match usize::try_from(length) {
            Ok(length @ 4..) if id == awaited && length <= limit => return Ok(length),
            Ok(size @ 4..) if id == awaited => {
                let start = self.first_read[4..self.filled].to_vec();
                return Err(Error::protocol(&self.broker, ResponseTooLarge { size, limit, start }));
            }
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

/// The end of the stream is an error.
fn poll_read(
    stream: &mut Stream,
    cx: &mut task::Context<'_>,
    buffer: &mut [u8],
) -> Poll<io::Result<usize>> {
    let mut buffer = ReadBuf::new(buffer);
    ready!(Pin::new(stream).poll_read(cx, &mut buffer))?;
    Poll::Ready(match buffer.filled().len() {
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        read => Ok(read),
    })
}
