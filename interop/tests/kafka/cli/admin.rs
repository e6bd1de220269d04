//! Topics and settings through `ottla-admin`, on the newest and the oldest Kafka.

use anyhow::Result;
use ottla_admin::{
    Admin, AdminConfig, ConfigChange, ConfigResource, Error, ErrorCode, NewTopic, Results,
    TopicPartition,
};
use ottla_interop::{eventually, unique};
use serde_json::json;

use super::*;

fn only<K: Ord, T>(mut results: Results<K, T>) -> Result<T, Error> {
    assert_eq!(results.len(), 1);
    results.pop_first().unwrap().1
}

async fn has_settings(kafka: &Kafka, topic: &str, expected: Value) -> Result<()> {
    let describe = format!("topics describe {topic}");
    eventually("the settings", || async {
        Ok(json(kafka, &describe).await?[0]["configs"] == expected)
    })
    .await
}

async fn life_of_a_topic(kafka: &Kafka, can_alter: bool) -> Result<()> {
    let (admin, name) = (Admin::connect(AdminConfig::new(kafka.address())).await?, unique("admin"));
    let new = NewTopic::new(&name).partitions(2).replication_factor(1);
    let refusal = only(admin.create_topics([new.clone().config("retention.ms", "soon")]).await);
    assert!(refusal.unwrap_err().to_string().contains("retention.ms"));
    only(admin.create_topics([new.clone().config("cleanup.policy", "compact")]).await)?;
    let again = only(admin.create_topics([new]).await).unwrap_err();
    assert_eq!(again.code(), Some(ErrorCode::TOPIC_ALREADY_EXISTS));
    has_settings(kafka, &name, json!({ "cleanup.policy": "compact" })).await?;

    only(admin.create_partitions([(&name, 3)]).await)?;
    let last = TopicPartition::new(name.as_str(), 2);
    eventually("growth", || async { Ok(only(admin.end_offsets([&last]).await)? == 0) }).await?;
    assert_eq!(kafka.admin().describe_topic(&name).await?.len(), 3);

    let topic = ConfigResource::Topic(name.clone());
    let changes = [
        ConfigChange::set(topic.clone(), "retention.ms", "7000"),
        ConfigChange::delete(topic, "cleanup.policy"),
    ];
    match only(admin.alter_configs(changes).await) {
        Ok(()) if can_alter => {
            has_settings(kafka, &name, json!({ "retention.ms": "7000" })).await?
        }
        Err(Error::UnsupportedBroker { .. }) if !can_alter => {}
        other => panic!("{other:?}"),
    }

    let group = unique("admin");
    json(kafka, &format!("reset {group} {name} --to end --execute")).await?;
    assert_eq!(kafka.admin().committed_offsets(&group, &name).await?.len(), 3);
    assert_eq!(json(kafka, &format!("lag {group}")).await?.len(), 3);
    only(admin.delete_groups([&group]).await)?;
    assert!(matches!(admin.group_offsets(&group).await, Err(Error::UnknownGroup { .. })));

    only(admin.delete_topics([&name]).await)?;
    eventually("the deletion", || async { Ok(!kafka.admin().topics().await?.contains(&name)) })
        .await
}

#[tokio::test]
async fn a_topic_is_created_grown_changed_and_deleted() -> Result<()> {
    life_of_a_topic(kafka().await?, true).await
}

#[tokio::test]
async fn the_oldest_kafka_lacks_only_changes_to_settings() -> Result<()> {
    life_of_a_topic(&Kafka::builder().version(Version::V2_1).start().await?, false).await
}
