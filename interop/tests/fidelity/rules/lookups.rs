use std::collections::BTreeMap;

use ottla_protocol::{ApiKey, ErrorCode, TopicId, messages::*};
use ottla_raw_client::client::*;
use tokio::io::AsyncWriteExt;

use crate::stage::Stage;

#[tokio::test]
async fn api_versions_checks_the_software_name_and_its_own_version() {
    let stage = Stage::new(1).await;
    let mut client = stage.client().await;
    // Version 99, correlation id 1, no client id, no tags.
    client.stream.write_all(&[0, 0, 0, 11, 0, 18, 0, 99, 0, 0, 0, 1, 255, 255, 0]).await.unwrap();
    let refusal = client.finish::<ApiVersionsRequest>().await;
    assert_eq!(refusal.error_code, ErrorCode::UNSUPPORTED_VERSION);
    assert_eq!((refusal.api_keys.len(), refusal.negotiate(ApiKey::ApiVersions)), (1, Some(4)));

    let named = |name: &str| ApiVersionsRequest {
        client_software_name: name.into(),
        client_software_version: "1.0".into(),
        ..Default::default()
    };
    let response = client.send(&named("ottla")).await;
    for &key in ApiKey::ALL {
        assert_eq!(response.negotiate(key), Some(*key.versions().end()), "{key}");
    }
    assert_eq!(client.send(&named("ottla_rs")).await.error_code, ErrorCode::INVALID_REQUEST);
}

#[tokio::test]
async fn too_high_a_version_closes_the_connection() {
    let stage = Stage::new(1).await;
    let mut client = stage.client().await;
    client.stream.write_all(&[0, 0, 0, 11, 0, 3, 0, 99, 0, 0, 0, 1, 255, 255, 0]).await.unwrap();
    let error = client.try_finish::<MetadataRequest>().await.unwrap_err();
    assert_eq!(error.kind(), std::io::ErrorKind::UnexpectedEof);
}

#[tokio::test]
async fn sasl_is_out_of_place_on_a_plain_listener() {
    let stage = Stage::new(1).await;
    let request = SaslHandshakeRequest { mechanism: "PLAIN".into(), ..Default::default() };
    assert_eq!(stage.client().await.send(&request).await.error_code, ErrorCode::ILLEGAL_SASL_STATE);
}

