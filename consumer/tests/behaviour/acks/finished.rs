//! Offsets that are finished beyond the commit point, and when the next owner may skip them.

use ottla_consumer::{CommitOffset, Consumer, ConsumerConfig, ErrorCode};
use ottla_testkit::{Cluster, Release, protocol::messages::OffsetCommitRequest};
use tokio::time::sleep;

use crate::support::{acks::*, *};

under_each_protocol! {
    finished_offsets_survive_a_crash,
    inherited_offsets_carry_into_later_commits,
    seek_discards_finished_offsets,
    seek_discards_inherited_offsets,
}

/// Three batches of ten records.
fn thirty() -> Cluster {
    let cluster = cluster(1, 0);
    (0..3).for_each(|_| append(&cluster, 10));
    cluster
}

fn owner(cluster: &Cluster) -> ConsumerConfig {
    config(cluster, "a", Protocol::Eager)
}

/// A member that finishes all that it is given except `unfinished`, and closes.
async fn leave(config: ConsumerConfig, unfinished: &[i64]) -> Vec<i64> {
    let mut consumer = member(config).await;
    let mut acks = limited(track_all(&mut consumer)).await;
    let given = offsets(&acks);
    finish_except(&mut acks, unfinished);
    consumer.close().await.unwrap();
    given
}

/// Commits as a tool would.
async fn store(cluster: &Cluster, number: i32, offset: i64, metadata: &str) {
    let tool = Consumer::connect(config(cluster, "tool", Protocol::Eager)).await.unwrap();
    let offset = CommitOffset::new(offset).with_metadata(metadata);
    tool.handle().commit_offsets([(partition(number), offset)]).await.unwrap();
}

async fn assert_replays(cluster: &Cluster, expected: impl IntoIterator<Item = i64>) {
    assert_eq!(limited(replayed(cluster)).await, Vec::from_iter(expected));
}

async fn finished_offsets_survive_a_crash(protocol: Protocol) {
    let cluster = thirty();
    let mut consumer = member(config(&cluster, "a", protocol)).await;
    let mut acks = track(&mut consumer, 30).await;
    finish_except(&mut acks, &[3, 9, 10, 29]);
    cluster.wait_until(|| committed(&cluster).is_some()).await;
    drop(consumer);
    let commit = last_commit(&cluster);
    assert_eq!((commit.offset, commit.leader_epoch), (3, 0), "others see an ordinary commit");
    assert!(commit.metadata.starts_with("ottla:1:"));

    assert_eq!(leave(config(&cluster, "b", protocol), &[]).await, [3, 9, 10, 29]);
    let commit = last_commit(&cluster);
    assert_eq!((commit.offset, &*commit.metadata), (30, ""));
}

async fn inherited_offsets_carry_into_later_commits(protocol: Protocol) {
    let cluster = thirty();
    leave(config(&cluster, "a", protocol), &[3, 12, 25]).await;

    // This one never reads as far as what it inherits.
    let mut consumer = member(config(&cluster, "b", protocol).max_poll_records(1)).await;
    finish_except(&mut track(&mut consumer, 1).await, &[]);
    consumer.close().await.unwrap();

    append(&cluster, 2);
    assert_eq!(leave(config(&cluster, "c", protocol), &[12, 31]).await, [12, 25, 30, 31]);
    assert_replays(&cluster, [12, 31]).await;
}

#[tokio::test(start_paused = true)]
async fn commit_passes_inherited_offsets_at_the_end_of_the_log() {
    let cluster = thirty();
    leave(owner(&cluster), &[3]).await;
    assert_eq!(leave(owner(&cluster), &[]).await, [3]);
    assert_eq!(committed(&cluster), Some(30));
}

#[tokio::test(start_paused = true)]
async fn new_finished_offsets_are_committed_though_the_commit_point_stays() {
    let cluster = thirty();
    let mut consumer = member(owner(&cluster)).await;
    let mut acks = limited(track(&mut consumer, 30)).await;
    for (unfinished, commits) in [(&[3, 20][..], 1), (&[3, 20], 1), (&[3], 2)] {
        finish_except(&mut acks, unfinished);
        sleep(9 * SECOND).await;
        assert_eq!(cluster.group(GROUP).commits().len(), commits);
    }
    consumer.close_without_commit().await.unwrap();
    assert_replays(&cluster, [3]).await;
}

