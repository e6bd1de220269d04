//! A connection that is opened again when it is lost.

use std::{collections::BTreeMap, time::Duration};

use ottla_protocol::Request;
use tokio::time::Instant;

use super::{Backoff, Connection, Dialer};
use crate::{Error, address::BrokerAddress, trace::event};

/// An address that has not been tried for this long is no longer part of the cluster.
const FORGET_AFTER: Duration = Duration::from_secs(600);

/// Keeps at most one connection, and paces the attempts on each address that has failed.
pub struct Link {
    dialer: Dialer,
    purpose: &'static str,
    /// Whether a new connection is asked which cluster it leads to.
    check_cluster: bool,
    connection: Option<Connection>,
    outages: BTreeMap<BrokerAddress, Outage>,
}

/// Lasts until a connection has served a request, so a broker that accepts connections only to
/// drop them is not dialled in a tight loop.
struct Outage {
    since: Instant,
    retry_at: Instant,
    backoff: Backoff,
    /// Whether the trace already says that the broker is back.
    regained: bool,
}

impl Link {
    /// `purpose` names the link in traces.
    pub fn new(dialer: &Dialer, purpose: &'static str) -> Self {
        Self {
            dialer: dialer.clone(),
            purpose,
            check_cluster: true,
            connection: None,
            outages: BTreeMap::new(),
        }
    }

    /// For the refresher, which checks the cluster's id in each reply itself.
    pub(crate) fn for_metadata(dialer: &Dialer) -> Self {
        Self { check_cluster: false, ..Self::new(dialer, "metadata") }
    }

    /// The connection, if it is open.
    pub fn connection(&self) -> Option<&Connection> {
        self.connection.as_ref().filter(|connection| connection.is_open())
    }

    /// The open connection to `broker`, or else one attempt to open it, after any back-off.
    /// A connection to another address is closed.
    ///
    /// Cancel-safe: an unfinished attempt is abandoned.
    pub async fn connect(&mut self, broker: &BrokerAddress) -> Result<&Connection, Error> {
        if self.connection().is_none_or(|open| open.address() != broker) {
            self.disconnect();
        }
        if let Some(idle) = self.connection.take_if(|open| open.needs_probe()) {
            if Box::pin(idle.probe()).await {
                self.connection = Some(idle);
            } else {
                event!(self.dialer.settings(), Debug, broker = display(broker), purpose = self.purpose;
                    "replacing an idle connection that does not answer");
                self.dialer.cluster_check().note_loss(broker);
            }
        }
        let connection = match self.connection.take() {
            Some(open) => open,
            // Boxed, so that this rare and large future does not burden every caller's.
            None => Box::pin(self.dial(broker)).await?,
        };
        Ok(self.connection.insert(connection))
    }

    /// Connects and sends a request that the broker answers at once, in its highest version.
    pub async fn call<R: Request>(
        &mut self,
        broker: &BrokerAddress,
        request: &R,
    ) -> Result<R::Response, Error> {
        let connection = self.connect(broker).await?;
        connection.call(request, connection.version::<R>()?, Duration::ZERO).await
    }

    /// Closes the connection, if there is one.
    pub fn disconnect(&mut self) {
        let Some(connection) = self.connection.take() else { return };
        if connection.has_served() {
            self.outages.remove(connection.address());
        }
        if let Some(error) = connection.failure() {
            self.note_failure(connection.address(), error, "lost the connection to a broker");
        }
    }

    async fn dial(&mut self, broker: &BrokerAddress) -> Result<Connection, Error> {
        if let Some(outage) = self.outages.get(broker) {
            tokio::time::sleep_until(outage.retry_at).await;
        }
        let outcome = self.dialer.dial(broker, self.check_cluster).await;
        let purpose = self.purpose;
        match (&outcome, self.outages.get_mut(broker)) {
            (Err(error), _) => self.note_failure(broker, error, "cannot connect to a broker"),
            (Ok(_), Some(outage)) if !outage.regained => {
                outage.regained = true;
                let after = outage.since.elapsed();
                event!(self.dialer.settings(), Info, broker = display(broker), purpose = purpose,
                    after = debug(after); "regained the connection to a broker");
            }
            (Ok(_), _) => {
                event!(self.dialer.settings(), Debug, broker = display(broker), purpose = purpose;
                    "connected to a broker");
            }
        }
        outcome
    }

    fn note_failure(&mut self, broker: &BrokerAddress, error: &Error, what: &str) {
        let (now, purpose) = (Instant::now(), self.purpose);
        self.outages.retain(|_, outage| now < outage.retry_at + FORGET_AFTER);
        if self.outages.contains_key(broker) {
            event!(self.dialer.settings(), Debug, broker = display(broker), purpose = purpose,
                error = display(error); "{what}");
        } else {
            event!(self.dialer.settings(), Info, broker = display(broker), purpose = purpose,
                error = display(error); "{what}");
        }
        let outage = self.outages.entry(broker.clone()).or_insert_with(|| {
            let (settings, rng) = (self.dialer.settings(), self.dialer.rng());
            let backoff =
                Backoff::new(settings.reconnect_backoff, settings.reconnect_backoff_max, rng);
            Outage { since: now, retry_at: now, backoff, regained: false }
        });
        outage.retry_at = now + outage.backoff.next();
    }
}
