//! Sticky assignment of whole sets of partitions. Each set stands in as one partition of one topic,
//! and the plan for those is then spelled out.

use std::{cmp::Reverse, collections::BTreeMap};

use crate::{
    AssignError, Assignor, ClusterView, GroupAssignment, Member, RebalanceProtocol, TopicPartition,
    TopicView, claims::Claims, hold_back, index::Index, sticky::best_owners,
};

/// `copartitioned-sticky`: like [`CooperativeStickyAssignor`](crate::CooperativeStickyAssignor), but
/// partitions with the same number go to the same member, which can then join them by key.
///
/// That holds among topics that have the same number of partitions and the same subscribers, as it
/// does under [`RangeAssignor`](crate::RangeAssignor). Such a set of partitions counts as one for
/// balance, and moves as one. A rack is near a set if it holds a replica of all of it.
///
/// Other clients have no assignor of this name, so every member must be ottla's.
///
/// ```
/// use ottla_assignor::{Assignor, ClusterView, CopartitionedStickyAssignor, Member};
///
/// let cluster = ClusterView::new().with_topic("orders", 3).with_topic("payments", 3);
/// let members = ["a", "b"].map(|id| Member::new(id, ["orders", "payments"]));
/// let plan = CopartitionedStickyAssignor.assign(&cluster, &members)?;
/// assert_eq!(plan.to_string(), "a: {orders[0,2], payments[0,2]}\nb: {orders[1], payments[1]}");
/// # Ok::<(), ottla_assignor::AssignError>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct CopartitionedStickyAssignor;

impl Assignor for CopartitionedStickyAssignor {
    fn name(&self) -> &str {
        "copartitioned-sticky"
    }

    fn protocol(&self) -> RebalanceProtocol {
        RebalanceProtocol::Cooperative
    }

    fn assign(
        &self,
        cluster: &ClusterView,
        members: &[Member],
    ) -> Result<GroupAssignment, AssignError> {
        let index = Index::new(cluster, members);
        let claims = Claims::new(&index);
        // Where a partition is in `claims`.
        let place = |partition: &TopicPartition| Some(index.cursor().partition(partition)?.1);

        let families = families(cluster, &index.members);
        let mut view = ClusterView::new();
        let mut topics = vec![Vec::new(); members.len()];
        let mut owned = vec![Vec::new(); members.len()];
        for (&name, family) in &families {
            let numbers = 0..family.topics[0].partition_count() as i32;
            view = view.with_topic_on_racks(name, numbers.clone().map(|n| family.racks(n)));
            family.subscribers.iter().for_each(|&member| topics[member].push(name));
            for number in numbers {
                let owners = family.set(number).filter_map(|it| claims.owner(place(&it)?));
                if let Some(owner) = most_frequent(owners) {
                    owned[owner].push(TopicPartition::new(name, number));
                }
            }
        }
        let stand_ins: Vec<_> = (index.members.iter().zip(topics).zip(owned))
            .map(|((member, topics), owned)| {
                let rack = member.rack().unwrap_or_default();
                Member::new(member.id(), topics).with_rack(rack).with_owned(owned, 0)
            })
            .collect();

        let sets = Index::new(&view, &stand_ins);
        let sets = sets.plan(&best_owners(&sets, &Claims::new(&sets)));
        let mut plan = GroupAssignment::new();
        for (member, share) in sets.iter() {
            let partitions = share.iter().flat_map(|it| families[it.topic()].set(it.partition()));
            plan.assign_all(member, partitions);
        }
        hold_back(cluster, members, &mut plan);
        Ok(plan)
    }
}

/// Topics whose partitions of one number stay together. There is at least one.
struct Family<'a> {
    topics: Vec<&'a TopicView>,
    subscribers: Vec<usize>,
}

impl Family<'_> {
    fn set(&self, number: i32) -> impl Iterator<Item = TopicPartition> {
        self.topics.iter().map(move |topic| topic.partition(number))
    }

    fn racks(&self, number: i32) -> impl Iterator<Item = &str> {
        let holds_all = move |rack: &&str| {
            self.topics.iter().all(|it| it.has_replica_on(number as usize, rack))
        };
        self.topics[0].replica_racks(number).filter(holds_all)
    }
}

/// Each by the name of its first topic.
fn families<'a>(cluster: &'a ClusterView, members: &[&Member]) -> BTreeMap<&'a str, Family<'a>> {
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    for topic in cluster.topics() {
        let subscribers: Vec<_> =
            (0..members.len()).filter(|&at| members[at].subscribes_to(topic.name())).collect();
        alike.entry((topic.partition_count(), subscribers)).or_default().push(topic);
    }
    let named = |((_, subscribers), topics): (_, Vec<&'a TopicView>)| {
        (topics[0].name(), Family { topics, subscribers })
    };
    alike.into_iter().map(named).collect()
}

/// The lowest of them, if several are as frequent.
fn most_frequent(members: impl Iterator<Item = usize>) -> Option<usize> {
    let mut counts = BTreeMap::<_, usize>::new();
    members.for_each(|member| *counts.entry(member).or_default() += 1);
    counts.into_iter().min_by_key(|&(_, count)| Reverse(count)).map(|(member, _)| member)
}