#[tokio::test(start_paused = true)]
async fn clean_change_of_leader_keeps_finished_offsets() {
    let cluster = cluster(1, 10);
    let log = cluster.partition(TOPIC, 0);
    log.move_leader(1);
    append(&cluster, 10);
    leave(owner(&cluster), &[3]).await;
    log.move_leader(2);
    append(&cluster, 1);
    assert_replays(&cluster, [3, 20]).await;
}

#[tokio::test(start_paused = true)]
async fn setting_turns_writing_and_reading_off() {
    let cluster = thirty();
    leave(owner(&cluster), &[3]).await;
    let given = leave(owner(&cluster).commit_finished_offsets(false), &[5]).await;
    assert!(given.into_iter().eq(3..30));
    assert_eq!(last_commit(&cluster).metadata, "");
    assert_replays(&cluster, 5..30).await;
}

#[tokio::test(start_paused = true)]
async fn broker_without_topic_ids_gets_a_plain_commit() {
    let cluster = Cluster::builder().release(Release::V2_1).start();
    cluster.create_topic(TOPIC, 1);
    append(&cluster, 10);
    leave(owner(&cluster), &[3]).await;
    let commit = last_commit(&cluster);
    assert_eq!((commit.offset, &*commit.metadata), (3, ""));
}

#[tokio::test(start_paused = true)]
async fn highest_offsets_are_dropped_to_fit_the_broker() {
    let cluster = cluster(1, 30_000);
    let mut consumer = member(owner(&cluster).max_unacked_records(60_000)).await;
    let mut acks = limited(track(&mut consumer, 30_000)).await;
    acks.extract_if(.., |(_, offset), _| offset % 2 == 1).for_each(|(_, ack)| ack.done());
    consumer.close().await.unwrap();
    assert_eq!(last_commit(&cluster).metadata.len(), 4096);

    let mut consumer = member(owner(&cluster).max_unacked_records(60_000)).await;
    let given = offsets(&limited(track_all(&mut consumer)).await);
    let cut = *given.iter().find(|offset| *offset % 2 == 1).unwrap();
    assert!(cut > 24_000);
    assert!(given.into_iter().eq((0..cut).step_by(2).chain(cut..30_000)));
}

#[tokio::test(start_paused = true)]
async fn commit_refused_for_its_size_is_sent_again_without_metadata() {
    for code in [ErrorCode::OFFSET_METADATA_TOO_LARGE, ErrorCode::INVALID_COMMIT_OFFSET_SIZE] {
        let cluster = thirty();
        let has_metadata = |commit: &OffsetCommitRequest| {
            commit.topics[0].partitions[0].committed_metadata.as_deref() != Some("")
        };
        let refusals = cluster.on().always().matching(has_metadata).fail(code);
        leave(owner(&cluster), &[3]).await;
        assert!(refusals.count() > 0);
        assert_replays(&cluster, 3..30).await;
    }
}

#[tokio::test(start_paused = true)]
async fn foreign_damaged_and_misplaced_metadata_is_ignored() {
    let cluster = thirty();
    leave(owner(&cluster), &[3]).await;
    let genuine = last_commit(&cluster).metadata;
    let mut flipped = genuine.clone();
    flipped.replace_range(12..13, if &genuine[12..13] == "A" { "B" } else { "A" });
    for (offset, metadata) in [
        (3, "checkpoint 17"),
        (3, "ottla:1:"),
        (3, "ottla:1:überall"),
        (3, &genuine.replace(":1:", ":2:")),
        (3, &genuine[..genuine.len() - 2]),
        (3, &flipped),
        (2, &genuine),
        (4, &genuine),
    ] {
        store(&cluster, 0, offset, metadata).await;
        assert_replays(&cluster, offset..30).await;
    }
    store(&cluster, 0, 3, &genuine).await;
    assert_replays(&cluster, [3]).await;
}

