//! TLS, from the `ssl.*` settings.

#[cfg(feature = "keystores")]
mod ber;
mod cipher_suites;
#[cfg(feature = "keystores")]
mod encrypted_key;
mod engine;
mod formats;
#[cfg(feature = "keystores")]
mod keystores;
mod material;
#[cfg(feature = "keystores")]
mod pkcs12_ber;
pub(super) mod refusal;
mod rotation;
mod store;
#[cfg(feature = "openssl")]
mod with_openssl;
mod with_rustls;

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use bytes::BytesMut;
use ottla_protocol::{frame, messages::ApiVersionsRequest};
use rustls::crypto::CryptoProvider;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

#[cfg(any(feature = "oidc", feature = "aws"))]
pub(super) use self::engine::Engine;
#[cfg(feature = "oidc")]
pub(super) use self::material::{read as read_file, signing_key};
use self::rotation::Rotating;
use super::{channel, context::Context};
use crate::{Error, address::BrokerAddress, config::Settings, connector::Stream};

pub(super) struct Tls {
    engine: Rotating,
    /// Whether any handshake has succeeded, which shows that the cluster does speak TLS.
    proven: AtomicBool,
}

impl Tls {
    pub(super) fn new(settings: &Settings) -> Result<Option<Self>, Error> {
        if !settings.security_protocol.uses_tls() {
            return Ok(None);
        }
        Ok(Some(Self { engine: Rotating::new(settings)?, proven: AtomicBool::new(false) }))
    }

    pub(super) async fn secure(
        &self,
        stream: Stream,
        broker: &BrokerAddress,
        context: &Arc<Context>,
    ) -> Result<Stream, Error> {
        let engine = self.engine.current(context.settings());
        let reopen = async { context.open(broker).await.map_err(io::Error::other) };
        let error = match engine.connect(stream, &broker.host, reopen).await {
            Ok(stream) => {
                self.proven.store(true, Relaxed);
                return Ok(stream);
            }
            Err(error) => channel::io_error(broker, error),
        };
        let Error::Connection { cause, .. } = error else { return Err(error) };
        if !self.proven.load(Relaxed) && speaks_plaintext(broker, context).await.is_some() {
            let protocol = context.settings().security_protocol;
            let advice = format!(
                "the port does not use TLS, but `security.protocol` is {protocol}; use the port \
                 that does, or set it to {}",
                protocol.with_tls(false)
            );
            return Err(Error::tls(broker, advice));
        }
        let what = format!(
            "{cause} during the TLS handshake; if this lasts, the broker may share no cipher \
             suite or kind of key with this client"
        );
        Err(Error::connection(broker, what))
    }
}

/// A plaintext port hangs up on a handshake just as a restarting broker does. Asking for its API
/// versions tells them apart. The request is not encrypted, so it has no client id, and is of the
/// version that has no software name either.
async fn speaks_plaintext(broker: &BrokerAddress, context: &Context) -> Option<()> {
    const CORRELATION_ID: i32 = 1;
    let mut request = BytesMut::new();
    frame::encode_request(&ApiVersionsRequest::default(), 0, CORRELATION_ID, None, &mut request)
        .ok()?;
    let mut stream = context.open(broker).await.ok()?;
    stream.write_all(&request).await.ok()?;
    stream.flush().await.ok()?;
    let _length = stream.read_i32().await.ok()?;
    (stream.read_i32().await.ok()? == CORRELATION_ID).then_some(())
}

/// The process's default provider if it has one, and otherwise ring.
#[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds with only `cc`")]
pub(super) fn provider() -> Arc<CryptoProvider> {
    let ring = || Arc::new(rustls::crypto::ring::default_provider());
    CryptoProvider::get_default().map_or_else(ring, Arc::clone)
}
