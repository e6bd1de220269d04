use std::{
    cmp::Ordering,
    fmt,
    hash::{Hash, Hasher},
    sync::Arc,
};

/// One partition of one topic. Ordered by topic, then number; cloning does not allocate.
#[derive(Clone, Eq)]
pub struct TopicPartition {
    topic: Arc<str>,
    partition: i32,
}

impl TopicPartition {
    /// Names a partition. Partitions made from one `Arc<str>` share it.
    pub fn new(topic: impl Into<Arc<str>>, partition: i32) -> Self {
        Self { topic: topic.into(), partition }
    }

    /// Another partition of the same topic. It shares the name, which makes comparing them cheap.
    #[inline]
    #[must_use]
    pub fn with_partition(&self, partition: i32) -> Self {
        Self { topic: Arc::clone(&self.topic), partition }
    }

    /// The topic's name.
    #[inline]
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// The partition's number, from 0.
    #[inline]
    pub fn partition(&self) -> i32 {
        self.partition
    }
}

impl Ord for TopicPartition {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        let topics = match Arc::ptr_eq(&self.topic, &other.topic) {
            true => Ordering::Equal,
            false => self.topic.cmp(&other.topic),
        };
        topics.then(self.partition.cmp(&other.partition))
    }
}

impl PartialOrd for TopicPartition {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for TopicPartition {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.partition == other.partition && self.cmp(other).is_eq()
    }
}

impl Hash for TopicPartition {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.topic, self.partition).hash(state);
    }
}

impl From<&Self> for TopicPartition {
    fn from(partition: &Self) -> Self {
        partition.clone()
    }
}

/// `orders-3`, as Kafka's own tools and logs write it.
impl fmt::Display for TopicPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic.escape_debug(), self.partition)
    }
}

impl fmt::Debug for TopicPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use std::hash::{BuildHasher, RandomState};

    use super::*;

    #[test]
    fn sharing_a_name_changes_no_comparison() {
        let (a, b) = (TopicPartition::new("a", 1), TopicPartition::new("b", 0));
        let all = [a.with_partition(0), TopicPartition::new("a", 1), a, b.with_partition(1), b];
        let hasher = RandomState::new();
        for (x, y) in all.iter().flat_map(|x| all.iter().map(move |y| (x, y))) {
            let expected = (x.topic(), x.partition()).cmp(&(y.topic(), y.partition()));
            assert_eq!((x.cmp(y), x == y), (expected, expected.is_eq()));
            assert_eq!(hasher.hash_one(x) == hasher.hash_one(y), x == y);
        }
    }
}
