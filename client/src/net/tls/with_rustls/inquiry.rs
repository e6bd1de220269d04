//! Learns which authorities a broker takes client certificates from.
//!
//! The broker names them in the middle of the handshake, where OpenSSL has no hook that safe Rust
//! can use. So rustls makes a handshake of its own first, on a connection that is then dropped. It
//! presents no certificate and carries no request.

use std::{io, sync::Arc};

use rustls::{
    ClientConfig, SignatureScheme, client::ResolvesClientCert, pki_types::ServerName,
    sign::CertifiedKey,
};
use tokio::sync::mpsc;

use super::verifier::Verifier;
use crate::{connector::Stream, net::tls::provider};

#[derive(Debug)]
struct Listener(mpsc::UnboundedSender<Vec<Vec<u8>>>);

impl ResolvesClientCert for Listener {
    fn resolve(&self, asked: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        // The inquiry may have been given up.
        let _ = self.0.send(asked.iter().map(|name| name.to_vec()).collect());
        None
    }

    fn has_certs(&self) -> bool {
        true
    }
}

/// The names in DER. None if the broker asks for no certificate or the handshake fails, which the
/// real one then reports.
pub(in crate::net::tls) async fn authorities_asked_for(
    stream: Stream,
    name: ServerName<'static>,
) -> io::Result<Vec<Vec<u8>>> {
    let (sender, mut heard) = mpsc::unbounded_channel();
    let config = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier::new(None, &provider())))
        .with_client_cert_resolver(Arc::new(Listener(sender)));
    let handshake = tokio_rustls::TlsConnector::from(Arc::new(config)).connect(name, stream);
    Ok(tokio::select! {
        biased;
        names = heard.recv() => names.unwrap_or_default(),
        _ = handshake => heard.try_recv().unwrap_or_default(),
    })
}
