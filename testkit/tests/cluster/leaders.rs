use ottla_protocol::{ApiKey, ErrorCode, messages::*};
use ottla_raw_client::client::*;
use ottla_testkit::{Cluster, Release};

use crate::support::{cluster, connect};

#[tokio::test(start_paused = true)]
async fn a_moved_leader_ends_a_waiting_fetch_with_a_hint() {
    let cluster = cluster(2);
    let mut client = connect(&cluster, 0).await;
    let mut request = FetchRequest { max_wait_ms: 500_000, ..fetch("t", &[(0, 0)]) };
    request.topics[0].topic_id = cluster.topic_id("t").unwrap();
    request.topics[0].partitions[0].current_leader_epoch = 0;
    client.start(&request).await;
    cluster.wait_until(|| cluster.total_requests() == 1).await;
    cluster.partition("t", 0).move_leader(1);

    let response = client.finish::<FetchRequest>().await;
    let NodeEndpoint { host, port, .. } = &response.node_endpoints[0];
    assert_eq!(format!("{host}:{port}"), cluster.broker(1).address());
    let data = partitions(response).remove(0);
    assert_eq!(data.error_code, ErrorCode::FENCED_LEADER_EPOCH);
    assert_eq!(
        data.current_leader,
        LeaderIdAndEpoch { leader_id: 1, leader_epoch: 1, ..Default::default() }
    );
}

#[tokio::test(start_paused = true)]
async fn a_follower_serves_fetches_for_its_rack_and_nothing_else() {
    let cluster = Cluster::builder().racks(["a", "b", "c"]).replication_factor(2).start();
    cluster.create_topic("t", 1);
    cluster.partition("t", 0).append(["0"]);
    let from = |rack: &str| FetchRequest { rack_id: rack.into(), ..fetch("t", &[(0, 0)]) };
    let (mut leader, mut follower) = (connect(&cluster, 0).await, connect(&cluster, 1).await);
    for (rack, replica, records) in [("a", -1, 1), ("b", 1, 0), ("c", -1, 1)] {
        let data = leader.fetch(&from(rack)).await;
        assert_eq!((data.preferred_read_replica, offsets(&data).len()), (replica, records));
    }
    assert_eq!(offsets(&follower.fetch(&from("b")).await), [0]);
    let codes = [
        partitions(follower.send_in(10, &from("b")).await)[0].error_code,
        follower.list_offset("t", -1, 0).await.error_code,
        connect(&cluster, 2).await.fetch(&from("c")).await.error_code,
    ];
    assert_eq!(codes, [ErrorCode::NOT_LEADER_OR_FOLLOWER; 3]);
}

#[tokio::test(start_paused = true)]
async fn a_stopped_broker_hands_over_what_it_can() {
    let cluster = Cluster::builder().brokers(3).replication_factor(2).start();
    cluster.create_topic("t", 1);
    cluster.group("g").move_coordinator(0);
    let mut client = connect(&cluster, 2).await;
    cluster.broker(0).stop();
    let partition = client.topic("t").await.partitions.remove(0);
    assert_eq!(
        (partition.leader_id, partition.leader_epoch, partition.offline_replicas),
        (1, 1, vec![0])
    );
    assert_eq!(client.send(&MetadataRequest::default()).await.brokers.len(), 2);
    assert_ne!(cluster.group("g").coordinator(), Some(0));

    cluster.broker(1).stop();
    let partition = client.topic("t").await.partitions.remove(0);
    assert_eq!((partition.error_code, partition.leader_id), (ErrorCode::LEADER_NOT_AVAILABLE, -1));
    cluster.broker(0).start();
    assert_eq!(cluster.partition("t", 0).leader(), Some(0));
    cluster.partition("t", 0).remove_leader();
    cluster.broker(1).start();
    assert_eq!(cluster.partition("t", 0).leader(), None);
}

#[tokio::test(start_paused = true)]
async fn fetch_sessions_are_limited_and_can_be_evicted() {
    let cluster = Cluster::builder().fetch_session_slots(1).start();
    cluster.create_topic("t", 1);
    let mut client = connect(&cluster, 0).await;
    let opening = FetchRequest { session_epoch: 0, ..fetch("t", &[(0, 0)]) };
    let session_id = client.send_in(12, &opening).await.session_id;
    assert_eq!(
        (client.send_in(12, &opening).await.session_id, cluster.broker(0).fetch_sessions()),
        (0, 1)
    );
    cluster.broker(0).evict_fetch_sessions();
    let next = FetchRequest { session_id, session_epoch: 1, ..opening };
    assert_eq!(client.send_in(12, &next).await.error_code, ErrorCode::FETCH_SESSION_ID_NOT_FOUND);
}

#[tokio::test(start_paused = true)]
async fn an_older_release_offers_and_accepts_only_its_versions() {
    let cluster =
        Cluster::builder().release(Release::V2_1).max_version(ApiKey::Heartbeat, -1).start();
    let mut client = connect(&cluster, 0).await;
    let refusal = client.send(&ApiVersionsRequest::default()).await;
    assert_eq!((refusal.error_code, refusal.api_keys), (ErrorCode::UNSUPPORTED_VERSION, vec![]));
    let offered = client.send_in(0, &ApiVersionsRequest::default()).await;
    let keys = [
        ApiKey::Fetch,
        ApiKey::OffsetForLeaderEpoch,
        ApiKey::ConsumerGroupHeartbeat,
        ApiKey::Heartbeat,
    ];
    assert_eq!(keys.map(|key| offered.negotiate(key)), [Some(10), None, None, None]);
    client.start_in(8, &MetadataRequest::default()).await;
    assert!(client.try_finish::<MetadataRequest>().await.is_err());
}

#[tokio::test(start_paused = true)]
async fn the_versions_of_event_hubs_are_served_and_no_newer_ones() {
    let cluster = Cluster::builder().event_hubs_versions().start();
    cluster.create_topic("t", 1);
    cluster.partition("t", 0).append(["a"]);
    let mut client = connect(&cluster, 0).await;
    let offered = client.send_in(0, &ApiVersionsRequest::default()).await;
    let versions = [ApiKey::Fetch, ApiKey::Metadata].map(|key| offered.versions(key));
    assert_eq!(versions, [Some(4..=6), Some(0..=5)]);
    assert_eq!(offsets(&partitions(client.send_in(6, &fetch("t", &[(0, 0)])).await)[0]), [0]);
    client.start_in(7, &fetch("t", &[(0, 0)])).await;
    assert!(client.try_finish::<FetchRequest>().await.is_err());
}
