//! One share group of ottla, Java and franz-go, under traffic, while members and brokers are killed.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
    time::UNIX_EPOCH,
};

use anyhow::Result;
use futures_util::future::try_join_all;
use ottla_consumer::{BoxError, Processor};
use ottla_interop::*;
use tokio::sync::oneshot;

use super::{
    members::{Kind, ShareMember},
    *,
};
use crate::cluster::on_three_brokers;

on_three_brokers! { nothing_is_lost_or_delivered_after_its_confirmation }

/// Its one partition's leader stores the state of every share group.
const STATE: &str = "__share_group_state";

async fn nothing_is_lost_or_delivered_after_its_confirmation(kafka: &Kafka) -> Result<()> {
    // The first build takes long, and no backlog should pile up meanwhile.
    cache::go("share-member").await?;
    let (admin, topic) = (kafka.admin(), kafka.topic("jobs", 6).await?);
    let limit = [("share.delivery.count.limit", "10")];
    let (group, other_group) = (group(kafka, &limit).await?, group(kafka, &limit).await?);
    let start = |kind| ShareMember::start(kind, kafka, &group, &topic);
    let kinds = [Kind::Ottla, Kind::Java, Kind::FranzGo, Kind::Ottla];
    let mut members = try_join_all(kinds.map(start)).await?;
    let traffic = kafka.traffic(&topic, 100).await?;
    all_work(&members).await?;

    // In a group of its own, a processor with the default `on_error` must get through the same faults.
    let handled = Arc::new(Mutex::new(BTreeSet::new()));
    let processor = Processor::with_state(Arc::clone(&handled), |handled, job, _| {
        handled.lock().unwrap().insert((job.partition(), job.offset()));
        async { Ok::<_, BoxError>(()) }
    });
    let (stop, stopped) = oneshot::channel::<()>();
    let consumer = member(config(kafka, &other_group), &topic).await?;
    let processor = tokio::spawn(processor.run_share_group(consumer, stopped));

    // The last member stays throughout.
    let mut killed = Vec::new();
    for member in &mut members[..3] {
        member.kill().await?;
        killed.push(std::mem::replace(member, start(member.kind).await?));
    }
    all_work(&members).await?;

    admin.in_sync(STATE).await?;
    let coordinator = admin.partition(STATE, 0).await?.leader.expect("a leader");
    let mut outages = Vec::new();
    for broker in [coordinator, coordinator % 3 + 1] {
        let killed_at = now()?;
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
        outages.push(killed_at..now()?);
    }
    all_work(&members).await?;

    let mut written = BTreeSet::new();
    for (partition, offsets) in traffic.stop().await? {
        written.extend(offsets.into_iter().map(|offset| (partition.partition, offset)));
    }
    let everyone: Vec<_> = members.iter().chain(&killed).collect();
    eventually("every record", || async {
        let is_handled = processor.is_finished() || written.is_subset(&handled.lock().unwrap());
        Ok(is_handled && written.is_subset(&Fates::of(&everyone).consumed()))
    })
    .await?;
    drop(stop);
    processor.await??;
    try_join_all(members.iter().map(ShareMember::stop)).await?;

    let fates = Fates::of(&everyone);
    for (record, &(confirmed_at, kind)) in &fates.confirmed {
        // Java and franz-go fetch ahead, and may hand out what they had from a broker that has died.
        let may_be_stale = outages.iter().any(|outage| outage.contains(&confirmed_at));
        let mut later = fates.deliveries[record].iter().filter(|(at, _)| *at > confirmed_at);
        let later = later.find(|(_, to)| *to == Kind::Ottla || !may_be_stale);
        assert_eq!(later, None, "{record:?} was confirmed to {kind:?} at {confirmed_at}");
    }
    // A record without a confirmation had its ack cut off by a kill. None was near the delivery limit,
    // so either that ack counted, or the record is still there to be accepted now.
    assert!(fates.deliveries.values().all(|deliveries| deliveries.len() <= 5));
    let left = unfinished(kafka, &group, &topic).await?;
    assert_eq!(left.iter().find(|record| fates.confirmed.contains_key(record)), None);
    let again = fates.deliveries.values().filter(|deliveries| deliveries.len() > 1).count();
    let (all, confirmed, left) = (fates.deliveries.len(), fates.confirmed.len(), left.len());
    println!(
        "{all} records: {confirmed} confirmed, {again} delivered again, {left} left at the end"
    );
    Ok(())
}

/// The clock of the members' events.
fn now() -> Result<u64> {
    Ok(UNIX_EPOCH.elapsed()?.as_millis().try_into()?)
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
