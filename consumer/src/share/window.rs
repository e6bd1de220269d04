//! The task that notices when one unacked record stalls its partition.
//!
//! A broker delivers no offset further than `share.partition.max.record.locks` past the oldest
//! unfinished one, and no response says when that limit is reached. It shows only in that a
//! partition has more records, and gives none to a member that asks.

use std::{convert::Infallible, sync::Arc, time::Duration};

use ottla_client::{
    broker_links::BrokerLinks,
    metadata::NodeId,
    offset_requests::{LATEST, Query},
};
use tokio::time::{Instant, sleep};

use super::{locks::Oldest, shared::Shared, state::State};
use crate::error::{Error, Failure, Source};

/// The least that Kafka allows for `share.partition.max.record.locks`.
const SMALLEST_WINDOW: i64 = 100;

const SHORTEST_PAUSE: Duration = Duration::from_millis(100);

pub(super) async fn run(shared: Arc<Shared>) -> Infallible {
    let links = BrokerLinks::new(&shared, "offset look-ups");
    let interval = shared.settings.fault_report_interval;
    loop {
        sleep((interval / 4).max(SHORTEST_PAUSE)).await;
        let mut stalled = Vec::new();
        for (node, oldest) in shared.with(|state, now| suspects(state, interval, now)) {
            let query = Query { name: oldest.partition.clone(), leader_epoch: None, what: LATEST };
            if let Ok(ends) = links.list_offsets(node, 0, &[query]).await
                && let Ok(Some(end)) = ends.get(&oldest.partition)
                && end.offset() > oldest.highest + 1
                && end.offset() - oldest.offset > SMALLEST_WINDOW
            {
                stalled.push(oldest);
            }
        }
        shared.with(|state, now| {
            state.faults.retain(|source| match source {
                Source::Work(name) => stalled.iter().any(|it| it.partition == *name),
                _ => true,
            });
            for Oldest { partition, offset, age, .. } in stalled {
                let source = Source::Work(partition.clone());
                let failure = Failure::Retriable(Error::LockWindowFull { partition, offset, age });
                state.faults.raise_since(source, failure, now - age, now);
            }
            state.faults.warn_of_unread(now);
        });
    }
}

/// Records that are held for `interval`, in partitions that were asked for more and gave nothing.
fn suspects(state: &State, interval: Duration, now: Instant) -> Vec<(NodeId, Oldest)> {
    let mut suspects = Vec::new();
    for (node, leader) in state.leaders() {
        for oldest in leader.locks.oldest(now) {
            let was_asked = leader.session.listed().any(|name| *name == oldest.partition)
                && leader.has_fetched_since(oldest.last_acquired_at + interval / 2);
            if oldest.age >= interval && was_asked {
                suspects.push((*node, oldest));
            }
        }
    }
    suspects
}
