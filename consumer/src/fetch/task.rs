//! Keeps one fetch in flight to a broker. The next goes out before the last is read.

use std::{convert::Infallible, sync::Arc};

use bytes::Bytes;
use ottla_client::{
    address::BrokerAddress,
    metadata::{Broker, NodeId},
    net::Link,
};
use ottla_protocol::{
    ErrorCode,
    messages::{FetchRequest, FetchResponse},
};
use tokio::time::{Instant, sleep, sleep_until};

use super::{planner::Planner, response};
use crate::{
    error::{Error, Failure},
    shared::Shared,
    wire,
};

pub(crate) async fn run(shared: Arc<Shared>, node: NodeId) -> Infallible {
    let mut link = Link::new(&shared.dialer, "fetch");
    let mut backoff = shared.dialer.backoff();
    let mut planner = Planner::new(node, shared.dialer.rng());
    loop {
        let max_bytes =
            shared.wait(&shared.signals.fetchers, |state, now| planner.due(state, now)).await;
        match fetch(&shared, &mut link, &mut planner, max_bytes).await {
            Ok(()) => backoff.reset(),
            Err(failure) => {
                planner.session.restart();
                shared.lock().fetch_failed(node, failure, Instant::now());
                sleep(backoff.next()).await;
            }
        }
    }
}

async fn fetch(
    shared: &Shared,
    link: &mut Link,
    planner: &mut Planner,
    max_bytes: usize,
) -> Result<(), Failure> {
    let settings = &shared.settings;
    let address = shared.lock().metadata.dial(planner.node)?;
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
        ErrorCode::NONE if reply.throttle_time_ms > 0 && reply.responses.is_empty() => {
            sit_out(shared, planner, &address, connection.throttled_until()).await;
        }
        ErrorCode::NONE => {
            let mut partitions = reply.responses.iter().flat_map(|topic| &topic.partitions);
            let is_empty = partitions.all(|it| it.records.as_ref().is_none_or(Bytes::is_empty));
            let rest = planner.rest(is_empty, now.elapsed(), wait);
            accept(shared, planner, reply);
            if let Some(rest) = rest {
                sleep(rest).await;
            }
        }
        // Brokers evict sessions routinely.
        ErrorCode::FETCH_SESSION_ID_NOT_FOUND if request.session_epoch > 0 => {}
        code => {
            return Err(Failure::Retriable(Error::protocol(
                address,
                format!("Fetch failed with {code}"),
            )));
        }
    }
    Ok(())
}

/// A batch that is larger than a whole window of the quota is held back for ever, and one throttle
/// can last minutes. So it is a fault, which is raised for as long as it lasts.
async fn sit_out(shared: &Shared, planner: &mut Planner, broker: &BrokerAddress, until: Instant) {
    let error = Error::connection(broker, "it throttles every fetch; raise the quota");
    while !planner.session.is_empty() {
        let again = shared.lock().fetch_throttled(planner.node, error.clone(), Instant::now());
        if again >= until {
            return;
        }
        sleep_until(again).await;
        planner.update(&mut shared.lock(), Instant::now());
    }
}

fn accept(shared: &Shared, planner: &mut Planner, reply: FetchResponse) {
    let (parts, bytes) =
        response::split(reply.responses, &planner.session, shared.settings.isolation_level);
    let mut state = shared.lock();
    for hint in reply.node_endpoints {
        if let Some(broker) = Broker::from_wire(hint.host, hint.port, hint.rack) {
            state.metadata.note_broker(NodeId(hint.node_id), broker);
        }
    }
    let now = Instant::now();
    planner.appetite.fed(bytes, state.starved_for(now));
    let advanced = state.accept_fetch(planner.node, parts, bytes, now);
    drop(state);
    advanced.into_iter().for_each(|(name, offset)| planner.session.advance(name, offset));
}
