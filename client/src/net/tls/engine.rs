//! The library that shakes hands, set up from the settings.

use std::{io, sync::Arc};

use rustls::{ClientConfig, pki_types::ServerName};
use tokio::io::BufReader;

#[cfg(feature = "openssl")]
use super::with_openssl::OpenSsl;
use super::{material::Material, refusal::Refusal, with_rustls};
use crate::{Error, config::Settings, connector::Stream};

/// Both libraries read a few KiB at a time, which without a buffer is a system call each.
const READ_BUFFER: usize = 128 << 10;

pub(in crate::net) enum Engine {
    Rustls(Arc<ClientConfig>),
    #[cfg(feature = "openssl")]
    OpenSsl(OpenSsl),
}

impl Engine {
    /// Reads the files that the settings name.
    pub(in crate::net) fn new(settings: &Settings) -> Result<Self, Error> {
        if let Some(ready) = &settings.rustls_config {
            return Ok(Self::Rustls(Arc::clone(ready)));
        }
        let material = Material::load(settings)?;
        #[cfg(feature = "openssl")]
        return OpenSsl::new(settings, material).map(Self::OpenSsl);
        #[cfg(not(feature = "openssl"))]
        with_rustls::config(settings, material).map(|config| Self::Rustls(Arc::new(config)))
    }

    /// `reopen` opens another stream to the same peer. It is awaited only if one is needed.
    #[cfg_attr(not(feature = "openssl"), expect(unused_variables))]
    pub(in crate::net) async fn connect(
        &self,
        stream: Stream,
        host: &str,
        reopen: impl Future<Output = io::Result<Stream>>,
    ) -> io::Result<Stream> {
        // Certificates hold neither the dot that ends an absolute name nor an IPv6 zone.
        let host = host.split('%').next().unwrap_or_default().trim_end_matches('.');
        let name = ServerName::try_from(host.to_owned())
            .map_err(|_| Refusal(format!("no certificate can have the name {host:?}")))?;
        let buffered = |stream| BufReader::with_capacity(READ_BUFFER, stream);
        match self {
            Self::Rustls(config) => {
                let connector = tokio_rustls::TlsConnector::from(Arc::clone(config));
                Ok(Box::new(connector.connect(name, buffered(stream)).await?))
            }
            #[cfg(feature = "openssl")]
            Self::OpenSsl(openssl) if openssl.has_choice_of_keys() => {
                let authorities = with_rustls::authorities_asked_for(stream, name.clone()).await?;
                openssl.connect(buffered(reopen.await?), &name, &authorities).await
            }
            #[cfg(feature = "openssl")]
            Self::OpenSsl(openssl) => openssl.connect(buffered(stream), &name, &[]).await,
        }
    }
}
