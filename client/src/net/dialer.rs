//! The steps that open a connection.

use std::{
    ops::Deref,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use ottla_protocol::{ApiKey, messages::MetadataRequest};

#[cfg(feature = "tls")]
use super::tls::Tls;
use super::{
    channel::Channel,
    connection::Connection,
    context::{Context, Counters, Suspicion},
    driver::Login,
    sasl::{self, Sasl},
    versions::Versions,
};
use crate::{Error, address::BrokerAddress, config::Settings};

/// Opens connections.
#[derive(Clone)]
pub struct Dialer {
    context: Arc<Context>,
    #[cfg(feature = "tls")]
    tls: Option<Arc<Tls>>,
    sasl: Option<Arc<Sasl>>,
}

impl Deref for Dialer {
    type Target = Context;

    fn deref(&self) -> &Context {
        &self.context
    }
}

impl Dialer {
    /// Fails if a certificate or a key cannot be loaded.
    pub fn new(settings: Arc<Settings>) -> Result<Self, Error> {
        Ok(Self {
            #[cfg(feature = "tls")]
            tls: Tls::new(&settings)?.map(Arc::new),
            sasl: Sasl::new(&settings)?.map(Arc::new),
            context: Arc::new(Context::new(settings)),
        })
    }

    /// One attempt, within the deadline for setting up a connection.
    pub(super) async fn dial(
        &self,
        broker: &BrokerAddress,
        check_cluster: bool,
    ) -> Result<Connection, Error> {
        let patience = self.settings().connection_setup_timeout;
        let mut stage = "";
        let outcome =
            tokio::time::timeout(patience, self.set_up(broker, check_cluster, &mut stage)).await;
        let outcome = outcome.unwrap_or_else(|_| {
            let what =
                format!("{stage} within {patience:?} (`socket.connection.setup.timeout.ms`)");
            Err(Error::timed_out(broker, what))
        });
        let Counters { connections_opened, connections_failed, .. } = self.counters();
        if outcome.is_ok() { connections_opened } else { connections_failed }.fetch_add(1, Relaxed);
        if outcome.is_err() {
            self.cluster_check().note_loss(broker);
        }
        outcome.map_err(|error| match error {
            Error::Connection { cause, .. }
                if stage == CONNECTING && !self.settings().bootstrap_servers.contains(broker) =>
            {
                let hint = "the cluster advertises this address, in `advertised.listeners`";
                Error::connection(broker, format!("{cause}; {hint}"))
            }
            other => other,
        })
    }

    /// `stage` says at each point what an expiry of the deadline would mean.
    async fn set_up(
        &self,
        broker: &BrokerAddress,
        check_cluster: bool,
        stage: &mut &str,
    ) -> Result<Connection, Error> {
        *stage = CONNECTING;
        let stream = self.open(broker).await?;
        #[cfg(feature = "tls")]
        let stream = match &self.tls {
            Some(tls) => {
                *stage = "no TLS handshake";
                tls.secure(stream, broker, &self.context).await?
            }
            None => stream,
        };
        let mut channel = Channel::new(stream, broker.clone(), Arc::clone(&self.context));

        *stage = "connected, but no response to ApiVersions";
        let suspicion = self.take_suspicion(broker);
        let versions = self.ask_versions(&mut channel, suspicion).await?;

        *stage = "connected, but the SASL login did not finish";
        let mut login = None;
        if let Some(sasl) = &self.sasl {
            let renew_at = sasl.log_in(&mut channel, &versions).await?;
            login = Some(Login { sasl: Arc::clone(sasl), renew_at });
        } else if suspicion == Some(Suspicion::LoginRequired) {
            let verdict = sasl::check_not_required(&mut channel, &versions).await;
            if let Err(Error::Authentication { .. }) = verdict {
                self.suspect(broker, Suspicion::LoginRequired);
            }
            verdict?;
        }

        if check_cluster && self.cluster_check().is_due(broker) {
            *stage = "connected, but no response to Metadata";
            let request = MetadataRequest { topics: Some(Vec::new()), ..Default::default() };
            let reply = channel.call(&request, versions.highest(ApiKey::Metadata, broker)?).await?;
            self.cluster_check().verify(broker, &reply)?;
        }
        Ok(Connection::spawn(channel, versions, login))
    }

    async fn ask_versions(
        &self,
        channel: &mut Channel,
        suspicion: Option<Suspicion>,
    ) -> Result<Versions, Error> {
        let step_down = suspicion == Some(Suspicion::ApiVersionsTooNew);
        let version = if step_down { 0 } else { *ApiKey::ApiVersions.versions().end() };
        match Versions::ask(channel, version).await {
            Err(Error::Connection { cause, .. }) if !channel.has_answered() => {
                if !step_down {
                    self.suspect(&channel.broker, Suspicion::ApiVersionsTooNew);
                }
                let hint = if self.settings().security_protocol.uses_tls() {
                    "it may want a client certificate"
                } else {
                    "the port may expect TLS, or not be Kafka's"
                };
                let what = format!("{cause} before any response; if this lasts, {hint}");
                Err(Error::connection(&channel.broker, what))
            }
            other => other,
        }
    }
}

const CONNECTING: &str = "no connection";
