use std::{io::ErrorKind, time::Duration};

use ottla_protocol::{ApiKey, ErrorCode, messages::*};
use ottla_raw_client::client::*;
use tokio::{
    io::AsyncReadExt,
    time::{Instant, timeout},
};

use crate::support::{cluster, connect, dial};

const SECOND: Duration = Duration::from_secs(1);

fn outside() -> OffsetCommitRequest {
    commit("g", ("", -1), "t", 0)
}

#[tokio::test(start_paused = true)]
async fn counted_hooks_queue_up_and_lasting_ones_all_apply() {
    let cluster = cluster(1);
    let seen = cluster.on::<OffsetCommitRequest>().always().observe();
    let mut first = cluster.on::<OffsetCommitRequest>().times(2).fail(ErrorCode::NOT_COORDINATOR);
    cluster.on::<OffsetCommitRequest>().fail(ErrorCode::REQUEST_TIMED_OUT);
    let mut client = connect(&cluster, 0).await;
    for code in [
        ErrorCode::NOT_COORDINATOR,
        ErrorCode::NOT_COORDINATOR,
        ErrorCode::REQUEST_TIMED_OUT,
        ErrorCode::NONE,
    ] {
        assert_eq!(client.commit(&outside()).await, code);
    }
    assert_eq!((first.fired().await, first.count(), seen.count()), (outside(), 2, 4));
    assert_eq!(cluster.group("g").commits().len(), 1);
    seen.remove();
    cluster.on_any().always().disconnect();
    cluster.clear_hooks();
    client.commit(&outside()).await;
    assert_eq!((seen.count(), cluster.requests::<OffsetCommitRequest>().len()), (4, 5));
}

#[tokio::test(start_paused = true)]
async fn filters_pick_by_broker_client_link_and_body() {
    let cluster = cluster(2);
    let on = || cluster.on::<MetadataRequest>().always();
    let hooks = [
        on().broker(1).observe(),
        on().client_id("test").observe(),
        on().client_id("other").observe(),
        on().link("a").observe(),
        on().matching(|request| request.topics.is_none()).observe(),
    ];
    connect(&cluster, 1).await.send(&MetadataRequest { topics: None, ..Default::default() }).await;
    let mut client = dial(&cluster.link("a"), &cluster.broker(0).address()).await.unwrap();
    client.topic("t").await;
    client.topic("t").await;
    assert_eq!(hooks.map(|hook| hook.count()), [1, 3, 0, 2, 1]);
    let last = cluster.request_log().pop().unwrap();
    assert_eq!(
        (last.api_key, last.version, last.label.as_deref()),
        (ApiKey::Metadata, 13, Some("a"))
    );
}

#[tokio::test(start_paused = true)]
async fn a_held_request_lands_even_after_its_client_has_gone() {
    let cluster = cluster(1);
    let (group, mut client) = (cluster.group("g"), connect(&cluster, 0).await);
    let mut hold = cluster.on::<OffsetCommitRequest>().hold();
    client.start(&outside()).await;
    assert_eq!(hold.arrived().await, outside());
    drop(client);
    timeout(LIMIT, cluster.wait_until(|| cluster.connections().is_empty())).await.unwrap();
    assert_eq!(group.committed("t", 0), None);
    hold.release();
    timeout(LIMIT, cluster.wait_until(|| group.committed("t", 0) == Some(5))).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_held_reply_is_stale_and_blocks_its_connection() {
    let cluster = cluster(1);
    let mut client = connect(&cluster, 0).await;
    let mut hold = cluster.on::<FetchRequest>().hold_reply();
    client.start_in(12, &fetch("t", &[(0, 0)])).await;
    client.start_in(12, &fetch("t", &[(0, 0)])).await;
    hold.arrived().await;
    cluster.partition("t", 0).append(["0"]);
    assert_eq!(client.try_finish::<FetchRequest>().await.unwrap_err().kind(), ErrorKind::TimedOut);
    assert_eq!(cluster.total_requests(), 1);
    drop(hold);
    assert_eq!(partitions(client.finish::<FetchRequest>().await)[0].high_watermark, 0);
    assert_eq!(partitions(client.finish::<FetchRequest>().await)[0].high_watermark, 1);
}

#[tokio::test(start_paused = true)]
async fn a_delay_comes_before_or_after_the_effect() {
    let cluster = cluster(1);
    cluster.on::<OffsetCommitRequest>().delay(SECOND);
    cluster.on_any().always().delay_reply(2 * SECOND);
    let start = Instant::now();
    connect(&cluster, 0).await.commit(&outside()).await;
    assert_eq!((cluster.group("g").commits()[0].at - start, start.elapsed()), (SECOND, 3 * SECOND));
}

#[tokio::test(start_paused = true)]
async fn a_connection_can_fail_before_or_after_the_effect() {
    let cluster = cluster(1);
    let on = || cluster.on::<OffsetCommitRequest>();
    on().disconnect();
    on().never_answer();
    on().lose_reply();
    on().cut_reply(6);
    for (received, commits) in [(Some(0), 0), (None, 0), (Some(0), 1), (Some(6), 2)] {
        let mut client = connect(&cluster, 0).await;
        client.start(&outside()).await;
        let read = timeout(LIMIT, client.stream.read_to_end(&mut Vec::new())).await;
        assert_eq!(
            (read.ok().map(Result::unwrap), cluster.group("g").commits().len()),
            (received, commits)
        );
    }
    assert_eq!(cluster.connections(), []);
}

#[tokio::test(start_paused = true)]
async fn a_failed_or_throttled_fetch_keeps_its_session_in_step() {
    let cluster = cluster(1);
    cluster.partition("t", 0).append(["0"]);
    let mut client = connect(&cluster, 0).await;
    let opening = FetchRequest { session_epoch: 0, ..fetch("t", &[(0, 0)]) };
    let session_id = client.send_in(12, &opening).await.session_id;
    let next = |session_epoch| FetchRequest { session_id, session_epoch, ..Default::default() };
    cluster.on::<FetchRequest>().fail(ErrorCode::KAFKA_STORAGE_ERROR);
    cluster.on::<FetchRequest>().throttle(SECOND);
    assert_eq!(client.fetch(&next(1)).await.error_code, ErrorCode::KAFKA_STORAGE_ERROR);

    let start = Instant::now();
    let throttled = client.send_in(12, &next(2)).await;
    assert_eq!(
        (throttled.throttle_time_ms, throttled.responses, start.elapsed()),
        (1000, vec![], Duration::ZERO)
    );
    assert_eq!((offsets(&client.fetch(&next(3)).await), start.elapsed()), (vec![0], SECOND));
}

#[tokio::test(start_paused = true)]
async fn a_rewrite_may_use_the_cluster() {
    let cluster = cluster(1);
    let partition = cluster.partition("t", 0);
    cluster.on::<MetadataRequest>().rewrite(move |_, response| {
        response.topics[0].partitions[0].leader_epoch = partition.leader_epoch() + 7;
    });
    let mut client = connect(&cluster, 0).await;
    assert_eq!(client.topic("t").await.partitions[0].leader_epoch, 7);
    assert_eq!(client.topic("t").await.partitions[0].leader_epoch, 0);
}
