use std::{collections::BTreeMap, sync::Arc};

use crate::TopicPartition;

/// The topics that a group subscribes to, as the leader's metadata has them.
///
/// ```
/// use ottla_assignor::ClusterView;
///
/// let cluster = ClusterView::new()
///     .with_topic("orders", 12)
///     .with_topic_on_racks("refunds", [["a", "b"], ["b", "c"]]);
/// assert_eq!(cluster.partitions().count(), 14);
/// assert!(cluster.topic("refunds").unwrap().replica_racks(1).eq(["b", "c"]));
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[doc(alias = "Cluster")]
pub struct ClusterView {
    topics: BTreeMap<Arc<str>, TopicView>,
}

impl ClusterView {
    /// A cluster without topics.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds or replaces a topic whose replicas' racks are not known.
    ///
    /// # Panics
    ///
    /// If there are more partitions than an `i32` can number.
    #[must_use]
    pub fn with_topic(self, name: impl Into<Arc<str>>, partitions: usize) -> Self {
        self.with(name.into(), partitions, Vec::new(), Vec::new())
    }

    /// Adds or replaces a topic, given for each partition in turn the racks that hold its replicas.
    ///
    /// # Panics
    ///
    /// If there are more partitions than an `i32` can number.
    #[must_use]
    pub fn with_topic_on_racks(
        self,
        name: impl Into<Arc<str>>,
        partitions: impl IntoIterator<Item: IntoIterator<Item: AsRef<str>>>,
    ) -> Self {
        let mut ids = BTreeMap::new();
        let mut rack_sets = Vec::new();
        let mut rack_set_of = Vec::new();
        for racks in partitions {
            let mut racks: Vec<Box<str>> = racks.into_iter().map(|r| r.as_ref().into()).collect();
            racks.sort_unstable();
            racks.dedup();
            rack_set_of.push(*ids.entry(racks).or_insert_with_key(|racks| {
                rack_sets.push(racks.clone());
                rack_sets.len() - 1
            }));
        }
        let count = rack_set_of.len();
        if rack_sets.iter().all(Vec::is_empty) {
            return self.with_topic(name, count);
        }
        self.with(name.into(), count, rack_sets, rack_set_of)
    }

    /// The topics, in order of name.
    pub fn topics(&self) -> impl ExactSizeIterator<Item = &TopicView> + Clone {
        self.topics.values()
    }

    /// The topic of that name, if it exists.
    pub fn topic(&self, name: &str) -> Option<&TopicView> {
        self.topics.get(name)
    }

    /// Every partition of every topic, in order.
    pub fn partitions(&self) -> impl Iterator<Item = TopicPartition> + Clone {
        self.topics().flat_map(TopicView::partitions)
    }

    fn with(
        mut self,
        name: Arc<str>,
        count: usize,
        rack_sets: Vec<Vec<Box<str>>>,
        rack_set_of: Vec<usize>,
    ) -> Self {
        let count = i32::try_from(count).expect("a topic has at most i32::MAX partitions");
        self.topics.insert(name.clone(), TopicView { name, count, rack_sets, rack_set_of });
        self
    }
}

/// One topic of a [`ClusterView`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicView {
    name: Arc<str>,
    count: i32,
    /// The distinct sets of racks, each sorted, and each partition's. Both are empty without racks.
    rack_sets: Vec<Vec<Box<str>>>,
    rack_set_of: Vec<usize>,
}

impl TopicView {
    /// The topic's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// How many partitions the topic has.
    #[doc(alias = "partitionCountForTopic")]
    pub fn partition_count(&self) -> usize {
        self.count as usize
    }

    /// The topic's partitions, in order.
    pub fn partitions(&self) -> impl ExactSizeIterator<Item = TopicPartition> + Clone {
        (0..self.count).map(|number| self.partition(number))
    }

    /// The racks that hold a replica of `partition`, in order. Empty if none is known.
    pub fn replica_racks(&self, partition: i32) -> impl ExactSizeIterator<Item = &str> + Clone {
        let set = usize::try_from(partition).ok().and_then(|at| self.rack_set_of.get(at));
        set.map_or(&[][..], |&set| &self.rack_sets[set]).iter().map(AsRef::as_ref)
    }

    pub(crate) fn partition(&self, number: i32) -> TopicPartition {
        TopicPartition::new(self.name.clone(), number)
    }

    pub(crate) fn has_replica_on(&self, partition: usize, rack: &str) -> bool {
        self.replica_racks(partition as i32).any(|replica| replica == rack)
    }

    /// The distinct sets of racks that the topic's partitions are on.
    pub(crate) fn rack_sets(&self) -> &[Vec<Box<str>>] {
        const UNKNOWN: &[Vec<Box<str>>] = &[Vec::new()];
        if self.rack_sets.is_empty() { UNKNOWN } else { &self.rack_sets }
    }

    /// The position of `partition`'s racks in [`rack_sets`](Self::rack_sets).
    pub(crate) fn rack_set_of(&self, partition: usize) -> usize {
        self.rack_set_of.get(partition).copied().unwrap_or(0)
    }
}

/// Java's test for rack-aware assignment: some member's rack holds a replica, and the partitions
/// are not all on the same racks.
pub(crate) fn racks_matter<'a>(
    topics: impl Iterator<Item = &'a TopicView> + Clone,
    has_member: impl Fn(&str) -> bool,
) -> bool {
    let mut sets = topics.flat_map(TopicView::rack_sets);
    let first = sets.clone().next();
    sets.clone().any(|set| Some(set) != first)
        && sets.any(|set| set.iter().any(|rack| has_member(rack)))
}
