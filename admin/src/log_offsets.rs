//! Asking leaders where their logs begin and end, and what they held at a time.

use std::{borrow::Borrow, collections::BTreeMap};

use futures_util::future::join_all;
use ottla_client::{
    address::BrokerAddress,
    offset_requests::{EARLIEST, LATEST, Query, list_offsets_request, listed_offsets},
    wire::check_topic,
};
use ottla_protocol::ErrorCode;

use crate::{
    Admin, Error, Results, TimedOffset, TopicDescription, TopicPartition,
    batch::{Batch, Outcomes},
    call::{Call, Failure, address_of},
    topics::described,
};

const READ_UNCOMMITTED: i8 = 0;

type Times = BTreeMap<TopicPartition, i64>;

impl Admin {
    /// The first offset that each log still has.
    pub async fn beginning_offsets(
        &self,
        partitions: impl IntoIterator<Item: Borrow<TopicPartition>>,
    ) -> Results<TopicPartition, i64> {
        let times = partitions.into_iter().map(|it| (it.borrow().clone(), EARLIEST)).collect();
        bare(list_offsets(self.call("beginning_offsets"), times).await)
    }

    /// The offset after the last record of each log: its high watermark, from which Kafka's tools
    /// measure lag. It is past the records of open transactions.
    pub async fn end_offsets(
        &self,
        partitions: impl IntoIterator<Item: Borrow<TopicPartition>>,
    ) -> Results<TopicPartition, i64> {
        let times = partitions.into_iter().map(|it| (it.borrow().clone(), LATEST)).collect();
        bare(list_offsets(self.call("end_offsets"), times).await)
    }

    /// The first record at or after each time, which is in milliseconds since the Unix epoch.
    /// `None` if the log has no such record.
    pub async fn offsets_for_times(
        &self,
        times: impl IntoIterator<Item = (impl Borrow<TopicPartition>, impl Borrow<i64>)>,
    ) -> Results<TopicPartition, Option<TimedOffset>> {
        // Negative times have other meanings in the request.
        let times = times
            .into_iter()
            .map(|(it, time)| (it.borrow().clone(), 0.max(*time.borrow())))
            .collect();
        list_offsets(self.call("offsets_for_times"), times).await
    }
}

/// For the ends of a log, where a reply without an offset has already counted as a failure.
fn bare(found: Results<TopicPartition, Option<TimedOffset>>) -> Results<TopicPartition, i64> {
    let bare = |(name, found): (TopicPartition, Result<Option<TimedOffset>, Error>)| {
        let missing = || Error::partition(&name, ErrorCode::OFFSET_NOT_AVAILABLE, None);
        let offset = found.and_then(|found| Ok(found.ok_or_else(missing)?.offset()));
        (name, offset)
    };
    found.into_iter().map(bare).collect()
}

async fn list_offsets(
    mut call: Call<'_>,
    times: Times,
) -> Results<TopicPartition, Option<TimedOffset>> {
    let mut batch = Batch::new(times.keys().cloned()).refusing(|name| check_topic(name.topic()));
    while let Some(pending) = batch.next_round(&mut call).await {
        let outcomes = attempt(&call, &pending, &times).await;
        batch.settle_all(&pending, outcomes);
    }
    batch.finish()
}

async fn attempt(
    call: &Call<'_>,
    partitions: &[TopicPartition],
    times: &Times,
) -> Result<Outcomes<TopicPartition, Option<TimedOffset>>, Failure> {
    let mut topics: Vec<_> = partitions.iter().map(|name| name.topic().to_owned()).collect();
    topics.dedup();
    let mut metadata = call.metadata(Some(&topics)).await?;
    let topics: BTreeMap<_, _> = metadata.topics.drain(..).map(described).collect();

    let (mut outcomes, mut by_leader) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for name in partitions {
        let Some(topic) = topics.get(name.topic()) else { continue };
        let leader = leader_of(name, topic).and_then(|node| {
            let offline = || Error::partition(name, ErrorCode::LEADER_NOT_AVAILABLE, None);
            let address = node.and_then(|node| address_of(&metadata, node));
            address.ok_or_else(|| Failure::Retriable(offline()))
        });
        let query = Query { name: name.clone(), leader_epoch: None, what: times[name] };
        match leader {
            Ok(leader) => by_leader.entry(leader).or_default().push(query),
            Err(failure) => outcomes.push((query.name, Err(failure))),
        }
    }
    let mut requests = Vec::new();
    for (leader, queries) in &by_leader {
        requests.push(ask_leader(call, leader, queries));
    }
    outcomes.extend(join_all(requests).await.into_iter().flatten());
    Ok(outcomes)
}

fn leader_of(
    name: &TopicPartition,
    topic: &Result<TopicDescription, Failure>,
) -> Result<Option<i32>, Failure> {
    let partitions = &topic.as_ref().map_err(Clone::clone)?.partitions;
    match partitions.binary_search_by_key(&name.partition(), |found| found.partition) {
        Ok(index) => Ok(partitions[index].leader),
        Err(_) => {
            let (partition, count) = (name.clone(), partitions.len());
            Err(Failure::Persistent(Error::UnknownPartition { partition, count }))
        }
    }
}

async fn ask_leader(
    call: &Call<'_>,
    leader: &BrokerAddress,
    queries: &[Query<i64>],
) -> Outcomes<TopicPartition, Option<TimedOffset>> {
    let reply = call.ask(leader, &list_offsets_request(READ_UNCOMMITTED, queries)).await;
    let answers = reply.map(|reply| listed_offsets::<Error>(queries, reply));
    let answer = |name| answers.as_ref().map_err(Clone::clone)?.get(name);
    queries.iter().map(|query| (query.name.clone(), answer(&query.name))).collect()
}
