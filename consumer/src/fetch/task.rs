//! Keeps one fetch in flight to a broker. The next goes out before the last is read.

use std::{sync::Arc, time::Duration};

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

use super::{accept::Acceptor, planner::Planner, response};
use crate::{
    error::{Error, Failure, Source},
    state::Shared,
    wire,
};

/// How long after its wait a response may come before the network is suspected.
const GRACE: Duration = Duration::from_millis(500);

pub(crate) async fn run(shared: Arc<Shared>, node: NodeId) {
    let mut link = Link::new(&shared.dialer, "fetch");
    let mut backoff = shared.dialer.backoff();
    let mut planner = Planner::new(node, shared.settings.metadata_max_age, shared.dialer.rng());
    while let Some(max_bytes) =
        shared.wait(&shared.signals.fetchers, |state, now| planner.due(state, now)).await
    {
        let began = Instant::now();
        match fetch(&shared, &mut link, &mut planner, max_bytes).await {
            Ok(()) => backoff.reset(),
            Err(failure) => {
                planner.session.restart();
                {
                    let (mut state, now) = (shared.lock(), Instant::now());
                    state.fetchers.ended(node);
                    Acceptor { node, positions: state.resolver(), now }.failure(failure, began);
                }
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
    shared.lock().fetchers.sent(planner.node, planner.session.topic_ids(), now + wait + GRACE);
    let reply = connection.call(&request, version, wait).await?;
    planner.session.answered(&reply);
    match reply.error_code {
        ErrorCode::NONE if reply.throttle_time_ms > 0 && reply.responses.is_empty() => {
            shared.lock().fetchers.ended(planner.node);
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
        ErrorCode::FETCH_SESSION_ID_NOT_FOUND if request.session_epoch > 0 => {
            shared.lock().fetchers.ended(planner.node);
        }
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
        let (source, now) = (Source::Broker(planner.node), Instant::now());
        let again = {
            let faults = &mut shared.lock().faults;
            faults.raise(source.clone(), Failure::Retriable(error.clone()), now);
            faults.report_due(&source).unwrap_or(now)
        };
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
    planner.size.received(bytes, state.delivery.starved_for(now).unwrap_or_default());
    state.fetchers.ended(planner.node);
    let mut acceptor = Acceptor { node: planner.node, positions: state.resolver(), now };
    let advanced = acceptor.response(parts, bytes);
    if !advanced.is_empty() {
        state.delivery.data_arrived();
    }
    drop(state);
    advanced.into_iter().for_each(|(name, offset)| planner.session.advance(name, offset));
}
