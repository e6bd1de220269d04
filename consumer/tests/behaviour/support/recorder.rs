//! Members that record what they are told, and the group that they play in.

use std::{
    collections::{BTreeMap, BTreeSet},
    future::{pending, poll_fn},
    pin::{Pin, pin},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    task::Poll,
    time::Duration,
};

use ottla_consumer::{
    BoxError, Consumer, ConsumerConfig, ConsumerHandle, Error, Partitions, Rebalance,
    RebalanceCallback, RebalanceEvent, RebalanceListener, RebalanceProtocol, Records,
    TopicPartition,
};
use ottla_testkit::{Cluster, Group};
use tokio::{
    sync::oneshot,
    time::{Instant, sleep},
};

use crate::support::{self, GROUP, Protocol, TOPIC};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Style {
    Listener,
    Callback,
}

/// Makes a test under each protocol and in each style of every `async fn NAME(Protocol, Style)`.
macro_rules! in_both_styles {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            use $crate::support::{Protocol, recorder::Style, under_each_protocol};

            under_each_protocol!(listener, callback);

            async fn listener(protocol: Protocol) {
                super::$name(protocol, Style::Listener).await;
            }

            async fn callback(protocol: Protocol) {
                super::$name(protocol, Style::Callback).await;
            }
        }
    )*};
}
pub(crate) use in_both_styles;

macro_rules! under_classic_protocols {
    ($($names:tt)*) => {
        $crate::support::under_protocols!({ eager: Eager, cooperative: Cooperative } for $($names)*);
    };
}
pub(crate) use under_classic_protocols;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Notice {
    Assigned,
    Revoked,
    Lost,
}

type Outcome = Result<(), BoxError>;
type Running = Pin<Box<dyn Future<Output = Outcome> + Send>>;
type Hook = Box<dyn FnOnce(ConsumerHandle, Partitions) -> Running + Send>;

#[derive(Default)]
struct Entries {
    name: String,
    owned: Partitions,
    notices: Vec<String>,
    running: Option<Notice>,
    hooks: Vec<(Notice, Hook)>,
    records: Vec<(TopicPartition, i64)>,
    errors: Vec<Error>,
    error_events: Vec<Error>,
    unassigns_on_error: bool,
}

/// What one member was told. It panics at a record or a notice that ownership does not allow.
#[derive(Clone, Default)]
pub(crate) struct Log(Arc<Mutex<Entries>>);

