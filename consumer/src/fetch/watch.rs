//! Watching the partitions that are not being fetched, because they are paused or have enough.
//!
//! A fetch is what normally tells where a log ends, and that its topic was recreated. Without this
//! task, the lag of such a partition would stand still.

use std::{collections::BTreeMap, convert::Infallible, sync::Arc, time::Duration};

use ottla_client::{
    metadata::NodeId,
    offset_requests::{LATEST, Query},
};
use ottla_protocol::TopicId;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep_until, timeout_at},
};
use tracing::Instrument;

use crate::{
    error::Failure,
    position::TopicIdCheck,
    state::{Brokers, State},
};

const INTERVAL: Duration = Duration::from_secs(5);

type Watched = Vec<(Query<i64>, TopicId)>;

pub(crate) async fn run(brokers: Arc<Brokers>) -> Infallible {
    let mut due = Instant::now() + INTERVAL;
    loop {
        sleep_until(due).await;
        due = Instant::now() + INTERVAL;
        let by_leader = unfetched(&brokers.shared.lock(), Instant::now());
        let mut requests = JoinSet::new();
        for (leader, partitions) in by_leader {
            let brokers = Arc::clone(&brokers);
            let request = async move {
                // Nothing waits for these answers. A fault that matters is met by a fetch too.
                if watch(&brokers, leader, partitions).await != Some(true) {
                    brokers.shared.lock().metadata.request_refresh();
                }
            };
            requests.spawn(request.in_current_span());
        }
        let _ = timeout_at(due, requests.join_all()).await;
    }
}

fn unfetched(state: &State, now: Instant) -> BTreeMap<NodeId, Watched> {
    let mut by_leader = BTreeMap::<_, Watched>::new();
    for (name, partition) in state.table.iter().filter(|(_, it)| it.ownership().is_active()) {
        let is_fetched = partition.is_fetchable(now)
            && !partition.is_blocked()
            && !partition.has_prefetch()
            && partition.source().is_some_and(|node| !state.fetchers.is_resting(node, now));
        if let Some(leader) = partition.leader().node.filter(|_| !is_fetched) {
            let query =
                Query { name: name.clone(), leader_epoch: partition.leader().epoch, what: LATEST };
            by_leader.entry(leader).or_default().push((query, partition.topic_id()));
        }
    }
    by_leader
}

/// Returns whether the leader has answered for every partition, and has the same topics.
async fn watch(brokers: &Brokers, leader: NodeId, partitions: Watched) -> Option<bool> {
    let queries: Vec<_> = partitions.iter().map(|(query, _)| query.clone()).collect();
    let ends = brokers.list_offsets(leader, &queries).await.ok()?;
    // The ids are checked second, so that an end which is kept cannot be that of a later topic.
    let check = TopicIdCheck::new(partitions.iter().map(|(query, id)| (&query.name, *id)));
    let refused = match check.request() {
        Some(request) => check.refusals(brokers.leaders.call(leader, &request).await.ok()?),
        None => BTreeMap::new(),
    };
    let state = &mut *brokers.shared.lock();
    let mut all_is_well = refused.is_empty();
    for (Query { name, .. }, topic_id) in &partitions {
        let end: Result<_, Failure> = ends.get(name);
        all_is_well &= end.is_ok();
        let entry = state.table.entry(name, &mut state.faults);
        if let Some(mut entry) = entry.filter(|it| it.topic_id() == *topic_id)
            && let (Ok(Some(end)), false) = (end, refused.contains_key(name.topic()))
        {
            entry.raise_log_end(end.offset());
        }
    }
    Some(all_is_well)
}
