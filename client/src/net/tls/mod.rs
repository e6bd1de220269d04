//! TLS, from the `ssl.*` settings.

#[cfg(feature = "keystores")]
mod encrypted_key;
mod formats;
#[cfg(feature = "keystores")]
mod keystores;
mod material;
mod store;
mod verifier;

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use rustls::{ClientConfig, crypto::CryptoProvider, pki_types::ServerName, sign::SingleCertAndKey};
use tokio::io::BufReader;
use tokio_rustls::TlsConnector;

use self::verifier::Verifier;
use super::{
    channel::{self, Channel},
    context::Context,
    versions::Versions,
};
use crate::{
    Error,
    address::BrokerAddress,
    config::{Settings, TlsVersion},
    connector::Stream,
};

/// rustls reads 4 KiB at a time, which without a buffer is a system call each.
const READ_BUFFER: usize = 128 << 10;

pub(super) struct Tls {
    connector: TlsConnector,
    /// Whether any handshake has succeeded, which shows that the cluster does speak TLS.
    proven: AtomicBool,
}

impl Tls {
    pub(super) fn new(settings: &Settings) -> Result<Option<Self>, Error> {
        if !settings.security_protocol.uses_tls() {
            return Ok(None);
        }
        let config = match &settings.rustls_config {
            Some(ready) => Arc::clone(ready),
            None => Arc::new(client_config(settings)?),
        };
        Ok(Some(Self { connector: config.into(), proven: AtomicBool::new(false) }))
    }

    pub(super) async fn secure(
        &self,
        stream: Stream,
        broker: &BrokerAddress,
        context: &Arc<Context>,
    ) -> Result<Stream, Error> {
        // Certificates hold neither the dot that ends an absolute name nor an IPv6 zone.
        let host = broker.host.split('%').next().unwrap_or_default().trim_end_matches('.');
        let name = ServerName::try_from(host.to_owned()).map_err(|e| Error::tls(broker, e))?;
        match self.connector.connect(name, BufReader::with_capacity(READ_BUFFER, stream)).await {
            Ok(stream) => {
                self.proven.store(true, Relaxed);
                Ok(Box::new(stream))
            }
            Err(error) => match channel::io_error(broker, error) {
                Error::Connection { cause, .. } => {
                    if !self.proven.load(Relaxed) && speaks_plaintext(broker, context).await {
                        let protocol = context.settings().security_protocol;
                        let advice = format!(
                            "the port does not use TLS, but `security.protocol` is {protocol}; \
                             use the port that does, or set it to {}",
                            protocol.with_tls(false)
                        );
                        return Err(Error::tls(broker, advice));
                    }
                    Err(Error::connection(broker, format!("{cause} during the TLS handshake")))
                }
                refusal => Err(refusal),
            },
        }
    }
}

/// A plaintext port hangs up on a handshake just as a restarting broker does. Asking for its API
/// versions tells them apart, and reveals only the client id.
async fn speaks_plaintext(broker: &BrokerAddress, context: &Arc<Context>) -> bool {
    let Ok(stream) = context.open(broker).await else { return false };
    Versions::ask(&mut Channel::new(stream, broker.clone(), Arc::clone(context)), 0).await.is_ok()
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds with only `cc`")]
pub(super) fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn client_config(settings: &Settings) -> Result<ClientConfig, Error> {
    let provider = provider();
    let verifier = Verifier::new(settings, &provider)?;
    let identity = material::identity(settings, &provider)?;
    let versions = settings.ssl_enabled_protocols.iter().map(|version| match version {
        TlsVersion::Tls12 => &rustls::version::TLS12,
        TlsVersion::Tls13 => &rustls::version::TLS13,
    });
    let builder = ClientConfig::builder_with_provider(provider)
        .with_protocol_versions(&versions.collect::<Vec<_>>())
        .map_err(|error| Error::config("ssl.enabled.protocols", error.to_string()))?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    Ok(match identity {
        Some(key) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key))),
        None => builder.with_no_client_auth(),
    })
}
