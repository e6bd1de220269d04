//! Finding the batch that makes a response larger than `receive.message.max.bytes`.
//!
//! A broker sends the first batch of a response whatever its size, and such a response cannot be
//! read. So the partitions are asked for in ever smaller groups, until one alone is too large.

use std::time::Duration;

use ottla_client::{address::BrokerAddress, error::ResponseTooLarge, net::Link};
use ottla_protocol::{TopicPartition, messages::FetchRequest, records::BatchErrorKind};
use tokio::time::Instant;

use super::{response, session::Session};
use crate::{
    error::{Cause, Error, Failure},
    state::Shared,
    wire,
};

/// Stops the partition whose next batch is too large. Returns whether there is one.
pub(super) async fn isolate(
    shared: &Shared,
    link: &mut Link,
    broker: &BrokerAddress,
    session: &Session,
) -> Result<bool, Failure> {
    let isolation = shared.settings.isolation_level;
    let mut groups = vec![session.names_in_turn()];
    while let Some(mut group) = groups.pop() {
        let (request, version) = session.request_outside(&group);
        let request =
            FetchRequest { max_bytes: 1, isolation_level: wire::isolation(isolation), ..request };
        let connection = link.connect(broker).await?;
        match connection.call(&request, version, Duration::ZERO).await {
            // Only the first partition that had data got any, so those after it are still suspects.
            Ok(reply) => {
                let (parts, _) = response::split(reply.responses, session, isolation);
                let served = parts.iter().find(|part| part.reader.is_some());
                let place = served.and_then(|part| group.iter().position(|it| *it == part.name));
                let rest = place.map(|place| group.split_off(place + 1));
                groups.extend(rest.filter(|rest| !rest.is_empty()));
            }
            Err(error) => match (error.response_too_large(), &group[..]) {
                (None, _) => return Err(error.into()),
                (Some(response), [name]) => {
                    stop(shared, session, name, response);
                    return Ok(true);
                }
                (Some(_), _) => {
                    let second_half = group.split_off(group.len() / 2);
                    groups.extend([second_half, group]);
                }
            },
        }
    }
    Ok(false)
}

fn stop(shared: &Shared, session: &Session, name: &TopicPartition, response: &ResponseTooLarge) {
    let Some(want) = session.want(name) else { return };
    let error = Error::BadBatch {
        partition: name.clone(),
        offset: want.offset,
        resume_offset: Some(batch_end(response, want.offset).unwrap_or(want.offset + 1)),
        kind: BatchErrorKind::TooLarge,
        cause: Cause::new(response.clone()),
    };
    let state = &mut *shared.lock();
    let entry = state.table.entry(name, &mut state.faults);
    if let Some(mut entry) = entry.filter(|entry| want.is_current(entry)) {
        entry.append_failure(error, Instant::now());
    }
}

/// The offset after the one batch in a response, of which only the start is at hand. The batch is
/// recognised by a header that reaches `offset` and has the length that the response leaves for it.
fn batch_end(response: &ResponseTooLarge, offset: i64) -> Option<i64> {
    /// The bytes of a header up to its length, and up to its last offset's delta.
    const PREFIX: usize = 12;
    const HEADER: usize = 27;
    /// What may follow the records in a response.
    const TRAILER: usize = 64;

    response.start.windows(HEADER).enumerate().find_map(|(place, header)| {
        let base = i64::from_be_bytes(header[..8].try_into().ok()?);
        let length =
            usize::try_from(i32::from_be_bytes(header[8..PREFIX].try_into().ok()?)).ok()?;
        let (magic, delta) = (header[16], i32::from_be_bytes(header[23..].try_into().ok()?));
        let trailer = response.size.checked_sub(place + PREFIX + length)?;
        let end = base.checked_add(i64::from(delta) + 1)?;
        (magic == 2 && trailer <= TRAILER && base >= 0 && end > offset).then_some(end)
    })
}
