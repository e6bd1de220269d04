//! Committed offsets, asked for by topic id.

use ottla_client::{
    Failure,
    coordinator::{Coordinator, CoordinatorKey},
    metadata::MetadataStore,
};
use ottla_protocol::{TopicId, TopicPartition, messages::OffsetFetchRequest};
use ottla_testkit::{Cluster, Release};

use crate::{config, connect};

#[tokio::test(start_paused = true)]
async fn ids_are_used_when_all_are_known_and_the_broker_takes_them() {
    for (release, knows_both, by_id) in
        [(Release::V4_4, true, true), (Release::V4_4, false, false), (Release::V3_9, true, false)]
    {
        let cluster = Cluster::builder().release(release).start();
        let mut ids = ["orders", "refunds"].map(|topic| cluster.create_topic(topic, 1));
        if !knows_both {
            ids[1] = TopicId::default();
        }
        cluster.group("billing").set_committed("orders", 0, 7);
        cluster.group("billing").set_committed("refunds", 0, 8);
        let (cache, _task) = connect(config(&cluster)).await;

        let names = ["orders", "refunds"].map(|topic| TopicPartition::new(topic, 0));
        let mut coordinator = Coordinator::new(&cache, CoordinatorKey::Group("billing".into()), "");
        let answers = coordinator.committed_by_id(names.iter().zip(ids)).await.unwrap();
        assert_eq!(names.map(|name| answers.get(&name).unwrap().unwrap().offset()), [7, 8]);
        let mut log = cluster.request_log().into_iter();
        let sent = log.find(|request| request.body::<OffsetFetchRequest>().is_some()).unwrap();
        assert_eq!(sent.version == 10, by_id);
    }
}

#[tokio::test(start_paused = true)]
async fn the_id_of_a_deleted_topic_gets_no_offset_and_prompts_a_refresh() {
    let cluster = Cluster::builder().release(Release::V4_4).start();
    let old = cluster.create_topic("orders", 1);
    let (cache, _task) = connect(config(&cluster)).await;
    cluster.recreate_topic("orders", 1);
    cluster.group("billing").set_committed("orders", 0, 7);

    let (name, start) = (TopicPartition::new("orders", 0), tokio::time::Instant::now());
    let seen = cache.with_metadata(|metadata| metadata.last_refresh());
    let mut coordinator = Coordinator::new(&cache, CoordinatorKey::Group("billing".into()), "");
    let answers = coordinator.committed_by_id([(&name, old)]).await.unwrap();
    assert!(matches!(answers.get(&name), Err(Failure::Retriable(_))));
    cache.until_metadata(|metadata| (metadata.last_refresh() > seen).then_some(())).await;
    assert!(start.elapsed().as_secs() < 1);
}
