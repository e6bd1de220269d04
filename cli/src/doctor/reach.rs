//! The steps from an address to a connection that answers. Each is tried by itself, with the
//! clients' own code, so that a failure belongs to one step.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use ottla_admin::SecurityProtocol;
use ottla_client::{
    Error,
    address::BrokerAddress,
    config::Settings,
    net::{Dialer, Link},
};
use ottla_protocol::{
    Request,
    messages::{MetadataRequest, MetadataResponse},
};
use tokio::{
    net::{TcpStream, lookup_host},
    task::JoinSet,
    time::timeout,
};

use super::step::Step;

/// A broker that wants a login, or an older ApiVersions, only hangs up. The client finds out which
/// when it tries again.
const ATTEMPTS: usize = 3;

pub(super) struct Prober {
    dialer: Dialer,
    /// A broker answers ApiVersions before a login, so this tries everything beneath that.
    without_login: Dialer,
}

/// A broker that has answered.
pub(super) struct Reached {
    link: Link,
    address: BrokerAddress,
    pub(super) metadata: MetadataResponse,
}

impl Reached {
    pub(super) async fn call<R: Request>(&mut self, request: &R) -> Result<R::Response, Error> {
        self.link.call(&self.address, request).await
    }
}

impl Prober {
    /// Fails if a certificate or a key cannot be loaded.
    pub(super) fn new(settings: Settings) -> Result<Self, Error> {
        let mut bare = settings.clone();
        bare.sasl_mechanism = None;
        bare.security_protocol = match settings.security_protocol {
            SecurityProtocol::Ssl | SecurityProtocol::SaslSsl => SecurityProtocol::Ssl,
            _ => SecurityProtocol::Plaintext,
        };
        let dialer = Dialer::new(Arc::new(settings))?;
        Ok(Self { dialer, without_login: Dialer::new(Arc::new(bare))? })
    }

    pub(super) fn summary(&self) -> String {
        let settings = self.dialer.settings();
        let mechanism = settings.sasl_mechanism.map(|it| format!(", sasl.mechanism is {it}"));
        format!(
            "security.protocol is {}{}",
            settings.security_protocol,
            mechanism.unwrap_or_default()
        )
    }

    pub(super) fn bootstrap_servers(&self) -> &[BrokerAddress] {
        &self.dialer.settings().bootstrap_servers
    }

    /// The steps up to the first that fails.
    pub(super) async fn reach(&self, address: &BrokerAddress) -> (Vec<Step>, Option<Reached>) {
        let mut steps = Vec::new();
        let reached = self.try_steps(address, &mut steps).await;
        let reached = reached.map_err(|failed| steps.push(*failed)).ok();
        (steps, reached)
    }

    async fn try_steps(
        &self,
        address: &BrokerAddress,
        passed: &mut Vec<Step>,
    ) -> Result<Reached, Box<Step>> {
        let settings = self.dialer.settings();
        let limit = settings.connection_setup_timeout;

        let found = within(limit, lookup_host((address.host.as_str(), address.port))).await;
        let advice = "check the spelling in `bootstrap.servers`, and this machine's DNS or VPN";
        let found = Vec::from_iter(found.map_err(|it| Step::failed("name", address, it, advice))?);
        let ips: Vec<_> = found.iter().map(|found| found.ip().to_string()).collect();
        passed.push(Step::passed("name", address, ips.join(", ")));

        let peer = within(limit, connect(found)).await.map_err(|error| {
            let advice = match error.kind() {
                io::ErrorKind::ConnectionRefused => {
                    "nothing listens there; check the port, and that the broker is running"
                }
                _ => "check firewalls, security groups and the route to that network",
            };
            Step::failed("connection", address, error, advice)
        })?;
        passed.push(Step::passed("connection", address, format_args!("{peer} accepts it")));

        let (step, detail, advice) = match self.without_login.settings().security_protocol {
            SecurityProtocol::Ssl => (
                "tls",
                "the handshake succeeds, and Kafka answers",
                "check that this port has TLS (`security.protocol`), that `ssl.ca.location` or the \
                 trust store has the brokers' CA, that their certificates name this host, and \
                 whether they want a client certificate (`ssl.keystore.location`)",
            ),
            _ => (
                "protocol",
                "Kafka answers, without TLS",
                "check that this is a broker's port; if it has TLS, set `security.protocol` to SSL \
                 or SASL_SSL",
            ),
        };
        let mut link = Link::new(&self.without_login, "doctor");
        let greeted = persist(async || link.connect(address).await.map(drop)).await;
        greeted.map_err(|error| Step::failed(step, address, error, advice))?;
        passed.push(Step::passed(step, address, detail));

        let (detail, advice) = match settings.sasl_mechanism {
            Some(mechanism) => (
                format!("{mechanism} is accepted"),
                "check `sasl.mechanism` and its credentials, and that this port has SASL",
            ),
            None => (
                "none is needed".to_owned(),
                "if this port has SASL, set `security.protocol` to SASL_SSL or SASL_PLAINTEXT, \
                 with `sasl.mechanism` and its credentials",
            ),
        };
        let (mut link, request) = (Link::new(&self.dialer, "doctor"), MetadataRequest::default());
        let metadata = persist(async || link.call(address, &request).await).await;
        let metadata = metadata.map_err(|error| Step::failed("login", address, error, advice))?;
        passed.push(Step::passed("login", address, detail));
        Ok(Reached { link, address: address.clone(), metadata })
    }
}

async fn within<T>(limit: Duration, step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let expired = |_| io::Error::new(io::ErrorKind::TimedOut, format!("no answer in {limit:?}"));
    timeout(limit, step).await.map_err(expired)?
}

/// As for the clients, it is enough that one of a name's addresses accepts.
async fn connect(addresses: Vec<SocketAddr>) -> io::Result<SocketAddr> {
    let mut attempts: JoinSet<_> = addresses.into_iter().map(TcpStream::connect).collect();
    let mut failure = io::Error::other("the name has no address");
    while let Some(attempt) = attempts.join_next().await {
        match attempt? {
            Ok(stream) => return stream.peer_addr(),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

async fn persist<T>(mut attempt: impl AsyncFnMut() -> Result<T, Error>) -> Result<T, Error> {
    for _ in 1..ATTEMPTS {
        match attempt().await {
            Err(error @ Error::Connection { .. }) if !error.is_timed_out() => {}
            outcome => return outcome,
        }
    }
    attempt().await
}
