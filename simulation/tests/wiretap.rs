//! Watches the requests of a run: for commits and what members are told, for storms, and for the trace.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
    sync::{Arc, Mutex},
};

use ottla_consumer::TopicPartition;
use ottla_simulation::{Event, Member};
use ottla_testkit::{
    Cluster, Received,
    protocol::{Request, messages::*},
};
use tokio::sync::Notify;

use crate::{
    journal::{Journal, number, topic_number},
    plan::{Plan, TOPICS},
};

/// No run needs this many requests within one second, with or without faults.
const STORM: u32 = 3000;

#[derive(Default)]
struct Heard {
    digest: DefaultHasher,
    total: u32,
    /// The present second of the run, and the requests in it.
    second: (u64, u32),
    /// A hook that sees a reply gets only the body of its request, which its address identifies.
    senders: BTreeMap<usize, Member>,
}

#[derive(Clone, Default)]
pub(crate) struct Wiretap {
    heard: Arc<Mutex<Heard>>,
    storm: Arc<Notify>,
}

impl Wiretap {
    /// Hooks act in the order of their making, so these see a reply before any fault delays it.
    pub(crate) fn install(cluster: &Cluster, journal: &Journal, plan: &Plan) -> Self {
        let wiretap = Self::default();
        let (tap, clock) = (wiretap.clone(), journal.clone());
        let listen = move |request: &Received| {
            tap.hear(request, &clock);
            false
        };
        cluster.on_any().always().when(listen).observe();
        let (tap, book) = (wiretap.clone(), journal.clone());
        let stored = move |request: &_, reply: &mut _| tap.note_commit(request, reply, &book);
        cluster.on::<OffsetCommitRequest>().always().rewrite(stored);
        let book = journal.clone();
        cluster.on::<OffsetFetchRequest>().always().rewrite(move |_, it| note_expiry(it, &book));
        // Only where no reply is lost or spoilt does sending one mean that it is heard.
        if !plan.rough {
            let (tap, book) = (wiretap.clone(), journal.clone());
            let inform = move |request: &_, _: &mut _| tap.note_metadata(request, &book);
            cluster.on::<MetadataRequest>().always().rewrite(inform);
        }
        if journal.trace {
            print_replies::<ConsumerGroupHeartbeatRequest>(cluster, journal);
            print_replies::<FetchRequest>(cluster, journal);
            print_replies::<HeartbeatRequest>(cluster, journal);
            print_replies::<JoinGroupRequest>(cluster, journal);
            print_replies::<ListOffsetsRequest>(cluster, journal);
            print_replies::<MetadataRequest>(cluster, journal);
            print_replies::<OffsetCommitRequest>(cluster, journal);
            print_replies::<OffsetFetchRequest>(cluster, journal);
            print_replies::<OffsetForLeaderEpochRequest>(cluster, journal);
            print_replies::<SyncGroupRequest>(cluster, journal);
        }
        let latency = plan.latency;
        if !latency.is_zero() {
            cluster.on_any().always().delay(latency);
            cluster.on_any().always().delay_reply(latency);
        }
        wiretap
    }

    fn hear(&self, request: &Received, journal: &Journal) {
        journal.print(|| format!("  > {request:?}"));
        let (mut heard, now) = (self.heard.lock().unwrap(), journal.now());
        (now, request.connection, request.api_key).hash(&mut heard.digest);
        heard.total += 1;
        let earlier = if heard.second.0 == now.as_secs() { heard.second.1 } else { 0 };
        heard.second = (now.as_secs(), earlier + 1);
        if earlier == STORM {
            self.storm.notify_one();
        }
        let commit = request.body::<OffsetCommitRequest>().map(address);
        if let Some(body) = commit.or(request.body::<MetadataRequest>().map(address)) {
            let member = request.client_id.as_ref().and_then(|id| id.parse().ok());
            heard.senders.insert(body, member.expect("a member's number"));
        }
    }

    fn sender(&self, request: &impl Request) -> Member {
        self.heard.lock().unwrap().senders.remove(&address(request)).expect("it was heard")
    }

    fn note_metadata(&self, request: &MetadataRequest, journal: &Journal) {
        let member = self.sender(request);
        for name in TOPICS {
            let is_it = |topic: &MetadataRequestTopic| topic.name.as_deref() == Some(name);
            if request.topics.as_ref().is_none_or(|topics| topics.iter().any(is_it)) {
                journal.write(Event::Informed { member, topic: topic_number(name) });
            }
        }
    }

    fn note_commit(
        &self,
        request: &OffsetCommitRequest,
        reply: &OffsetCommitResponse,
        journal: &Journal,
    ) {
        let member = Some(self.sender(request));
        for (topic, answers) in request.topics.iter().zip(&reply.topics) {
            let answered = topic.partitions.iter().zip(&answers.partitions);
            for (sent, _) in answered.filter(|(_, answer)| answer.error_code.is_ok()) {
                journal.write(Event::Committed {
                    member,
                    partition: number(&TopicPartition::new(&*topic.name, sent.partition_index)),
                    offset: sent.committed_offset,
                    epoch: Some(sent.committed_leader_epoch).filter(|epoch| *epoch >= 0),
                });
            }
        }
    }

    /// Returns once requests come in a tight loop.
    pub(crate) async fn storm(&self) {
        self.storm.notified().await;
    }

    pub(crate) fn digest(&self) -> String {
        let heard = self.heard.lock().unwrap();
        format!("{} requests with digest {:x}", heard.total, heard.digest.finish())
    }
}

fn address(request: &impl Request) -> usize {
    std::ptr::from_ref(request).addr()
}

/// The journal takes an expiry only of an offset that it knows to have been stored.
fn note_expiry(reply: &OffsetFetchResponse, journal: &Journal) {
    for topic in reply.groups.iter().flat_map(|group| &group.topics).chain(&reply.topics) {
        let is_missing =
            |it: &&OffsetFetchResponsePartition| it.error_code.is_ok() && it.committed_offset < 0;
        for missing in topic.partitions.iter().filter(is_missing) {
            let partition = number(&TopicPartition::new(&*topic.name, missing.partition_index));
            journal.write(Event::Expired { partition });
        }
    }
}

fn print_replies<R: Request>(cluster: &Cluster, journal: &Journal) {
    let journal = journal.clone();
    cluster.on::<R>().always().rewrite(move |_, reply| journal.print(|| format!("  < {reply:?}")));
}
