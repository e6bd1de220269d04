use std::{
    cmp::Ordering,
    fmt,
    hash::{Hash, Hasher},
    slice,
    sync::Arc,
    vec,
};

use crate::TopicPartition;

/// A set of partitions, ordered by topic and then number. Cloning does not allocate.
///
/// It is a sorted array: look-ups are binary searches, and adding many partitions is faster with
/// `collect` or `extend` than with [`insert`](Self::insert).
///
/// ```
/// use ottla_assignor::{Partitions, TopicPartition};
///
/// let mut set: Partitions = [7, 0, 1, 2].map(|n| TopicPartition::new("orders", n)).into();
/// set.insert(TopicPartition::new("audit", 0));
/// assert!(set.contains(&TopicPartition::new("orders", 7)));
/// assert_eq!(set.to_string(), "{audit[0], orders[0-2,7]}");
/// ```
#[derive(Clone, Default)]
#[doc(alias = "TopicPartitionList")]
pub struct Partitions(Option<Arc<Vec<TopicPartition>>>);

impl Partitions {
    /// An empty set.
    pub const fn new() -> Self {
        Self(None)
    }

    /// How many partitions there are.
    pub fn len(&self) -> usize {
        self.as_slice().len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.as_slice().is_empty()
    }

    /// Whether `partition` is in the set.
    pub fn contains(&self, partition: &TopicPartition) -> bool {
        self.as_slice().binary_search(partition).is_ok()
    }

    /// The partitions, in order.
    pub fn iter(&self) -> slice::Iter<'_, TopicPartition> {
        self.as_slice().iter()
    }

    /// The partitions, in order, as a slice.
    pub fn as_slice(&self) -> &[TopicPartition] {
        self.0.as_deref().map_or(&[], Vec::as_slice)
    }

    /// Each topic, with its partitions.
    pub fn by_topic(&self) -> impl Iterator<Item = (&str, &[TopicPartition])> + Clone {
        self.as_slice().chunk_by(|a, b| a.topic() == b.topic()).map(|run| (run[0].topic(), run))
    }

    /// The partitions that are in `self` and not in `other`.
    #[must_use]
    pub fn difference(&self, other: &Self) -> Self {
        self.iter().filter(|partition| !other.contains(partition)).collect()
    }

    /// The partitions that are in both sets.
    #[must_use]
    pub fn intersection(&self, other: &Self) -> Self {
        self.iter().filter(|partition| other.contains(partition)).collect()
    }

    /// The partitions that are in either set.
    #[must_use]
    pub fn union(&self, other: &Self) -> Self {
        self.iter().chain(other).collect()
    }

    /// Adds a partition, and returns whether it is new.
    pub fn insert(&mut self, partition: TopicPartition) -> bool {
        let Err(at) = self.as_slice().binary_search(&partition) else { return false };
        self.make_mut().insert(at, partition);
        true
    }

    /// Removes a partition, and returns whether it was there.
    pub fn remove(&mut self, partition: &TopicPartition) -> bool {
        let Ok(at) = self.as_slice().binary_search(partition) else { return false };
        self.make_mut().remove(at);
        true
    }

    /// Keeps the partitions that `keep` accepts, visiting them in order.
    pub fn retain(&mut self, keep: impl FnMut(&TopicPartition) -> bool) {
        self.make_mut().retain(keep);
    }

    fn make_mut(&mut self) -> &mut Vec<TopicPartition> {
        Arc::make_mut(self.0.get_or_insert_default())
    }
}

impl From<Vec<TopicPartition>> for Partitions {
    fn from(mut partitions: Vec<TopicPartition>) -> Self {
        if !partitions.is_sorted_by(|a, b| a.cmp(b) == Ordering::Less) {
            partitions.sort();
            partitions.dedup();
        }
        Self((!partitions.is_empty()).then(|| Arc::new(partitions)))
    }
}

impl<const N: usize> From<[TopicPartition; N]> for Partitions {
    fn from(partitions: [TopicPartition; N]) -> Self {
        Vec::from(partitions).into()
    }
}

impl FromIterator<TopicPartition> for Partitions {
    fn from_iter<I: IntoIterator<Item = TopicPartition>>(partitions: I) -> Self {
        Vec::from_iter(partitions).into()
    }
}

impl<'a> FromIterator<&'a TopicPartition> for Partitions {
    fn from_iter<I: IntoIterator<Item = &'a TopicPartition>>(partitions: I) -> Self {
        partitions.into_iter().cloned().collect()
    }
}

impl Extend<TopicPartition> for Partitions {
    fn extend<I: IntoIterator<Item = TopicPartition>>(&mut self, partitions: I) {
        let added = Self::from_iter(partitions);
        match (self.as_slice().last(), added.as_slice().first()) {
            (None, _) => *self = added,
            (Some(last), Some(first)) if last >= first => *self = self.union(&added),
            _ => self.make_mut().extend(added),
        }
    }
}

impl<'a> Extend<&'a TopicPartition> for Partitions {
    fn extend<I: IntoIterator<Item = &'a TopicPartition>>(&mut self, partitions: I) {
        self.extend(partitions.into_iter().cloned());
    }
}

impl IntoIterator for Partitions {
    type Item = TopicPartition;
    type IntoIter = vec::IntoIter<TopicPartition>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.map(Arc::unwrap_or_clone).unwrap_or_default().into_iter()
    }
}

impl<'a> IntoIterator for &'a Partitions {
    type Item = &'a TopicPartition;
    type IntoIter = slice::Iter<'a, TopicPartition>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl PartialEq for Partitions {
    fn eq(&self, other: &Self) -> bool {
        self.as_slice() == other.as_slice()
    }
}

impl Eq for Partitions {}

impl Hash for Partitions {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.as_slice().hash(state);
    }
}

/// `{audit[0], orders[0-2,7]}`, and `{}` when empty.
impl fmt::Display for Partitions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("{")?;
        for (nth, (topic, partitions)) in self.by_topic().enumerate() {
            write!(f, "{}{}[", if nth == 0 { "" } else { ", " }, topic.escape_debug())?;
            let runs = partitions.chunk_by(|a, b| a.partition() + 1 == b.partition());
            for (nth, run) in runs.enumerate() {
                write!(f, "{}{}", if nth == 0 { "" } else { "," }, run[0].partition())?;
                if let [_, .., last] = run {
                    write!(f, "-{}", last.partition())?;
                }
            }
            f.write_str("]")?;
        }
        f.write_str("}")
    }
}

impl fmt::Debug for Partitions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
