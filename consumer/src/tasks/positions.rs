//! Runs the look-ups that give partitions their positions.

use std::{
    convert::Infallible,
    sync::Arc,
    time::{Duration, SystemTime},
};

use ottla_client::{
    metadata::NodeId,
    offset_requests::{EARLIEST, LATEST, Query},
};
use tokio::time::Instant;

use super::Tasks;
use crate::{
    brokers::Brokers,
    error::Failure,
    state::{Ask, Due, Reset, Source, State},
};

/// Each request has a task, so that a broker that is down holds up only its own partitions.
pub(super) async fn run(brokers: Arc<Brokers>) -> Infallible {
    let shared = &brokers.shared;
    let mut tasks = Tasks::new(shared);
    loop {
        let Due { committed: asks, resets, validations } =
            shared.wait(&shared.signals.control, State::due_lookups).await;
        if !asks.is_empty() {
            tasks.spawn("position", committed(Arc::clone(&brokers), asks));
        }
        for (node, asks) in resets {
            tasks.spawn("position", reset(Arc::clone(&brokers), node, asks));
        }
        for (node, asks) in validations {
            tasks.spawn("position", validate(Arc::clone(&brokers), node, asks));
        }
    }
}

async fn committed(brokers: Arc<Brokers>, asks: Vec<Ask<()>>) {
    let names: Vec<_> = asks.iter().map(|ask| &ask.name).collect();
    let answers = brokers.committed(names).await;
    let answers = answers.map(|answers| move |ask: &Ask<()>| answers.get(&ask.name));
    apply(&brokers, Source::CommittedOffsets, &asks, answers, State::found_committed);
}

async fn validate(brokers: Arc<Brokers>, node: NodeId, asks: Vec<Ask<i32>>) {
    let queries: Vec<_> = asks.iter().map(|ask| query(ask, ask.what)).collect();
    let answers = brokers.leaders.epoch_ends(node, &queries).await;
    let answers = answers.map(|answers| move |ask: &Ask<i32>| answers.get(&ask.name));
    apply(&brokers, Source::Lookups(node), &asks, answers, State::found_epoch_end);
}

/// An age and a nearest offset both need the end of the log too. That is asked for first, so a
/// record that is written between the two answers is not skipped.
async fn reset(brokers: Arc<Brokers>, node: NodeId, asks: Vec<Ask<Reset>>) {
    let (mut ends, mut others) = (Vec::new(), Vec::new());
    for ask in &asks {
        ends.push(query(ask, if ask.what == Reset::Earliest { EARLIEST } else { LATEST }));
        match ask.what {
            Reset::Earliest | Reset::Latest => {}
            Reset::Age(age) => others.push(query(ask, millis_ago(age))),
            Reset::Nearest(_) => others.push(query(ask, EARLIEST)),
        }
    }
    let answers = async {
        let ends = brokers.list_offsets(node, &ends).await?;
        let others = match others.is_empty() {
            true => None,
            false => Some(brokers.list_offsets(node, &others).await?),
        };
        Ok(move |ask: &Ask<Reset>| {
            let end = ends.get(&ask.name)?.map_or(0, |end| end.offset());
            let other = || others.as_ref().map_or(Ok(None), |others| others.get(&ask.name));
            Ok(match ask.what {
                Reset::Earliest | Reset::Latest => end,
                Reset::Age(_) => other()?.map_or(end, |first| first.offset()),
                Reset::Nearest(offset) => {
                    offset.min(end).max(other()?.map_or(0, |start| start.offset()))
                }
            })
        })
    };
    apply(&brokers, Source::Lookups(node), &asks, answers.await, State::found_reset);
}

fn query<T, U>(ask: &Ask<T>, what: U) -> Query<U> {
    Query { name: ask.name.clone(), leader_epoch: ask.leader_epoch, what }
}

fn millis_ago(age: Duration) -> i64 {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    now.saturating_sub(age).as_millis().try_into().unwrap_or(i64::MAX)
}

/// No failure moves a position: the question is asked again.
fn apply<T, A>(
    brokers: &Brokers,
    source: Source,
    asks: &[Ask<T>],
    answers: Result<impl Fn(&Ask<T>) -> Result<A, Failure>, Failure>,
    found: fn(&mut State, &Ask<T>, A, Instant),
) {
    let (mut state, now) = (brokers.shared.lock(), Instant::now());
    let from_leader = matches!(source, Source::Lookups(_));
    let mut failed = answers.is_err();
    match answers {
        Ok(answer) => {
            state.clear(&source);
            for ask in asks {
                match answer(ask) {
                    Ok(answer) => found(&mut state, ask, answer, now),
                    Err(failure) => {
                        failed = true;
                        state.lookup_failed(ask, Some(failure), now);
                    }
                }
            }
        }
        Err(failure) => {
            asks.iter().for_each(|ask| state.lookup_failed(ask, None, now));
            state.raise(source, failure, now);
        }
    }
    if failed && from_leader {
        state.request_refresh();
    }
}
