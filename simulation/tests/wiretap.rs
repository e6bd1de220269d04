//! Watches the requests of a run: for commits, for storms, and for the trace.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
    sync::{Arc, Mutex},
    time::Duration,
};

use ottla_consumer::TopicPartition;
use ottla_simulation::{Event, Member};
use ottla_testkit::{
    Cluster, Received,
    protocol::{Request, messages::*},
};
use tokio::sync::Notify;

use crate::journal::{Journal, number};

/// No run needs this many requests within one second, with or without faults.
const STORM: u32 = 3000;

#[derive(Default)]
struct Heard {
    digest: DefaultHasher,
    total: u32,
    /// The present second of the run, and the requests in it.
    second: (u64, u32),
    /// By member id.
    committers: BTreeMap<String, Member>,
}

#[derive(Clone, Default)]
pub(crate) struct Wiretap {
    heard: Arc<Mutex<Heard>>,
    storm: Arc<Notify>,
}

impl Wiretap {
    /// Hooks act in the order of their making, so these see a reply before any fault delays it.
    pub(crate) fn install(cluster: &Cluster, journal: &Journal, latency: Duration) -> Self {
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
        if let Some(commit) = request.body::<OffsetCommitRequest>() {
            let member = request.client_id.as_ref().and_then(|id| id.parse().ok());
            heard.committers.insert(commit.member_id.clone(), member.expect("a member's number"));
        }
    }

    fn note_commit(
        &self,
        request: &OffsetCommitRequest,
        reply: &OffsetCommitResponse,
        journal: &Journal,
    ) {
        let member = self.heard.lock().unwrap().committers.get(&request.member_id).copied();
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

fn print_replies<R: Request>(cluster: &Cluster, journal: &Journal) {
    let journal = journal.clone();
    cluster.on::<R>().always().rewrite(move |_, reply| journal.print(|| format!("  < {reply:?}")));
}