impl Log {
    fn entries(&self) -> MutexGuard<'_, Entries> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn owned(&self) -> Partitions {
        self.entries().owned.clone()
    }

    /// The notices since the last call that named any partition, such as `"Revoked 0 1"`.
    pub(crate) fn notices(&self) -> Vec<String> {
        std::mem::take(&mut self.entries().notices)
    }

    pub(crate) fn is_in(&self, notice: Notice) -> bool {
        self.entries().running == Some(notice)
    }

    pub(crate) fn count(&self) -> usize {
        self.entries().records.len()
    }

    pub(crate) fn offsets(&self, partition: &TopicPartition) -> Vec<i64> {
        let entries = self.entries();
        entries.records.iter().filter(|(of, _)| of == partition).map(|(_, at)| *at).collect()
    }

    /// What `poll` has failed with since the last call. An error that no test takes fails it.
    pub(crate) fn errors(&self) -> Vec<Error> {
        std::mem::take(&mut self.entries().errors)
    }

    pub(crate) fn error_events(&self) -> Vec<Error> {
        std::mem::take(&mut self.entries().error_events)
    }

    pub(crate) fn unassign_on_error(&self) {
        self.entries().unassigns_on_error = true;
    }

    /// Runs `hook` inside the next such callback that names any partition.
    pub(crate) fn on<F: Future<Output = Outcome> + Send + 'static>(
        &self,
        notice: Notice,
        hook: impl FnOnce(ConsumerHandle, Partitions) -> F + Send + 'static,
    ) {
        let hook: Hook = Box::new(|consumer, partitions| Box::pin(hook(consumer, partitions)));
        self.entries().hooks.push((notice, hook));
    }

    pub(crate) fn fail(&self, notice: Notice) {
        self.on(notice, |_, _| async { Err("the database is down".into()) });
    }

    /// Keeps the next such callback from returning until the result is dropped.
    pub(crate) fn block(&self, notice: Notice) -> oneshot::Sender<()> {
        let (gate, opened) = oneshot::channel();
        self.on(notice, |_, _| async {
            let _ = opened.await;
            Ok(())
        });
        gate
    }

    /// Notes what a poll returned, and says whether there is any point in another.
    pub(crate) fn polled(&self, outcome: Result<Records, Error>) -> bool {
        let mut entries = self.entries();
        match outcome {
            Ok(records) => {
                for record in &records {
                    let partition = TopicPartition::new(record.topic(), record.partition());
                    assert!(entries.owned.contains(&partition), "{partition} is not owned");
                    entries.records.push((partition, record.offset()));
                }
                true
            }
            Err(error) => {
                let goes_on = !error.is_fatal() && !matches!(error, Error::Usage { .. });
                entries.errors.push(error);
                goes_on
            }
        }
    }

    async fn hear(&self, notice: Notice, consumer: &ConsumerHandle, them: &Partitions) -> Outcome {
        if them.is_empty() {
            assert_eq!(notice, Notice::Assigned);
            return Ok(());
        }
        let hook = {
            let mut entries = self.entries();
            let had = entries.owned.intersection(them).len();
            assert_eq!(had, if notice == Notice::Assigned { 0 } else { them.len() });
            entries.owned = entries.owned.difference(them);
            entries.notices.push(said(notice, them));
            entries.running = Some(notice);
            let next = entries.hooks.iter().position(|(of, _)| *of == notice);
            next.map(|index| entries.hooks.remove(index).1)
        };
        let outcome = match hook {
            Some(hook) => hook(consumer.clone(), them.clone()).await,
            None => Ok(()),
        };
        let mut entries = self.entries();
        entries.running = None;
        if notice == Notice::Assigned && outcome.is_ok() {
            entries.owned.extend(them);
        }
        outcome
    }
}

/// A notice as [`Log::notices`] words it. Partitions of the usual topic go by number.
pub(crate) fn said(notice: Notice, partitions: &Partitions) -> String {
    partitions.iter().fold(format!("{notice:?}"), |text, partition| match partition.topic() {
        TOPIC => format!("{text} {}", partition.partition()),
        _ => format!("{text} {partition}"),
    })
}

impl RebalanceListener for Log {
    async fn on_partitions_assigned(&mut self, to: &ConsumerHandle, them: &Partitions) -> Outcome {
        self.hear(Notice::Assigned, to, them).await
    }

    async fn on_partitions_revoked(&mut self, from: &ConsumerHandle, them: &Partitions) -> Outcome {
        self.hear(Notice::Revoked, from, them).await
    }

    async fn on_partitions_lost(&mut self, by: &ConsumerHandle, them: &Partitions) -> Outcome {
        self.hear(Notice::Lost, by, them).await
    }
}

/// Applies assignments itself.
pub(crate) struct Manual(pub(crate) Log);

impl RebalanceCallback for Manual {
    async fn rebalance(&mut self, consumer: &mut Rebalance, event: RebalanceEvent) -> Outcome {
        let eager = consumer.rebalance_protocol() == RebalanceProtocol::Eager;
        match event {
            RebalanceEvent::Assign(them) => {
                if eager { consumer.assign(&them) } else { consumer.incremental_assign(&them) }?;
                self.0.hear(Notice::Assigned, consumer, &them).await
            }
            RebalanceEvent::Revoke(them) => {
                let lost = consumer.assignment_lost();
                let notice = if lost { Notice::Lost } else { Notice::Revoked };
                self.0.hear(notice, consumer, &them).await?;
                Ok(if eager { consumer.unassign() } else { consumer.incremental_unassign(them) }?)
            }
            RebalanceEvent::Error(error) => {
                let mut entries = self.0.entries();
                entries.error_events.push(error);
                if entries.unassigns_on_error {
                    consumer.unassign()?;
                }
                Ok(())
            }
            other => panic!("unknown event {other:?}"),
        }
    }
}