#[tokio::test]
async fn metadata_finds_topics_by_name_and_by_id() {
    let stage = Stage::new(2).await;
    let mut client = stage.client().await;
    let topic = client.topic(&stage.topic).await;
    assert_eq!((topic.partitions.len(), topic.partitions[0].leader_epoch), (2, 0));
    assert_eq!(client.topic("absent").await.error_code, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
    assert_eq!(client.topic("no spaces").await.error_code, ErrorCode::INVALID_TOPIC_EXCEPTION);
    assert!(client.send(&MetadataRequest::default()).await.topics.is_empty());

    let by_id = |topic_id| MetadataRequest {
        topics: Some(vec![MetadataRequestTopic { topic_id, name: None, ..Default::default() }]),
        ..Default::default()
    };
    assert_eq!(client.send(&by_id(topic.topic_id)).await.topics[0].name, Some(stage.topic));
    let unknown = client.send(&by_id(TopicId::from([7; 16]))).await.topics.remove(0);
    assert_eq!((unknown.error_code, unknown.name), (ErrorCode::UNKNOWN_TOPIC_ID, None));
}

#[tokio::test]
async fn offsets_are_found_at_both_ends_and_by_time() {
    let stage = Stage::new(1).await;
    // Recent enough for retention to leave alone, whenever the test runs.
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    stage.append(0, &[now + 10, now + 30, now + 20]).await;
    let mut client = stage.client().await;
    for (target, expected) in [
        (-2, (0, -1, 0)),
        (-1, (3, -1, 0)),
        (-3, (1, now + 30, 0)),
        (now + 15, (1, now + 30, 0)),
        (now + 31, (-1, -1, -1)),
    ] {
        let found = client.list_offset(&stage.topic, target, 0).await;
        assert_eq!((found.offset, found.timestamp, found.leader_epoch), expected, "{target}");
    }
    assert_eq!(client.end_of_epoch(&stage.topic, 0).await, (0, 3));
    assert_eq!(client.end_of_epoch(&stage.topic, 1).await, (-1, -1));
    assert_eq!(client.end_of_epoch(&stage.topic, -1).await, (-1, -1));
}

#[tokio::test]
async fn a_lookup_that_is_repeated_or_too_new_for_its_version_is_refused() {
    let stage = Stage::new(2).await;
    let mut client = stage.client().await;
    let mut codes =
        async |version, asked: &[(i32, i64)]| {
            let partitions = asked.iter().map(|&(partition_index, timestamp)| {
                ListOffsetsPartition { partition_index, timestamp, ..Default::default() }
            });
            let topic = ListOffsetsTopic {
                name: stage.topic.clone(),
                partitions: partitions.collect(),
                ..Default::default()
            };
            let request = ListOffsetsRequest {
                replica_id: -1,
                isolation_level: 0,
                topics: vec![topic],
                ..Default::default()
            };
            let found = client.send_in(version, &request).await.topics.remove(0).partitions;
            let found = found.iter().map(|it| (it.partition_index, it.error_code));
            Vec::from_iter(BTreeMap::from_iter(found).into_values())
        };
    let (none, too_new) = (ErrorCode::NONE, ErrorCode::UNSUPPORTED_VERSION);
    assert_eq!(codes(7, &[(0, -1), (0, -2), (1, -1)]).await, [ErrorCode::INVALID_REQUEST, none]);
    assert_eq!(codes(6, &[(0, -3), (1, -2)]).await, [too_new, none]);
    assert_eq!(codes(7, &[(0, -4), (1, -3)]).await, [too_new, none]);
}

#[tokio::test]
async fn an_empty_group_takes_commits_only_from_outside() {
    let stage = Stage::new(1).await;
    let (mut client, group, topic) = (stage.client().await, &stage.group, &stage.topic);
    let none = client.committed(group, topic).await;
    assert_eq!((none.committed_offset, none.metadata.as_deref()), (-1, Some("")));

    let members = commit(group, ("m", 1), topic, 0);
    assert_eq!(client.commit(&members).await, ErrorCode::GROUP_ID_NOT_FOUND);
    let older = client.send_in(8, &members).await;
    assert_eq!(older.topics[0].partitions[0].error_code, ErrorCode::ILLEGAL_GENERATION);

    let mut request = commit(group, ("", -1), topic, 0);
    for (length, code) in [(4096, ErrorCode::NONE), (4097, ErrorCode::OFFSET_METADATA_TOO_LARGE)] {
        request.topics[0].partitions[0].committed_metadata = Some("é".repeat(length));
        assert_eq!(client.commit(&request).await, code);
    }
    let stored = client.committed(group, topic).await;
    assert_eq!((stored.committed_offset, stored.metadata), (5, Some("é".repeat(4096))));
    assert_eq!(client.commit(&members).await, ErrorCode::UNKNOWN_MEMBER_ID);
    let beyond = commit(group, ("", -1), topic, 1);
    assert_eq!(client.commit(&beyond).await, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);

    let all = OffsetFetchRequest { group_id: group.clone(), topics: None, ..Default::default() };
    assert_eq!(client.send_in(7, &all).await.topics[0].name, *topic);
}

#[tokio::test]
async fn the_oldest_versions_of_metadata_and_fetch_are_answered() {
    let stage = Stage::new(1).await;
    stage.append(0, &[std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64]).await;
    let mut client = stage.client().await;
    for version in 0..=6 {
        let topics = client.send_in(version, &MetadataRequest::default()).await.topics;
        let ours = topics.iter().find(|topic| topic.name.as_ref() == Some(&stage.topic));
        // Only version 0 takes an empty list for all topics.
        assert_eq!(ours.map(|it| it.partitions[0].leader_epoch), (version == 0).then_some(-1));
    }
    for version in 4..=9 {
        let response = client.send_in(version, &fetch(&stage.topic, &[(0, 0)])).await;
        assert_eq!(offsets(&partitions(response)[0]), [0]);
    }
}
