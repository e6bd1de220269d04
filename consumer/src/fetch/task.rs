//! Keeps one fetch in flight to a broker. The next goes out before the last is read.

use std::{convert::Infallible, sync::Arc, time::Duration};

use bytes::Bytes;
use ottla_protocol::{
    ErrorCode,
    messages::{FetchRequest, FetchResponse},
};
use tokio::time::{Instant, sleep};

use super::{response, session::Session};
use crate::{
    cluster::{Broker, NodeId},
    error::Error,
    net::{Backoff, Link},
    reaction::Setback,
    shared::Shared,
    state::{Plan, Source, State},
    wire,
};

/// A fetch of caught-up partitions holds the connection, and so holds up any that return to the
/// plan. While some may, it waits this long at first, and twice as long each time after.
const FIRST_PATIENCE: Duration = Duration::from_millis(10);

/// The most that a broker which does not wait for data is left alone between fetches.
const LONGEST_REST: Duration = Duration::from_millis(100);

/// A session, and how it stands to the consumer's partitions.
struct Planner {
    node: NodeId,
    session: Session,
    layout: Option<u64>,
    expires: Option<Instant>,
    patience: Option<Duration>,
}

impl Planner {
    fn update(&mut self, state: &mut State, now: Instant) {
        if self.layout != Some(state.layout()) || self.expires.is_some_and(|at| now >= at) {
            let Plan { layout, wants, partial, expires } = state.plan_fetch(self.node, now);
            self.session.replace(wants);
            (self.layout, self.expires) = (Some(layout), expires);
            self.patience = partial.then_some(FIRST_PATIENCE);
        }
    }

    /// The most to ask for, if a fetch is due. Otherwise, when to look again at the latest.
    fn due(&mut self, state: &mut State, now: Instant) -> Result<usize, Option<Instant>> {
        self.update(state, now);
        if self.session.is_empty() {
            return Err(self.expires);
        }
        state.fetch_allowance(now).map_err(|at| at.into_iter().chain(self.expires).min())
    }

    fn max_wait(&mut self, longest: Duration, now: Instant) -> Duration {
        let until_expiry = self.expires.map(|at| (at - now).max(FIRST_PATIENCE));
        let wait = self.patience.into_iter().chain(until_expiry).fold(longest, Duration::min);
        self.patience = self.patience.map(|patience| patience.saturating_mul(2));
        wait
    }
}

pub(crate) async fn run(shared: Arc<Shared>, node: NodeId) -> Infallible {
    let mut link = shared.dialer.link("fetch");
    let mut backoff = shared.dialer.backoff();
    let mut haste = Backoff::new(Duration::ZERO, LONGEST_REST, shared.dialer.rng());
    let mut planner =
        Planner { node, session: Session::default(), layout: None, expires: None, patience: None };
    loop {
        let max_bytes =
            shared.wait(&shared.signals.fetchers, |state, now| planner.due(state, now)).await;
        match fetch(&shared, &mut link, &mut planner, &mut haste, max_bytes).await {
            Ok(()) => backoff.reset(),
            Err(setback) => {
                planner.session.restart();
                shared.lock().fetch_failed(node, setback, Instant::now());
                sleep(backoff.next()).await;
            }
        }
    }
}

async fn fetch(
    shared: &Shared,
    link: &mut Link,
    planner: &mut Planner,
    haste: &mut Backoff,
    max_bytes: usize,
) -> Result<(), Setback> {
    let settings = &shared.settings;
    let address = shared.lock().cluster.dial(planner.node)?;
    let connection = link.connect(&address).await?;
    // Connecting may have taken long.
    let now = Instant::now();
    planner.update(&mut shared.lock(), now);
    if planner.session.is_empty() {
        return Ok(());
    }

    let wait = planner.max_wait(settings.fetch_max_wait, now);
    let highest = connection.version::<FetchRequest>()?;
    let (request, version) =
        planner.session.request(highest, wire::size(settings.max_partition_fetch_bytes));
    let request = FetchRequest {
        max_wait_ms: wire::millis(wait),
        min_bytes: wire::size(settings.fetch_min_bytes.min(max_bytes)),
        max_bytes: wire::size(max_bytes),
        isolation_level: wire::isolation(settings.isolation_level),
        rack_id: settings.client_rack.clone().unwrap_or_default(),
        ..request
    };
    let reply = connection.call(&request, version, wait).await?;
    planner.session.answered(&reply);
    match reply.error_code {
        // A batch that is larger than a whole window of the quota is held back for ever.
        ErrorCode::NONE if reply.throttle_time_ms > 0 && reply.responses.is_empty() => {
            let error = Error::connection(address, "it throttles every fetch; raise the quota");
            shared.lock().raise(Source::Broker(planner.node), Setback::Passing(error), now);
        }
        ErrorCode::NONE => {
            let mut partitions = reply.responses.iter().flat_map(|topic| &topic.partitions);
            let is_empty = partitions.all(|it| it.records.as_ref().is_none_or(Bytes::is_empty));
            accept(shared, planner, reply);
            // A broker does not wait at all while a position is beyond what may be read.
            match is_empty && now.elapsed() < wait / 2 {
                true => sleep(haste.next()).await,
                false => haste.reset(),
            }
        }
        // Brokers evict sessions routinely.
        ErrorCode::FETCH_SESSION_ID_NOT_FOUND if request.session_epoch > 0 => {}
        code => {
            return Err(Setback::Passing(Error::protocol(
                address,
                format!("Fetch failed with {code}"),
            )));
        }
    }
    Ok(())
}

fn accept(shared: &Shared, planner: &mut Planner, reply: FetchResponse) {
    let (parts, bytes) =
        response::split(reply.responses, &planner.session, shared.settings.isolation_level);
    let mut state = shared.lock();
    for hint in reply.node_endpoints {
        let broker = Broker::from_wire(hint.host, hint.port, hint.rack);
        state.cluster.brokers.extend(broker.map(|broker| (NodeId(hint.node_id), broker)));
    }
    let advanced = state.accept_fetch(planner.node, parts, bytes, Instant::now());
    drop(state);
    advanced.into_iter().for_each(|(name, offset)| planner.session.advance(name, offset));
}