pub(crate) struct Peer {
    pub(crate) consumer: Consumer,
    pub(crate) log: Log,
}

impl Peer {
    /// Polls until an error comes, and returns it.
    pub(crate) async fn error(&mut self) -> Error {
        until([&mut *self], |[log]| !log.entries().errors.is_empty()).await;
        self.log.entries().errors.remove(0)
    }

    pub(crate) fn member_id(&self) -> String {
        self.consumer.group_metadata().unwrap().member_id().to_owned()
    }
}

/// Polls `peers` while `work` runs, and then cancels their polls.
pub(crate) async fn polling<const N: usize, T>(
    peers: [&mut Peer; N],
    work: impl Future<Output = T>,
) -> T {
    let mut loops = peers.map(poll_loop);
    let mut work = pin!(work);
    poll_fn(|cx| {
        let outcome = work.as_mut().poll(cx);
        if outcome.is_pending() {
            loops.iter_mut().for_each(|it| assert_eq!(it.as_mut().poll(cx), Poll::Pending));
        }
        outcome
    })
    .await
}

fn poll_loop(peer: &mut Peer) -> Pin<Box<dyn Future<Output = ()> + '_>> {
    Box::pin(async {
        while peer.log.polled(peer.consumer.poll().await) {}
        pending().await
    })
}

/// Polls `peers` until `condition` holds for their logs.
pub(crate) async fn until<const N: usize>(
    peers: [&mut Peer; N],
    mut condition: impl FnMut(&[Log; N]) -> bool,
) {
    let logs = peers.each_ref().map(|peer| peer.log.clone());
    polling(peers, wait_for(&logs, &mut || condition(&logs))).await;
}

pub(crate) async fn wait_for(logs: &[Log], condition: &mut dyn FnMut() -> bool) {
    let deadline = Instant::now() + secs(400);
    while !condition() {
        let stories = || logs.iter().map(|log| (log.notices(), log.errors())).collect::<Vec<_>>();
        assert!(Instant::now() < deadline, "the condition never held: {:?}", stories());
        sleep(Duration::from_millis(50)).await;
    }
}

/// Polls `peers` for a while, to show that something does not happen.
pub(crate) async fn poll_for<const N: usize>(peers: [&mut Peer; N], seconds: u64) {
    polling(peers, sleep(secs(seconds))).await;
}

pub(crate) fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// A cluster, and the logs of all who were ever in its group.
pub(crate) struct Scene {
    pub(crate) cluster: Cluster,
    pub(crate) group: Group,
    protocol: Protocol,
    style: Style,
    logs: Mutex<Vec<Log>>,
}

impl Scene {
    /// Ten records in each partition.
    pub(crate) fn new(protocol: Protocol, partitions: i32) -> Self {
        Self::styled(protocol, Style::Listener, partitions)
    }

    pub(crate) fn styled(protocol: Protocol, style: Style, partitions: i32) -> Self {
        Self::on(support::cluster(partitions, 10), protocol, style)
    }

    pub(crate) fn on(cluster: Cluster, protocol: Protocol, style: Style) -> Self {
        Self { group: cluster.group(GROUP), cluster, protocol, style, logs: Mutex::default() }
    }

    /// The commit timer is too slow to hide a missing commit.
    pub(crate) fn config(&self, name: &str) -> ConsumerConfig {
        support::config(&self.cluster, name, self.protocol).auto_commit_interval(secs(3000))
    }

    pub(crate) fn config_without_policy(&self, name: &str) -> ConsumerConfig {
        support::config_without_policy(&self.cluster, name, self.protocol)
    }

