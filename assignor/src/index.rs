//! Members, topics and partitions as dense integers, so that the work on a large group is done on
//! arrays, and once for all members or topics that are alike.

use std::{cmp::Ordering, collections::BTreeMap, ops::Range};

use crate::{ClusterView, GroupAssignment, Member, TopicPartition, TopicView};

/// In a table of members by partition: no member.
pub(crate) const NOBODY: u32 = u32::MAX;

/// Numbers the members in Java's order, and the partitions by topic and then number.
pub(crate) struct Index<'a> {
    pub(crate) members: Vec<&'a Member>,
    /// Those that have partitions.
    pub(crate) topics: Vec<&'a TopicView>,
    /// Each topic's first partition, and then the total.
    starts: Vec<usize>,
}

/// Members that subscribe to the same topics.
pub(crate) struct Cohort {
    pub(crate) members: Vec<usize>,
    pub(crate) topics: Vec<usize>,
}

/// Topics that have the same subscribers, and at least one.
pub(crate) struct Bundle {
    pub(crate) topics: Vec<usize>,
    pub(crate) cohorts: Vec<usize>,
}

impl Bundle {
    /// The subscribers, in order.
    pub(crate) fn members(&self, cohorts: &[Cohort]) -> Vec<usize> {
        let mut members: Vec<_> =
            self.cohorts.iter().flat_map(|&cohort| &cohorts[cohort].members).copied().collect();
        members.sort_unstable();
        members
    }
}

impl<'a> Index<'a> {
    pub(crate) fn new(cluster: &'a ClusterView, members: &'a [Member]) -> Self {
        let mut members: Vec<_> = members.iter().collect();
        members.sort_by(|a, b| java_order(a, b));
        let topics: Vec<_> = cluster.topics().filter(|topic| topic.partition_count() > 0).collect();
        let mut starts = vec![0];
        for (nth, topic) in topics.iter().enumerate() {
            starts.push(starts[nth] + topic.partition_count());
        }
        Self { members, topics, starts }
    }

    pub(crate) fn partition_count(&self) -> usize {
        self.starts[self.topics.len()]
    }

    pub(crate) fn partitions_of(&self, topic: usize) -> Range<usize> {
        self.starts[topic]..self.starts[topic + 1]
    }

    pub(crate) fn members_by_id(&self) -> BTreeMap<&'a str, usize> {
        self.members.iter().enumerate().map(|(number, member)| (member.id(), number)).collect()
    }

    pub(crate) fn cursor(&self) -> Cursor<'_> {
        Cursor { index: self, topic: 0 }
    }

    pub(crate) fn cohorts(&self) -> Vec<Cohort> {
        let mut by_topics = BTreeMap::<_, Vec<_>>::new();
        for (number, member) in self.members.iter().enumerate() {
            by_topics.entry(member.topic_list()).or_default().push(number);
        }
        let cohorts = by_topics.into_iter().map(|(names, members)| {
            let mut cursor = self.cursor();
            Cohort { members, topics: names.iter().filter_map(|name| cursor.topic(name)).collect() }
        });
        cohorts.collect()
    }

    pub(crate) fn bundles(&self, cohorts: &[Cohort]) -> Vec<Bundle> {
        let mut subscribers = vec![Vec::new(); self.topics.len()];
        for (number, cohort) in cohorts.iter().enumerate() {
            cohort.topics.iter().for_each(|&topic| subscribers[topic].push(number));
        }
        let mut by_subscribers = BTreeMap::<_, Vec<_>>::new();
        for (topic, cohorts) in subscribers.into_iter().enumerate() {
            if !cohorts.is_empty() {
                by_subscribers.entry(cohorts).or_default().push(topic);
            }
        }
        by_subscribers.into_iter().map(|(cohorts, topics)| Bundle { topics, cohorts }).collect()
    }

    /// Turns a table of owners by partition into a plan that names every member.
    pub(crate) fn plan(&self, owners: &[u32]) -> GroupAssignment {
        let mut loads = vec![0; self.members.len()];
        for &owner in owners.iter().filter(|&&owner| owner != NOBODY) {
            loads[owner as usize] += 1;
        }
        // Sorted as integers first: cloning a name is an atomic operation, which would wait for
        // each of these scattered writes to miss the cache.
        let mut shares: Vec<_> = loads.into_iter().map(Vec::with_capacity).collect();
        for topic in 0..self.topics.len() {
            for (number, &owner) in (0..).zip(&owners[self.partitions_of(topic)]) {
                if owner != NOBODY {
                    shares[owner as usize].push((topic as u32, number));
                }
            }
        }
        let mut plan = GroupAssignment::new();
        for (member, share) in self.members.iter().zip(shares) {
            let named =
                |&(topic, number): &(u32, i32)| self.topics[topic as usize].partition(number);
            plan.assign_all(member.id(), share.iter().map(named));
        }
        plan
    }
}

/// Looks names up, in constant time while they come in order and without gaps.
pub(crate) struct Cursor<'a> {
    index: &'a Index<'a>,
    topic: usize,
}

impl Cursor<'_> {
    pub(crate) fn topic(&mut self, name: &str) -> Option<usize> {
        let topics = &self.index.topics;
        let near = [self.topic + 1, self.topic];
        self.topic = near
            .into_iter()
            .find(|&topic| topics.get(topic).is_some_and(|topic| topic.name() == name))
            .or_else(|| topics.binary_search_by(|topic| topic.name().cmp(name)).ok())?;
        Some(self.topic)
    }

    /// The numbers of the partition's topic and of the partition itself, if it exists.
    pub(crate) fn partition(&mut self, partition: &TopicPartition) -> Option<(usize, usize)> {
        let topic = self.topic(partition.topic())?;
        let number = usize::try_from(partition.partition()).ok()?;
        Some((topic, self.index.partitions_of(topic).nth(number)?))
    }
}

/// Static members first, by instance id, and then the rest by member id. Java compares UTF-16.
fn java_order(a: &Member, b: &Member) -> Ordering {
    let compare = |a: &str, b: &str| a.encode_utf16().cmp(b.encode_utf16());
    match (a.instance_id(), b.instance_id()) {
        (Some(a), Some(b)) => compare(a, b),
        (Some(_), None) => Ordering::Less,
        (None, Some(_)) => Ordering::Greater,
        (None, None) => compare(a.id(), b.id()),
    }
}
