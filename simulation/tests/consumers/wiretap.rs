//! Watches the requests of a run: for commits and for what members are told.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use ottla_consumer::TopicPartition;
use ottla_simulation::consumers::{Event, Member};
use ottla_testkit::{
    Cluster, Received,
    protocol::{ErrorCode, Request, messages::*},
};
use tokio::time::Instant;

use super::{
    journal::{Journal, number, topic_number},
    plan::{Plan, TOPICS},
};
use crate::traffic::print_replies;

/// The sender and the arrival of each request that is being handled. A hook that sees a reply gets only the body of
/// its request, which its address identifies.
#[derive(Clone, Default)]
pub(crate) struct Wiretap(Arc<Mutex<BTreeMap<usize, (Member, Instant)>>>);

impl Wiretap {
    /// Hooks act in the order of their making, so these see a reply before any fault delays it.
    pub(crate) fn install(cluster: &Cluster, journal: &Journal, plan: &Plan) {
        let wiretap = Self::default();
        let tap = wiretap.clone();
        let listen = move |request: &Received| {
            tap.hear(request);
            false
        };
        cluster.on_any().always().when(listen).observe();
        let (tap, book) = (wiretap.clone(), journal.clone());
        let stored = move |request: &_, reply: &mut _| tap.note_commit(request, reply, &book);
        cluster.on::<OffsetCommitRequest>().always().rewrite(stored);
        let book = journal.clone();
        cluster.on::<OffsetFetchRequest>().always().rewrite(move |_, it| note_expiry(it, &book));
        wiretap.watch_for_removal::<HeartbeatRequest>(cluster, journal, |it| it.error_code);
        wiretap.watch_for_removal::<JoinGroupRequest>(cluster, journal, |it| it.error_code);
        wiretap.watch_for_removal::<SyncGroupRequest>(cluster, journal, |it| it.error_code);
        wiretap.watch_for_removal::<ConsumerGroupHeartbeatRequest>(cluster, journal, |it| {
            it.error_code
        });
        // Only where no reply is lost or spoilt does sending one mean that it is heard.
        if !plan.rough {
            let (tap, book) = (wiretap.clone(), journal.clone());
            let inform = move |request: &_, _: &mut _| tap.note_metadata(request, &book);
            cluster.on::<MetadataRequest>().always().rewrite(inform);
            let (tap, book) = (wiretap.clone(), journal.clone());
            let fetched = move |request: &_, reply: &mut _| tap.note_fetch(request, reply, &book);
            cluster.on::<FetchRequest>().always().rewrite(fetched);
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
    }

    fn watch_for_removal<R: Request>(
        &self,
        cluster: &Cluster,
        journal: &Journal,
        code: fn(&R::Response) -> ErrorCode,
    ) {
        let (tap, book) = (self.clone(), journal.clone());
        cluster.on::<R>().always().rewrite(move |request, reply| {
            note_removal(tap.sender(request).0, code(reply), &book);
        });
    }

    fn hear(&self, request: &Received) {
        let bodies = [
            request.body::<ConsumerGroupHeartbeatRequest>().map(address),
            request.body::<FetchRequest>().map(address),
            request.body::<HeartbeatRequest>().map(address),
            request.body::<JoinGroupRequest>().map(address),
            request.body::<MetadataRequest>().map(address),
            request.body::<OffsetCommitRequest>().map(address),
            request.body::<SyncGroupRequest>().map(address),
        ];
        for body in bodies.into_iter().flatten() {
            let member = request.client_id.as_ref().and_then(|id| id.parse().ok());
            self.0.lock().unwrap().insert(body, (member.expect("a member's number"), request.at));
        }
    }

    fn sender(&self, request: &impl Request) -> (Member, Instant) {
        self.0.lock().unwrap().remove(&address(request)).expect("it was heard")
    }

    fn note_metadata(&self, request: &MetadataRequest, journal: &Journal) {
        let (member, _) = self.sender(request);
        for name in TOPICS {
            let is_it = |topic: &MetadataRequestTopic| topic.name.as_deref() == Some(name);
            if request.topics.as_ref().is_none_or(|topics| topics.iter().any(is_it)) {
                journal.write(Event::Informed { member, topic: topic_number(name) });
            }
        }
    }

    fn note_fetch(&self, request: &FetchRequest, reply: &FetchResponse, journal: &Journal) {
        let (member, arrival) = self.sender(request);
        for topic in &reply.responses {
            for data in &topic.partitions {
                let mut rest = data.records.as_deref().unwrap_or_default();
                while let Some((base_offset, bytes)) = first_batch(rest) {
                    let partition =
                        number(&TopicPartition::new(&*topic.topic, data.partition_index));
                    let waited = arrival.elapsed();
                    journal.write(Event::Fetched { member, partition, base_offset, bytes, waited });
                    rest = &rest[bytes..];
                }
            }
        }
    }

    fn note_commit(
        &self,
        request: &OffsetCommitRequest,
        reply: &OffsetCommitResponse,
        journal: &Journal,
    ) {
        let (member, _) = self.sender(request);
        for (topic, answers) in request.topics.iter().zip(&reply.topics) {
            for answer in answers.partitions.iter().filter(|it| !it.error_code.is_ok()) {
                note_removal(member, answer.error_code, journal);
                // A topic that has been deleted has no name.
                let name = TopicPartition::new(&*topic.name, answer.partition_index);
                if !topic.name.is_empty() && journal.owns(member, &name) {
                    journal.write(Event::CommitRefused { partition: number(&name) });
                }
            }
            let answered = topic.partitions.iter().zip(&answers.partitions);
            for (sent, _) in answered.filter(|(_, answer)| answer.error_code.is_ok()) {
                journal.write(Event::Committed {
                    member: Some(member),
                    partition: number(&TopicPartition::new(&*topic.name, sent.partition_index)),
                    offset: sent.committed_offset,
                    epoch: Some(sent.committed_leader_epoch).filter(|epoch| *epoch >= 0),
                });
            }
        }
    }
}

/// The base offset and the size of the batch that `records` start with, if it is whole.
fn first_batch(records: &[u8]) -> Option<(i64, usize)> {
    let (base_offset, rest) = records.split_first_chunk()?;
    let (length, rest) = rest.split_first_chunk()?;
    let after = rest.get(u32::from_be_bytes(*length) as usize..)?;
    Some((i64::from_be_bytes(*base_offset), records.len() - after.len()))
}

fn note_removal(member: Member, code: ErrorCode, journal: &Journal) {
    use ErrorCode as E;
    if matches!(
        code,
        E::UNKNOWN_MEMBER_ID
            | E::ILLEGAL_GENERATION
            | E::FENCED_MEMBER_EPOCH
            | E::FENCED_INSTANCE_ID
    ) {
        journal.note_dropped(member);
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
