use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::{
    AssignError, Assignor, ClusterView, GroupAssignment, Member, TopicView,
    cluster::racks_matter,
    index::{Index, NOBODY},
};

/// `range`: cuts each topic into one run of partitions for each subscriber. Its plans are the same
/// as Java's.
///
/// Topics with the same subscribers and partition count are cut alike, so a member can join them
/// by key. The first members get the odd partitions of every topic, so counts can be far apart.
/// Where members and replicas have racks, members get partitions from their own rack first
/// (KIP-881). It is eager.
///
/// ```
/// use ottla_assignor::{Assignor, ClusterView, Member, RangeAssignor};
///
/// let cluster = ClusterView::new().with_topic("t", 3).with_topic("u", 3);
/// let members = ["a", "b"].map(|id| Member::new(id, ["t", "u"]));
/// let plan = RangeAssignor.assign(&cluster, &members)?;
/// assert_eq!(plan.to_string(), "a: {t[0-1], u[0-1]}\nb: {t[2], u[2]}");
/// # Ok::<(), ottla_assignor::AssignError>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct RangeAssignor;

impl Assignor for RangeAssignor {
    fn name(&self) -> &str {
        "range"
    }

    fn assign(
        &self,
        cluster: &ClusterView,
        members: &[Member],
    ) -> Result<GroupAssignment, AssignError> {
        let index = Index::new(cluster, members);
        let cohorts = index.cohorts();
        let bundles = index.bundles(&cohorts);
        let subscribers: Vec<_> = bundles
            .iter()
            .map(|bundle| Subscribers::new(&index, bundle.members(&cohorts)))
            .collect();
        // One topic that gains from racks turns matching on for all co-partitioned topics.
        let any_gains = bundles.iter().zip(&subscribers).any(|(bundle, subscribers)| {
            bundle.topics.iter().any(|&topic| subscribers.gain_from_racks(index.topics[topic]))
        });

        let mut owners = vec![NOBODY; index.partition_count()];
        for (bundle, subscribers) in bundles.iter().zip(&subscribers) {
            let mut by_count = BTreeMap::<_, Vec<_>>::new();
            for &topic in &bundle.topics {
                by_count.entry(index.topics[topic].partition_count()).or_default().push(topic);
            }
            for (count, topics) in by_count {
                let views: Vec<_> = topics.iter().map(|&topic| index.topics[topic]).collect();
                let mut cut = Cut::new(subscribers, count);
                match views[..] {
                    [topic] if subscribers.gain_from_racks(topic) => cut.match_by_member(topic),
                    [_, _, ..] if any_gains && !subscribers.racks.is_empty() => {
                        cut.match_by_partition(&views);
                    }
                    _ => {}
                }
                cut.fill();
                for topic in topics {
                    owners[index.partitions_of(topic)].copy_from_slice(&cut.owners);
                }
            }
        }
        Ok(index.plan(&owners))
    }
}

/// A topic's subscribers, in order. A member's place in that order is its seat.
struct Subscribers<'a> {
    members: Vec<usize>,
    rack_of: Vec<Option<&'a str>>,
    racks: BTreeSet<&'a str>,
}

impl<'a> Subscribers<'a> {
    fn new(index: &Index<'a>, members: Vec<usize>) -> Self {
        let rack_of: Vec<_> = members.iter().map(|&member| index.members[member].rack()).collect();
        Self { members, racks: rack_of.iter().flatten().copied().collect(), rack_of }
    }

    fn gain_from_racks(&self, topic: &TopicView) -> bool {
        racks_matter([topic].into_iter(), |rack| self.racks.contains(rack))
    }
}

/// The owner of each partition number, for topics with the same subscribers and partition count.
struct Cut<'a> {
    subscribers: &'a Subscribers<'a>,
    owners: Vec<u32>,
    taken: Vec<usize>,
    /// Every seat gets `base` partitions, and the first `extras` to ask get one more.
    base: usize,
    extras: usize,
}

impl<'a> Cut<'a> {
    fn new(subscribers: &'a Subscribers<'a>, partitions: usize) -> Self {
        let seats = subscribers.members.len();
        Self {
            subscribers,
            owners: vec![NOBODY; partitions],
            taken: vec![0; seats],
            base: partitions / seats,
            extras: partitions % seats,
        }
    }

    /// Once false for a seat it stays false.
    fn has_room(&self, seat: usize) -> bool {
        self.taken[seat] < self.base + usize::from(self.extras > 0)
    }

    fn give(&mut self, partition: usize, seat: usize) {
        self.owners[partition] = self.subscribers.members[seat] as u32;
        self.taken[seat] += 1;
        if self.taken[seat] > self.base {
            self.extras -= 1;
        }
    }

    /// Gives a seat the free partitions among `candidates` until it is full.
    fn take(&mut self, seat: usize, mut candidates: impl Iterator<Item = usize>) {
        while self.has_room(seat)
            && let Some(partition) = candidates.find(|&at| self.owners[at] == NOBODY)
        {
            self.give(partition, seat);
        }
    }

    /// Members in turn take the lowest free partitions on their rack, or anywhere if they have none.
    fn match_by_member(&mut self, topic: &TopicView) {
        let mut unseen = BTreeMap::new();
        for (seat, &rack) in self.subscribers.rack_of.iter().enumerate() {
            let unseen = unseen.entry(rack).or_insert(0..self.owners.len());
            let is_near = |&at: &usize| rack.is_none_or(|rack| topic.has_replica_on(at, rack));
            self.take(seat, unseen.filter(is_near));
        }
    }

    /// Each partition number goes to the first member with room whose rack has it in every topic.
    fn match_by_partition(&mut self, topics: &[&TopicView]) {
        let mut queues = BTreeMap::<_, VecDeque<_>>::new();
        for (seat, &rack) in self.subscribers.rack_of.iter().enumerate() {
            queues.entry(rack).or_default().push_back(seat);
        }
        for partition in 0..self.owners.len() {
            let racks = topics[0]
                .replica_racks(partition as i32)
                .filter(|rack| topics.iter().all(|topic| topic.has_replica_on(partition, rack)));
            let seats = racks.map(Some).chain([None]).filter_map(|rack| {
                let queue = queues.get_mut(&rack)?;
                while queue.front().is_some_and(|&seat| !self.has_room(seat)) {
                    queue.pop_front();
                }
                queue.front().copied()
            });
            if let Some(seat) = seats.min() {
                self.give(partition, seat);
            }
        }
    }

    fn fill(&mut self) {
        let mut unseen = 0..self.owners.len();
        for seat in 0..self.taken.len() {
            self.take(seat, &mut unseen);
        }
    }
}
