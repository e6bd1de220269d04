//! Keeps one fetch in flight to a broker. The next goes out before the last is read.

use std::{sync::Arc, time::Duration};

use ottla_client::{
    address::BrokerAddress,
    metadata::{Broker, NodeId},
    net::Link,
};
use ottla_protocol::{
    ErrorCode, Response,
    messages::{FetchRequest, FetchResponse},
};
use tokio::time::{Instant, sleep, sleep_until};

use super::{
    accept::Acceptor,
    flow::Arrival,
    oversized,
    planner::{Next, Planner},
    response::{self, Fetched},
};
use crate::{
    error::{Error, Failure, Source},
    state::Shared,
    wire,
};

pub(crate) async fn run(shared: Arc<Shared>, node: NodeId) {
    let mut link = Link::new(&shared.dialer, "fetch");
    let mut backoff = shared.dialer.backoff();
    let mut planner = Planner::new(node, shared.settings.metadata_max_age, shared.dialer.rng());
    while let Next::Fetch(max_bytes) =
        shared.wait(&shared.signals.fetchers, |state, now| planner.next(state, now)).await
    {
        let began = Instant::now();
        match fetch(&shared, &mut link, &mut planner, max_bytes).await {
            Ok(()) => backoff.reset(),
            Err(failure) => {
                planner.session.restart();
                {
                    let (mut state, now) = (shared.lock(), Instant::now());
                    state.fetchers.failed(node, now);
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
    let (settings, node) = (&shared.settings, planner.node);
    let address = shared.lock().metadata.dial(node)?;
    let connection = link.connect(&address).await?;
    let highest = connection.version::<FetchRequest>()?;
    // Connecting may have taken long.
    let sent_at = Instant::now();
    planner.update(&mut shared.lock(), sent_at);
    if planner.session.is_empty() {
        return Ok(());
    }

    let wait = planner.max_wait(settings.fetch_max_wait, sent_at);
    let (request, version) = planner.session.request(highest);
    let request = FetchRequest {
        max_wait_ms: wire::millis(wait),
        min_bytes: wire::size(settings.fetch_min_bytes.min(max_bytes)),
        // Some brokers charge a byte for each partition that waits behind an open transaction.
        max_bytes: wire::size(max_bytes.max(planner.session.len())),
        isolation_level: wire::isolation(settings.isolation_level),
        rack_id: settings.client_rack.clone().unwrap_or_default(),
        ..request
    };
    shared.lock().fetchers.sent(node, planner.session.topic_ids(), wait, sent_at);
    let reply = match connection.call(&request, version, wait).await {
        Ok(reply) => reply,
        Err(error) if error.response_too_large().is_some() => {
            shared.lock().fetchers.failed(node, Instant::now());
            planner.session.restart();
            let is_found = oversized::isolate(shared, link, &address, &planner.session).await?;
            return if is_found { Ok(()) } else { Err(error.into()) };
        }
        Err(error) => {
            if error.is_timed_out() {
                planner.window.timed_out();
            }
            return Err(error.into());
        }
    };
    planner.session.answered(&reply);
    let is_withheld = reply.throttle_time_ms > 0 && reply.responses.is_empty();
    if reply.error_code.is_ok() && !is_withheld {
        let time_to_first_byte = connection.time_to_first_byte();
        let is_empty = accept(shared, planner, reply, sent_at, time_to_first_byte, wait);
        if let Some(rest) = planner.rest(is_empty, sent_at.elapsed(), wait) {
            sleep(rest).await;
        }
        return Ok(());
    }
    shared.lock().fetchers.failed(node, Instant::now());
    match reply.error_code {
        ErrorCode::NONE => {
            shared.lock().fetchers.measured(node, None, reply.throttle_time(), Instant::now());
            sit_out(shared, planner, &address, connection.throttled_until()).await;
        }
        // Brokers evict sessions routinely.
        ErrorCode::FETCH_SESSION_ID_NOT_FOUND if request.session_epoch > 0 => {}
        code => {
            let error = Error::protocol(address, format!("Fetch failed with {code}"));
            return Err(Failure::Retriable(error));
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

/// Returns whether the response had no records.
fn accept(
    shared: &Shared,
    planner: &mut Planner,
    reply: FetchResponse,
    sent_at: Instant,
    time_to_first_byte: Duration,
    wait: Duration,
) -> bool {
    let throttle_time = reply.throttle_time();
    let (parts, bytes) =
        response::split(reply.responses, &planner.session, shared.settings.isolation_level);
    let is_empty = parts.iter().all(|part| part.reader.is_none());
    let has_backlog = parts.iter().any(Fetched::has_backlog);
    let batch_bytes = parts.iter().map(|part| part.batch_bytes).max().unwrap_or(0);
    if is_empty && has_backlog {
        planner.window.withheld_records();
    }

    let (state, now, node) = (&mut *shared.lock(), Instant::now(), planner.node);
    for hint in reply.node_endpoints {
        if let Some(broker) = Broker::from_wire(hint.host, hint.port, hint.rack) {
            state.metadata.note_broker(NodeId(hint.node_id), broker);
        }
    }
    let waited = state.delivery.waited_for_data(&state.table, now);
    let consumed = state.delivery.consumed_bytes();
    let arrival = Arrival {
        sent_at,
        time_to_first_byte,
        at: now,
        bytes,
        batch_bytes,
        has_backlog,
        waited,
        consumed,
    };
    planner.window.arrived(arrival, state.flow.largest_window(&state.table));
    state.fetchers.answered(node, now);
    // A broker answers at once if it has a backlog, and after the whole wait if it has nothing.
    let took = now - sent_at;
    let round_trip =
        if has_backlog { Some(took) } else { took.checked_sub(wait).filter(|_| is_empty) };
    state.fetchers.measured(node, round_trip, throttle_time, now);
    if (Acceptor { node, positions: state.resolver(), now }).response(parts, bytes) {
        state.delivery.data_arrived();
    }
    is_empty
}
