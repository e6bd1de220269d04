//! One share group of ottla, Java and franz-go, under traffic, while members and brokers are killed.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use futures_util::future::try_join_all;
use ottla_interop::*;

use super::{
    members::{Kind, ShareMember},
    *,
};
use crate::cluster::on_three_brokers;

on_three_brokers! { nothing_is_lost_or_delivered_after_its_confirmation }

/// Its one partition's leader stores the state of every share group.
const STATE: &str = "__share_group_state";

async fn nothing_is_lost_or_delivered_after_its_confirmation(kafka: &Kafka) -> Result<()> {
    let (admin, topic) = (kafka.admin(), kafka.topic("jobs", 6).await?);
    let group = group(kafka, &[("share.delivery.count.limit", "10")]).await?;
    let traffic = kafka.traffic(&topic, 300).await?;
    let start = |kind| ShareMember::start(kind, kafka, &group, &topic);
    let kinds = [Kind::Ottla, Kind::Java, Kind::FranzGo, Kind::Ottla];
    let mut members = try_join_all(kinds.map(start)).await?;
    all_work(&members).await?;

    // The last member stays throughout.
    let mut killed = Vec::new();
    for member in &mut members[..3] {
        member.kill().await?;
        killed.push(std::mem::replace(member, start(member.kind).await?));
    }
    all_work(&members).await?;

    admin.in_sync(STATE).await?;
    let coordinator = admin.partition(STATE, 0).await?.leader.expect("a leader");
    for broker in [coordinator, coordinator % 3 + 1] {
        kafka.broker(broker).kill().await?;
        eventually("new leaders", || async {
            let partitions = admin.describe_topic(&topic).await?;
            Ok(partitions.iter().all(|it| it.leader.is_some_and(|leader| leader != broker)))
        })
        .await?;
        all_work(&members).await?;
        kafka.broker(broker).start().await?;
        for topic in [&topic, STATE, "__consumer_offsets"] {
            admin.in_sync(topic).await?;
        }
    }
    all_work(&members).await?;

    let written = traffic.stop().await?;
    let written =
        written.iter().flat_map(|(it, offsets)| offsets.iter().map(|&at| (it.partition, at)));
    let written = BTreeSet::from_iter(written);
    let everyone: Vec<_> = members.iter().chain(&killed).collect();
    eventually("every record", || async {
        Ok(written.is_subset(&Fates::of(&everyone).consumed()))
    })
    .await?;
    // Records whose acks had failed may be yet to come again. Whoever stops last takes those.
    try_join_all(members[..3].iter().map(ShareMember::stop)).await?;
    let traffic = kafka.traffic(&topic, 300).await?;
    members[3].works().await?;
    drop(traffic.stop().await?);
    let ends = admin.end_offsets(&topic).await?;
    eventually("the end of each partition", || async {
        let confirmed = Fates::of(&members[3..].iter().collect::<Vec<_>>()).confirmed;
        Ok(ends.iter().all(|(&partition, end)| confirmed.contains_key(&(partition, end - 1))))
    })
    .await?;
    members[3].stop().await?;

    let fates = Fates::of(&everyone);
    for (record, &(confirmed_at, kind)) in &fates.confirmed {
        let later = fates.deliveries[record].iter().find(|(at, _)| *at > confirmed_at);
        assert_eq!(later, None, "{record:?} was confirmed to {kind:?} at {confirmed_at}");
    }
    // A record that was never confirmed may have had its ack in flight at a kill. It was not dropped
    // for want of deliveries, since it had few, and the broker has finished with it.
    assert!(fates.deliveries.values().all(|deliveries| deliveries.len() <= 5));
    assert_eq!(unfinished(kafka, &group, &topic).await?, []);
    let again = fates.deliveries.values().filter(|deliveries| deliveries.len() > 1).count();
    let (all, confirmed) = (fates.deliveries.len(), fates.confirmed.len());
    println!("{all} records, {confirmed} confirmed, {again} delivered more than once");
    Ok(())
}

async fn all_work(members: &[ShareMember]) -> Result<()> {
    try_join_all(members.iter().map(ShareMember::works)).await.map(drop)
}

/// By partition and offset: when each record was delivered, when an ack of it was first confirmed,
/// and to whom.
#[derive(Default)]
struct Fates {
    deliveries: BTreeMap<(i32, i64), Vec<(u64, Kind)>>,
    confirmed: BTreeMap<(i32, i64), (u64, Kind)>,
}

impl Fates {
    fn of(members: &[&ShareMember]) -> Self {
        let events = members.iter().flat_map(|it| it.events().into_iter().map(|e| (e, it.kind)));
        let (mut events, mut fates) = (Vec::from_iter(events), Self::default());
        events.sort_by_key(|(event, _)| event.timestamp);
        for (event, kind) in events {
            for record in event.records() {
                if event.name == "records_consumed" {
                    fates.deliveries.entry(record).or_default().push((event.timestamp, kind));
                } else if event.success {
                    fates.confirmed.entry(record).or_insert((event.timestamp, kind));
                }
            }
        }
        fates
    }

    fn consumed(&self) -> BTreeSet<(i32, i64)> {
        self.deliveries.keys().copied().collect()
    }
}