#[tokio::test(start_paused = true)]
async fn metadata_of_another_partition_is_ignored() {
    let cluster = cluster(1, 10);
    leave(owner(&cluster), &[3]).await;
    cluster.add_partitions(TOPIC, 1);
    cluster.partition(TOPIC, 1).append(["order"; 10]);
    store(&cluster, 1, 3, &last_commit(&cluster).metadata).await;
    assert_replays(&cluster, [3].into_iter().chain(3..10)).await;
}

#[tokio::test(start_paused = true)]
async fn metadata_of_a_truncated_log_is_ignored() {
    for rewritten in [0, 5, 20] {
        let cluster = thirty();
        leave(owner(&cluster), &[3]).await;
        cluster.partition(TOPIC, 0).truncate(20);
        append(&cluster, rewritten);
        assert_replays(&cluster, 3..20 + rewritten).await;
    }
}

#[tokio::test(start_paused = true)]
async fn truncation_after_inheriting_voids_what_was_not_reached() {
    let cluster = thirty();
    leave(owner(&cluster), &[3, 4]).await;
    let mut consumer = member(owner(&cluster).max_poll_records(1)).await;
    let _first = limited(track(&mut consumer, 1)).await;
    consumer.pause([partition(0)]).unwrap();
    cluster.partition(TOPIC, 0).truncate(20);
    append(&cluster, 10);
    consumer.partitions_for(TOPIC).await.unwrap();
    consumer.resume([partition(0)]).unwrap();
    assert!(offsets(&limited(track_all(&mut consumer)).await).into_iter().eq(4..30));
}

/// The topic is made anew, and a tool restores the group's old commit.
async fn recreated() -> Cluster {
    let cluster = thirty();
    leave(owner(&cluster), &[3]).await;
    let metadata = last_commit(&cluster).metadata;
    cluster.recreate_topic(TOPIC, 1);
    append(&cluster, 30);
    store(&cluster, 0, 3, &metadata).await;
    cluster
}

#[tokio::test(start_paused = true)]
async fn metadata_of_a_recreated_topic_is_ignored() {
    assert_replays(&recreated().await, 3..30).await;
}

#[tokio::test(start_paused = true)]
async fn unchecked_metadata_is_not_passed_on_under_the_new_topic_id() {
    let cluster = recreated().await;
    let log = cluster.partition(TOPIC, 0);
    log.remove_leader();
    let mut consumer = member(owner(&cluster)).await;
    idle_tracked(&mut consumer, 10 * SECOND).await;
    consumer.close().await.unwrap();
    log.move_leader(0);
    assert_replays(&cluster, 3..30).await;
}

async fn seek_discards_finished_offsets(protocol: Protocol) {
    let cluster = thirty();
    let mut consumer = member(config(&cluster, "a", protocol)).await;
    let mut acks = track(&mut consumer, 30).await;
    finish_except(&mut acks, &[3]);
    consumer.commit().await.unwrap();
    consumer.seek(&partition(0), 3).unwrap();
    consumer.close().await.unwrap();
    assert_replays(&cluster, 3..30).await;
}

async fn seek_discards_inherited_offsets(protocol: Protocol) {
    let cluster = thirty();
    leave(config(&cluster, "a", protocol), &[3]).await;
    let mut consumer = member(config(&cluster, "b", protocol)).await;
    let _before = track(&mut consumer, 1).await;
    consumer.seek(&partition(0), 3).unwrap();
    let after = track_all(&mut consumer).await;
    assert!(offsets(&after).into_iter().eq(3..30));
    sleep(10 * SECOND).await;
    consumer.close_without_commit().await.unwrap();
    assert_replays(&cluster, 3..30).await;
}

#[tokio::test(start_paused = true)]
async fn applications_own_metadata_wins() {
    let cluster = thirty();
    let mut consumer = member(owner(&cluster)).await;
    let mut acks = limited(track(&mut consumer, 30)).await;
    finish_except(&mut acks, &[3, 20]);
    let own = CommitOffset::new(3).with_metadata("checkpoint 17");
    consumer.handle().commit_offsets([(partition(0), own)]).await.unwrap();
    finish_except(&mut acks, &[3]);
    sleep(11 * SECOND).await;
    consumer.close().await.unwrap();
    assert_eq!(last_commit(&cluster).metadata, "checkpoint 17");
    assert_replays(&cluster, 3..30).await;
}