    pub(crate) async fn peer(&self, name: &str) -> Peer {
        self.peer_with(self.config(name)).await
    }

    pub(crate) async fn peer_with(&self, config: ConsumerConfig) -> Peer {
        let log = self.log(&config.get("client.id").unwrap());
        let consumer = Box::pin(Consumer::connect(config)).await.unwrap();
        match self.style {
            Style::Listener => consumer.subscribe_with_listener([TOPIC], log.clone()),
            Style::Callback => consumer.subscribe_with_listener([TOPIC], Manual(log.clone())),
        }
        .unwrap();
        Peer { consumer, log }
    }

    pub(crate) fn log(&self, name: &str) -> Log {
        let log = Log::default();
        log.entries().name = name.to_owned();
        self.logs.lock().unwrap().push(log.clone());
        log
    }

    /// A first member that has read everything, with its notices so far taken.
    pub(crate) async fn reader(&self, config: ConsumerConfig) -> Peer {
        let mut peer = self.peer_with(config).await;
        let total: i64 = self.cluster.partitions(TOPIC).iter().map(|it| it.end_offset()).sum();
        until([&mut peer], |[log]| log.count() as i64 == total).await;
        peer.log.notices();
        peer
    }

    /// Polls until `peers` are the whole group and have the whole topic.
    pub(crate) async fn settle<const N: usize>(&self, peers: [&mut Peer; N]) {
        until(peers, |logs| self.is_settled(logs)).await;
    }

    pub(crate) fn is_settled(&self, logs: &[Log]) -> bool {
        let members = self.group.members();
        let agrees = |log: &Log| {
            let entries = log.entries();
            let member = members.iter().find(|member| member.client_id == entries.name);
            member.is_some_and(|member| member.assignment == entries.owned.as_slice())
        };
        let owned: BTreeSet<_> = logs.iter().flat_map(Log::owned).collect();
        self.group.is_stable()
            && members.len() == logs.len()
            && logs.iter().all(agrees)
            && self.cluster.partitions(TOPIC).iter().all(|it| owned.contains(it.topic_partition()))
    }

    pub(crate) fn append(&self, records: i64) {
        support::append(&self.cluster, records);
    }

    pub(crate) fn committed(&self, partition: &TopicPartition) -> Option<i64> {
        self.group.committed(partition.topic(), partition.partition())
    }

    /// How often each record of the topic was delivered, to anyone.
    pub(crate) fn deliveries(&self) -> BTreeMap<(i32, i64), usize> {
        let logs = self.logs.lock().unwrap();
        let mut counts = BTreeMap::new();
        for partition in self.cluster.partitions(TOPIC) {
            let number = partition.topic_partition().partition();
            counts.extend((0..partition.end_offset()).map(|offset| ((number, offset), 0)));
            for offset in logs.iter().flat_map(|log| log.offsets(partition.topic_partition())) {
                *counts.get_mut(&(number, offset)).unwrap() += 1;
            }
        }
        counts
    }

    /// Writes some more, and polls until no record is missing.
    pub(crate) async fn assert_none_skipped<const N: usize>(&self, peers: [&mut Peer; N]) {
        self.append(2);
        until(peers, |_| self.deliveries().values().all(|count| *count > 0)).await;
    }

    pub(crate) async fn assert_each_once<const N: usize>(&self, peers: [&mut Peer; N]) {
        self.assert_none_skipped(peers).await;
        let repeated: Vec<_> = self.deliveries().into_iter().filter(|(_, n)| *n > 1).collect();
        assert_eq!(repeated, []);
    }
}

impl Drop for Scene {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            for log in self.logs.get_mut().unwrap().iter() {
                let Entries { name, errors, hooks, .. } = &*log.entries();
                assert!(errors.is_empty(), "{name} met errors: {errors:?}");
                assert!(hooks.is_empty(), "a hook of {name} never ran");
            }
        }
    }
}
