//! Lengths and headers around [messages](crate::messages), for both ends of a connection.
//!
//! On the wire, a frame follows its length as a big-endian `i32`. The `encode_*` functions write
//! both. To read, pass four bytes to [`length`], then that many to a `decode_*` function.

use bytes::{BufMut, Bytes, BytesMut};

use crate::{
    ApiKey, DecodeError, EncodeError, ErrorCode, Message, Request,
    api::Sealed,
    declare::structures,
    error::Problem,
    wire::{self, Field, Format, Sink, Source},
};

/// Header fields keep their fixed-width lengths in flexible versions too.
const HEADER: Format = Format::fixed(1);

structures! {
    /// What precedes every request.
    pub struct RequestHeader {
        /// The API's number; see [`ApiKey::from_code`].
        api_key: i16 [0..],
        /// The version of the request, and of its response.
        api_version: i16 [0..],
        /// Comes back in the response.
        correlation_id: i32 [0..],
        /// Names the client in the broker's logs and quotas.
        client_id: Option<String> [1..],
    }
}

/// The size of the frame that follows `prefix`, unless it is negative or above `limit`.
pub fn length(prefix: [u8; 4], limit: usize) -> Result<usize, DecodeError> {
    let length = i32::from_be_bytes(prefix);
    let problem = match usize::try_from(length) {
        Ok(length) if length <= limit => return Ok(length),
        Ok(length) => Problem::TooLong { length, limit },
        Err(_) => Problem::NegativeLength(length.into()),
    };
    Err(DecodeError::new(problem).at("frame"))
}

/// Appends a request with its length and header. On an error `out` is as it was.
pub fn encode_request<R: Request>(
    request: &R,
    version: i16,
    correlation_id: i32,
    client_id: Option<&str>,
    out: &mut BytesMut,
) -> Result<(), EncodeError> {
    write_request(request, version, correlation_id, client_id, &mut Sink::new(out))
}

/// The bytes that [`encode_request`] writes, as chunks for a vectored write. No chunk is empty.
///
/// A long byte field, such as the records of a Produce request, is not copied: its chunk shares the
/// field's buffer.
pub fn encode_request_chunks<R: Request>(
    request: &R,
    version: i16,
    correlation_id: i32,
    client_id: Option<&str>,
) -> Result<Vec<Bytes>, EncodeError> {
    let mut buffer = BytesMut::with_capacity(256);
    let mut out = Sink { buffer: &mut buffer, shared: Some(Vec::new()) };
    write_request(request, version, correlation_id, client_id, &mut out)?;
    let shared = out.shared.unwrap_or_default();
    let buffer = buffer.freeze();
    let mut chunks = Vec::with_capacity(2 * shared.len() + 1);
    let mut start = 0;
    for (place, bytes) in shared {
        chunks.extend([buffer.slice(start..place), bytes]);
        start = place;
    }
    if start < buffer.len() {
        chunks.push(buffer.slice(start..));
    }
    Ok(chunks)
}

fn write_request<R: Request>(
    request: &R,
    version: i16,
    correlation_id: i32,
    client_id: Option<&str>,
    out: &mut Sink<'_>,
) -> Result<(), EncodeError> {
    let header = RequestHeader {
        api_key: R::KEY.code(),
        api_version: version,
        correlation_id,
        client_id: client_id.map(str::to_owned),
        ..Default::default()
    };
    with_length(out, |out| {
        header.write(out, HEADER)?;
        if R::KEY.is_flexible(version) {
            wire::write_tags(out, &[])?;
        }
        request.write_body(version, out)
    })
}

/// The correlation id of a response frame, which says what request it answers.
pub fn correlation_id(frame: &[u8]) -> Result<i32, DecodeError> {
    wire::finish(response_header(frame, false)).map(|(_, id)| id)
}

/// Reads the response to a request of type `R` that was sent in `version`.
///
/// A broker that does not know that version of ApiVersions answers in version 0, with
/// [`ErrorCode::UNSUPPORTED_VERSION`]; that answer is read as such.
pub fn decode_response<R: Request>(
    frame: &Bytes,
    version: i16,
) -> Result<R::Response, DecodeError> {
    let (body, _) = wire::finish(response_header(frame, has_response_tags(R::KEY, version)))?;
    let version = if is_version_refusal(R::KEY, body) { 0 } else { version };
    R::Response::decode(&frame.slice_ref(body), version)
}

/// Splits a request frame into its header and the body for [`Message::decode`].
///
/// Where the body starts depends on the API, so it means nothing unless [`ApiKey`] knows the key.
pub fn decode_request_header(frame: &Bytes) -> Result<(RequestHeader, Bytes), DecodeError> {
    let (mut body, header) = wire::finish(RequestHeader::read(frame, &Source::new(frame, HEADER)))?;
    if ApiKey::from_code(header.api_key).is_some_and(|key| key.is_flexible(header.api_version)) {
        (body, ()) = wire::finish(wire::at("RequestHeader", wire::read_tags(body, |_, _| Ok(()))))?;
    }
    Ok((header, frame.slice_ref(body)))
}

/// Appends the response to a request of type `R`, with its length and header. On an error `out`
/// is as it was.
///
/// An ApiVersions response with [`ErrorCode::UNSUPPORTED_VERSION`] is written in version 0,
/// whatever version was asked for.
pub fn encode_response<R: Request>(
    response: &R::Response,
    version: i16,
    correlation_id: i32,
    out: &mut BytesMut,
) -> Result<(), EncodeError> {
    with_length(&mut Sink::new(out), |out| {
        out.buffer.put_i32(correlation_id);
        if has_response_tags(R::KEY, version) {
            wire::write_tags(out, &[])?;
        }
        if R::KEY == ApiKey::ApiVersions {
            let mut oldest = BytesMut::new();
            response.encode(0, &mut oldest)?;
            if is_version_refusal(R::KEY, &oldest) {
                out.buffer.put(oldest);
                return Ok(());
            }
        }
        response.write_body(version, out)
    })
}

/// Whether a response's header ends in tagged fields. That of ApiVersions never does, because a
/// client has to read it before it knows which versions the broker speaks.
fn has_response_tags(key: ApiKey, version: i16) -> bool {
    key != ApiKey::ApiVersions && key.is_flexible(version)
}

/// Whether `body` is an ApiVersions response with `UNSUPPORTED_VERSION`. The error code comes first
/// in every version, so it can be read before the version is known.
fn is_version_refusal(key: ApiKey, body: &[u8]) -> bool {
    key == ApiKey::ApiVersions
        && body.starts_with(&ErrorCode::UNSUPPORTED_VERSION.code().to_be_bytes())
}

fn response_header(frame: &[u8], has_tags: bool) -> wire::Parsed<'_, i32> {
    let (mut rest, id) = wire::at("ResponseHeader", nom::number::complete::be_i32(frame))?;
    if has_tags {
        (rest, ()) = wire::at("ResponseHeader", wire::read_tags(rest, |_, _| Ok(())))?;
    }
    Ok((rest, id))
}

fn with_length(
    out: &mut Sink<'_>,
    write: impl FnOnce(&mut Sink<'_>) -> Result<(), EncodeError>,
) -> Result<(), EncodeError> {
    let start = out.buffer.len();
    out.buffer.put_i32(0);
    let frame = out.len();
    let length = write(out)
        .and_then(|()| wire::checked_length(out.len() - frame, i32::MAX as usize))
        .inspect_err(|_| out.buffer.truncate(start))?;
    out.buffer[start..start + 4].copy_from_slice(&length.to_be_bytes());
    Ok(())
}
