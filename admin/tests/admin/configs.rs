use ottla_admin::{Admin, ConfigChange, ConfigResource, ErrorCode as E, NewTopic};

use crate::support::*;

/// The settings that are set on the resource itself.
async fn own(admin: &Admin, resource: &ConfigResource) -> Vec<String> {
    let entries = values(admin.describe_configs([resource.clone()]).await).remove(0).into_iter();
    let own = entries.filter(|(_, entry)| !entry.is_inherited);
    own.map(|(name, entry)| format!("{name}={}", entry.value.unwrap())).collect()
}

#[tokio::test(start_paused = true)]
async fn a_change_to_a_topic_leaves_its_other_settings_alone() {
    let cluster = cluster();
    let (admin, topic) = (connect(&cluster).await, ConfigResource::Topic("t".into()));
    let new = NewTopic::new("t").config("cleanup.policy", "compact").config("segment.ms", "1");
    values(admin.create_topics([new]).await);
    let changes = [
        ConfigChange::set(ConfigResource::Topic("missing".into()), "retention.ms", "5"),
        ConfigChange::set(topic.clone(), "retention.ms", "5"),
        ConfigChange::delete(topic.clone(), "segment.ms"),
    ];
    assert_eq!(codes(admin.alter_configs(changes).await), [E::UNKNOWN_TOPIC_OR_PARTITION, E::NONE]);
    assert_eq!(own(&admin, &topic).await, ["cleanup.policy=compact", "retention.ms=5"]);
}

#[tokio::test(start_paused = true)]
async fn the_changes_to_a_group_succeed_or_fail_together() {
    let cluster = cluster();
    let (admin, group) = (connect(&cluster).await, ConfigResource::Group("jobs".into()));
    let good = ConfigChange::set(group.clone(), "share.auto.offset.reset", "earliest");
    let bad = ConfigChange::set(group.clone(), "share.delivery.count.limit", "many");
    assert_eq!(codes(admin.alter_configs([good.clone(), bad]).await), [E::INVALID_CONFIG]);
    assert!(own(&admin, &group).await.is_empty());
    values(admin.alter_configs([good]).await);
    assert_eq!(own(&admin, &group).await, ["share.auto.offset.reset=earliest"]);
    values(
        admin.alter_configs([ConfigChange::delete(group.clone(), "share.auto.offset.reset")]).await,
    );
    assert!(own(&admin, &group).await.is_empty());
}
