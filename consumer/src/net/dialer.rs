//! What all connections share, and the steps that open one.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use ottla_protocol::ApiKey;

#[cfg(feature = "tls")]
use super::tls::Tls;
use super::{
    Backoff, Connection, Link, Pool,
    channel::Channel,
    connection::{is_timeout, timed_out},
    sasl::{self, Sasl},
    tcp::Tcp,
    versions::Versions,
};
use crate::{
    Error,
    address::BrokerAddress,
    config::Settings,
    connector::{DynConnector, Stream, erase_connector},
};

/// Totals over all connections. Bytes are those of Kafka's frames, without TLS's overhead.
#[derive(Debug, Default)]
pub(crate) struct Counters {
    pub(crate) bytes_received: AtomicU64,
    pub(crate) bytes_sent: AtomicU64,
    pub(crate) connections_opened: AtomicU64,
    /// Attempts that failed, and connections lost in the middle of a request.
    pub(crate) connections_failed: AtomicU64,
}

/// Opens connections.
#[derive(Clone)]
pub(crate) struct Dialer(Arc<Shared>);

struct Shared {
    settings: Arc<Settings>,
    connector: DynConnector,
    #[cfg(feature = "tls")]
    tls: Option<Tls>,
    sasl: Option<Sasl>,
    pool: Arc<Pool>,
    counters: Counters,
    rng: Mutex<fastrand::Rng>,
    suspicions: Mutex<BTreeMap<BrokerAddress, Suspicion>>,
}

/// A broker that dislikes a request hangs up without a word, just as one that is restarting does.
/// The next attempt on that address is made in a way that tells the two apart.
#[derive(Clone, Copy, PartialEq)]
enum Suspicion {
    /// It hung up on the newest version of ApiVersions.
    ApiVersionsTooNew,
    /// It hung up on the first request of a connection that had not logged in.
    LoginRequired,
}

impl Dialer {
    /// Fails if a certificate or a key cannot be loaded.
    pub(crate) fn new(settings: Arc<Settings>) -> Result<Self, Error> {
        let connector = settings.connector.clone();
        let rng = settings.random_seed.map_or_else(fastrand::Rng::new, fastrand::Rng::with_seed);
        Ok(Self(Arc::new(Shared {
            connector: connector.unwrap_or_else(|| erase_connector(Tcp::new(&settings))),
            #[cfg(feature = "tls")]
            tls: Tls::new(&settings)?,
            sasl: Sasl::new(&settings)?,
            pool: Pool::new(),
            counters: Counters::default(),
            rng: Mutex::new(rng),
            suspicions: Mutex::default(),
            settings,
        })))
    }

    /// `purpose` names the link in traces.
    pub(crate) fn link(&self, purpose: &'static str) -> Link {
        Link::new(self.clone(), purpose)
    }

    pub(crate) fn pool(&self) -> Arc<Pool> {
        Arc::clone(&self.0.pool)
    }

    /// A generator of its own for the caller, which follows from `random.seed`.
    pub(crate) fn rng(&self) -> fastrand::Rng {
        lock(&self.0.rng).fork()
    }

    /// The pauses between tries of a request.
    pub(crate) fn backoff(&self) -> Backoff {
        Backoff::new(self.settings().retry_backoff, self.settings().retry_backoff_max, self.rng())
    }

    pub(crate) fn counters(&self) -> &Counters {
        &self.0.counters
    }

    pub(super) fn settings(&self) -> &Settings {
        &self.0.settings
    }

    pub(super) fn sasl(&self) -> Option<&Sasl> {
        self.0.sasl.as_ref()
    }

    /// One attempt, within the deadline for setting up a connection.
    pub(super) async fn dial(&self, broker: &BrokerAddress) -> Result<Connection, Error> {
        let patience = self.settings().connection_setup_timeout;
        let mut stage = "";
        let outcome = tokio::time::timeout(patience, self.set_up(broker, &mut stage)).await;
        let outcome = outcome.unwrap_or_else(|_| {
            let what =
                format!("{stage} within {patience:?} (`socket.connection.setup.timeout.ms`)");
            Err(timed_out(broker, what))
        });
        let Counters { connections_opened, connections_failed, .. } = self.counters();
        if outcome.is_ok() { connections_opened } else { connections_failed }.fetch_add(1, Relaxed);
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
    async fn set_up(&self, broker: &BrokerAddress, stage: &mut &str) -> Result<Connection, Error> {
        *stage = CONNECTING;
        let stream = self.open(broker).await?;
        #[cfg(feature = "tls")]
        let stream = match &self.0.tls {
            Some(tls) => {
                *stage = "no TLS handshake";
                tls.secure(stream, broker, self).await?
            }
            None => stream,
        };
        let mut channel = Channel::new(stream, broker.clone(), self.clone());

        *stage = "connected, but no response to ApiVersions";
        let suspicion = lock(&self.0.suspicions).remove(broker);
        let versions = self.ask_versions(&mut channel, suspicion).await?;

        *stage = "connected, but the SASL login did not finish";
        let mut renew_at = None;
        if let Some(sasl) = self.sasl() {
            renew_at = sasl.log_in(&mut channel, &versions).await?;
        } else if suspicion == Some(Suspicion::LoginRequired) {
            let verdict = sasl::check_not_required(&mut channel, &versions).await;
            if let Err(Error::Authentication { .. }) = verdict {
                self.suspect(broker, Suspicion::LoginRequired);
            }
            verdict?;
        }
        Ok(Connection::spawn(channel, versions, renew_at))
    }

    pub(super) async fn open(&self, broker: &BrokerAddress) -> Result<Stream, Error> {
        let stream = (self.0.connector)(broker.host.clone(), broker.port).await;
        stream.map_err(|error| Error::connection(broker, error))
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

    /// A connection failed in the middle of a request. `served` is whether any had succeeded.
    pub(super) fn note_loss(&self, broker: &BrokerAddress, error: &Error, served: bool) {
        self.counters().connections_failed.fetch_add(1, Relaxed);
        let hung_up = matches!(error, Error::Connection { .. }) && !is_timeout(error);
        if hung_up && !served && self.sasl().is_none() {
            self.suspect(broker, Suspicion::LoginRequired);
        }
    }

    fn suspect(&self, broker: &BrokerAddress, suspicion: Suspicion) {
        lock(&self.0.suspicions).insert(broker.clone(), suspicion);
    }
}

const CONNECTING: &str = "no connection";

/// Nothing under these locks can panic halfway through a change.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
