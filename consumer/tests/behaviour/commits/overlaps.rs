//! Something changes while a join, a commit or a record is still under way.

use bytes::BytesMut;
use ottla_consumer::{CommitOffset, TopicPartition};
use ottla_testkit::protocol::{ApiKey, ErrorCode, messages::*};
use tokio::time::sleep;

use crate::support::{acks::*, recorder::*, *};

under_classic_protocols! {
    pattern_that_gains_a_match_in_mid_join_is_sent_next,
}

under_each_protocol! {
    failed_automatic_or_unawaited_commit_never_follows_a_newer_one,
    commit_without_an_epoch_follows_one_that_had_an_epoch,
    operators_offset_wins_over_acks_that_were_pending,
}

async fn pattern_that_gains_a_match_in_mid_join_is_sent_next(protocol: Protocol) {
    for api in [ApiKey::JoinGroup, ApiKey::SyncGroup] {
        let scene = Scene::new(protocol, 1);
        let mut a = scene.peer_with(scene.config("a").metadata_max_age(secs(1))).await;
        a.consumer.subscribe_pattern("orders.*").unwrap();
        let mut held = scene.cluster.on_any().when(move |it| it.api_key == api).hold_reply();
        polling([&mut a], held.received()).await;
        let joins = scene.cluster.request_count::<JoinGroupRequest>();
        scene.cluster.create_topic("orders-eu", 1);
        poll_for([&mut a], 5).await;
        assert_eq!(scene.cluster.request_count::<JoinGroupRequest>(), joins, "{api}");
        held.release();
        poll_for([&mut a], 5).await;
        assert_eq!(a.log.owned(), [partition(0), TopicPartition::new("orders-eu", 0)].into());
        scene.assert_each_once([&mut a]).await;
    }
}

async fn failed_automatic_or_unawaited_commit_never_follows_a_newer_one(protocol: Protocol) {
    for automatic in [true, false] {
        let cluster = cluster(1, 10);
        let config = config(&cluster, "a", protocol).enable_auto_commit(automatic);
        let mut consumer = member(config).await;
        read(&mut consumer, 10).await;
        let commits = || cluster.on::<OffsetCommitRequest>();
        let mut slow = commits().always().delay_reply(SECOND);
        commits().fail(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS);
        if !automatic {
            consumer.commit_nowait().unwrap();
        }
        tokio::select! {
            biased;
            older = slow.fired() => assert_eq!(older.topics[0].partitions[0].committed_offset, 10),
            records = consumer.poll() => panic!("{records:?}"),
        }
        consumer.seek(&partition(0), 3).unwrap();
        consumer.commit().await.unwrap();
        sleep(90 * SECOND).await;
        let commits = cluster.group(GROUP).commits();
        let mut offsets = Vec::from_iter(commits.iter().map(|it| it.offset));
        offsets.dedup();
        assert_eq!(offsets, [3], "{automatic}");
    }
}

async fn commit_without_an_epoch_follows_one_that_had_an_epoch(protocol: Protocol) {
    let cluster = cluster(1, 10);
    let outsider = reader(config(&cluster, "b", protocol), 0).await;
    let earlier = CommitOffset::new(4).with_leader_epoch(0);
    outsider.commit_offsets([(partition(0), earlier)]).await.unwrap();
    // No checksum covers a batch's leader epoch.
    cluster.on::<FetchRequest>().always().rewrite(|_, reply| {
        let partitions = reply.responses.iter_mut().flat_map(|topic| &mut topic.partitions);
        for records in partitions.filter_map(|it| it.records.as_mut()).filter(|it| !it.is_empty()) {
            let mut batch = BytesMut::from(&records[..]);
            batch[12..16].fill(0xff);
            *records = batch.freeze();
        }
    });
    let mut consumer = member(config(&cluster, "a", protocol)).await;
    assert_eq!(read(&mut consumer, 6).await, each(1, 4..10));
    idle(&mut consumer, 10).await;
    let commit = last_commit(&cluster);
    assert_eq!((commit.offset, commit.leader_epoch), (10, -1));
}

async fn operators_offset_wins_over_acks_that_were_pending(protocol: Protocol) {
    for moved_to in [2, 15] {
        let cluster = cluster(1, 10);
        let mut consumer = member(config(&cluster, "a", protocol)).await;
        let mut before = track(&mut consumer, 10).await;
        finish_except(&mut before, &[5, 8]);
        consumer.commit().await.unwrap();

        let group = cluster.group(GROUP);
        group.evict(&group.members()[0].id);
        step_until(|| consumer.handle().assignment_lost()).await;
        append(&cluster, 10);
        group.set_committed(TOPIC, 0, moved_to);
        let mut after = track_all(&mut consumer).await;
        assert_eq!(offsets(&after), Vec::from_iter(moved_to..20));
        finish_except(&mut before, &[8]);
        consumer.commit().await.unwrap();
        assert_eq!(committed(&cluster), Some(moved_to));
        finish_except(&mut after, &[]);
        consumer.commit().await.unwrap();
        assert_eq!(committed(&cluster), Some(20));
    }
}
