//! The application's questions to brokers, retried up to `default.api.timeout.ms`.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
};

use ottla_assignor::Partitions;
use ottla_client::{
    metadata::{NodeId, confirm_missing},
    offset_requests::Query,
};
use ottla_protocol::TopicPartition;
use tokio::{
    runtime,
    task::JoinSet,
    time::{Instant, sleep, timeout},
};

use crate::{
    CommitOffset, TimedOffset,
    error::{Cause, Error, Failure},
    state::{Brokers, Shared},
    wire::check_topic,
};

#[derive(Clone)]
pub(crate) struct Lookups {
    shared: Arc<Shared>,
    /// The connections belong to the tasks, so that a handle does not keep them open.
    brokers: Weak<Brokers>,
    runtime: runtime::Handle,
}

impl Lookups {
    pub(crate) fn new(brokers: &Arc<Brokers>) -> Self {
        let (shared, brokers) = (Arc::clone(&brokers.shared), Arc::downgrade(brokers));
        Self { shared, brokers, runtime: runtime::Handle::current() }
    }

    #[inline]
    pub(crate) fn shared(&self) -> &Arc<Shared> {
        &self.shared
    }

    pub(crate) async fn committed(
        &self,
        names: Partitions,
    ) -> Result<BTreeMap<TopicPartition, CommitOffset>, Error> {
        if self.shared().settings.group_id.is_none() {
            return Err(Error::usage("committed offsets belong to a group; set `group.id`"));
        }
        names.by_topic().try_for_each(|(topic, _)| check_topic(topic))?;
        self.retry("committed", move |brokers| committed(brokers, names.clone())).await
    }

    pub(crate) async fn list_offsets(
        &self,
        call: &'static str,
        timestamps: BTreeMap<TopicPartition, i64>,
    ) -> Result<BTreeMap<TopicPartition, TimedOffset>, Error> {
        let mut topics: Vec<_> = timestamps.keys().map(TopicPartition::topic).collect();
        topics.dedup();
        topics.iter().copied().try_for_each(check_topic)?;
        let _interest = self.shared().follow_topics(topics.into_iter().map(Into::into).collect());
        let since = Instant::now();
        self.retry(call, move |brokers| list_offsets(brokers, timestamps.clone(), since)).await
    }

    pub(crate) async fn partitions_for(&self, topic: &str) -> Result<Partitions, Error> {
        check_topic(topic)?;
        let _interest = self.shared().follow_topics(vec![topic.to_owned()]);
        let topic = Arc::<str>::from(topic);
        self.retry("partitions_for", move |brokers| partitions_for(brokers, topic.clone())).await
    }

    /// Runs the attempts on a task, which ends when the caller is cancelled.
    async fn retry<T: Send + 'static, F: Future<Output = Result<T, Failure>> + Send>(
        &self,
        call: &'static str,
        attempt: impl Fn(Arc<Brokers>) -> F + Send + Sync + 'static,
    ) -> Result<T, Error> {
        let brokers = self.brokers.upgrade().ok_or(Error::Closed)?;
        let attempts = async move {
            let shared = &brokers.shared;
            let (limit, mut backoff) = (shared.settings.api_timeout, shared.dialer.backoff());
            let mut cause = None;
            let attempts = async {
                loop {
                    match attempt(Arc::clone(&brokers)).await {
                        Err(Failure::Retriable(error)) => cause = Some(error),
                        outcome => return outcome.map_err(Failure::into_error),
                    }
                    sleep(backoff.next()).await;
                }
            };
            timeout(limit, attempts)
                .await
                .unwrap_or_else(|_| Err(shared.timed_out(call, limit, cause)))
        };
        let mut task = JoinSet::new();
        task.spawn_on(attempts, &self.runtime);
        tokio::select! {
            biased;
            closed = self.shared().until(|state| state.check_open().err()) => Err(closed),
            Some(outcome) = task.join_next() => outcome.unwrap_or_else(|error| {
                Err(Error::Internal { task: "look-up", cause: Cause::new(error) })
            }),
        }
    }
}

async fn committed(
    brokers: Arc<Brokers>,
    names: Partitions,
) -> Result<BTreeMap<TopicPartition, CommitOffset>, Failure> {
    let mut offsets = BTreeMap::new();
    if !names.is_empty() {
        let commits = brokers.shared.lock().commits.watch(&names);
        // Their failures are reported to those who issued them.
        let _ = commits.outcome.await;
        let answers = brokers.coordinator.lock().await.committed(&names).await?;
        for name in names {
            offsets.extend(answers.get(&name)?.map(|offset| (name, offset)));
        }
    }
    Ok(offsets)
}

async fn list_offsets(
    brokers: Arc<Brokers>,
    timestamps: BTreeMap<TopicPartition, i64>,
    since: Instant,
) -> Result<BTreeMap<TopicPartition, TimedOffset>, Failure> {
    let shared = &brokers.shared;
    let locate = || {
        let state = shared.lock();
        let mut queries = BTreeMap::<NodeId, Vec<_>>::new();
        for (name, &what) in &timestamps {
            let (node, leader) = state.metadata.locate(name)?;
            let query = Query { name: name.clone(), leader_epoch: leader.epoch, what };
            queries.entry(node).or_default().push(query);
        }
        Ok(queries)
    };
    let queries = match locate() {
        Ok(queries) => queries,
        Err(_) => {
            shared.refresh_metadata().await;
            locate().map_err(|failure| confirm_missing(failure, since, Instant::now()).convert())?
        }
    };

    let mut requests = JoinSet::new();
    for (node, queries) in queries {
        let brokers = Arc::clone(&brokers);
        requests.spawn(async move {
            let answers = brokers.list_offsets(node, &queries).await?;
            let found =
                queries.into_iter().map(|query| Ok((answers.get(&query.name)?, query.name)));
            found.collect::<Result<Vec<_>, Failure>>()
        });
    }
    let mut offsets = BTreeMap::new();
    for found in requests.join_all().await {
        let found = found.inspect_err(|_| _ = shared.lock().metadata.request_refresh())?;
        offsets.extend(found.into_iter().filter_map(|(offset, name)| Some((name, offset?))));
    }
    Ok(offsets)
}

async fn partitions_for(brokers: Arc<Brokers>, name: Arc<str>) -> Result<Partitions, Failure> {
    brokers.shared.refresh_metadata().await;
    let topic = brokers.shared.lock().metadata.topic(&name).cloned().unwrap_or_default();
    match topic.failure(&name) {
        Some(failure) => Err(failure.convert()),
        None => {
            Ok(topic.partitions().keys().map(|n| TopicPartition::new(name.clone(), *n)).collect())
        }
    }
}
