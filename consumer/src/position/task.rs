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

use super::resolver::{Due, Question, Resolver};
use crate::{
    error::{Failure, Source},
    partitions::Reset,
    state::{Brokers, Tasks},
};

/// Each request has a task, so that a broker that is down holds up only its own partitions.
pub(crate) async fn run(brokers: Arc<Brokers>) -> Infallible {
    let shared = &brokers.shared;
    let mut tasks = Tasks::new(shared);
    loop {
        let Due { committed: questions, resets, validations } =
            shared.wait(&shared.signals.control, |state, now| state.resolver().due(now)).await;
        if !questions.is_empty() {
            tasks.spawn("position", committed(Arc::clone(&brokers), questions));
        }
        for (node, questions) in resets {
            tasks.spawn("position", reset(Arc::clone(&brokers), node, questions));
        }
        for (node, questions) in validations {
            tasks.spawn("position", validate(Arc::clone(&brokers), node, questions));
        }
    }
}

async fn committed(brokers: Arc<Brokers>, questions: Vec<Question<()>>) {
    let began = Instant::now();
    let partitions: Vec<_> = questions.iter().map(|it| (&it.name, it.topic_id)).collect();
    let answers = brokers.committed(partitions).await;
    let answers = answers.map(|answers| move |question: &Question<()>| answers.get(&question.name));
    apply(
        &brokers,
        Source::CommittedOffsets,
        began,
        &questions,
        answers,
        |it, question, answer, now| it.found_committed(question, answer, now),
    );
}

async fn validate(brokers: Arc<Brokers>, node: NodeId, questions: Vec<Question<i32>>) {
    let began = Instant::now();
    let queries: Vec<_> = questions.iter().map(|question| query(question, question.what)).collect();
    let answers = brokers.leaders.epoch_ends(node, &queries).await;
    let answers =
        answers.map(|answers| move |question: &Question<i32>| answers.get(&question.name));
    apply(
        &brokers,
        Source::Lookups(node),
        began,
        &questions,
        answers,
        |it, question, answer, now| it.found_epoch_end(question, answer, now),
    );
}

/// An age and a nearest offset both need the end of the log too. That is asked for first, so a
/// record that is written between the two answers is not skipped.
async fn reset(brokers: Arc<Brokers>, node: NodeId, questions: Vec<Question<Reset>>) {
    let (began, mut ends, mut others) = (Instant::now(), Vec::new(), Vec::new());
    for question in &questions {
        ends.push(query(
            question,
            if question.what == Reset::Earliest { EARLIEST } else { LATEST },
        ));
        match question.what {
            Reset::Earliest | Reset::Latest => {}
            Reset::Age(age) => others.push(query(question, millis_ago(age))),
            Reset::Since(time) => others.push(query(question, millis_ago(time.elapsed()))),
            Reset::Nearest(_) => others.push(query(question, EARLIEST)),
        }
    }
    let answers = async {
        let ends = brokers.list_offsets(node, &ends).await?;
        let others = match others.is_empty() {
            true => None,
            false => Some(brokers.list_offsets(node, &others).await?),
        };
        Ok(move |question: &Question<Reset>| {
            let end = ends.get(&question.name)?.map_or(0, |end| end.offset());
            let other = || others.as_ref().map_or(Ok(None), |others| others.get(&question.name));
            Ok(match question.what {
                Reset::Earliest | Reset::Latest => end,
                Reset::Age(_) | Reset::Since(_) => other()?.map_or(end, |first| first.offset()),
                Reset::Nearest(offset) => {
                    offset.min(end).max(other()?.map_or(0, |start| start.offset()))
                }
            })
        })
    };
    apply(
        &brokers,
        Source::Lookups(node),
        began,
        &questions,
        answers.await,
        |it, question, answer, now| it.found_reset(question, answer, now),
    );
}

fn query<T, U>(question: &Question<T>, what: U) -> Query<U> {
    Query { name: question.name.clone(), leader_epoch: question.leader_epoch, what }
}

fn millis_ago(age: Duration) -> i64 {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    now.saturating_sub(age).as_millis().try_into().unwrap_or(i64::MAX)
}

/// No failure moves a position: the question is asked again.
fn apply<T, A>(
    brokers: &Brokers,
    source: Source,
    began: Instant,
    questions: &[Question<T>],
    answers: Result<impl Fn(&Question<T>) -> Result<A, Failure>, Failure>,
    found: fn(&mut Resolver<'_>, &Question<T>, A, Instant),
) {
    let (mut state, now) = (brokers.shared.lock(), Instant::now());
    let mut resolver = state.resolver();
    let mut any_failed = answers.is_err();
    for question in questions {
        let answer = answers.as_ref().ok().map(|answer| answer(question));
        any_failed |= matches!(answer, Some(Err(_)));
        match answer {
            _ if !resolver.answered(question) => {}
            Some(Ok(answer)) => found(&mut resolver, question, answer, now),
            failed => resolver.back_off(&question.name, failed.and_then(Result::err), now),
        }
    }
    if any_failed && matches!(source, Source::Lookups(_)) {
        state.metadata.request_refresh();
    }
    match answers {
        Ok(_) => state.faults.clear(&source),
        Err(failure) => state.faults.raise_since(source, failure, began, now),
    }
}
