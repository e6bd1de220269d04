//! Which partition a record goes to.

use std::sync::Arc;

use ottla_client::unwind;

use crate::{Error, Message, config::values::Partitioning};

/// The application's own choice, from a topic, a key and the number of partitions.
pub(crate) type PartitionFn = Arc<dyn Fn(&str, Option<&[u8]>, i32) -> Option<i32> + Send + Sync>;

/// How keys are spread over partitions. The names are librdkafka's.
///
/// Records that a partitioner leaves free fill one partition's batch, and then go to the next
/// partition that is reachable.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Partitioner {
    /// As Java: murmur2 of the key. A null key is free.
    #[default]
    Murmur2Random,
    /// The same, but a null key is hashed as an empty one.
    Murmur2,
    /// librdkafka's default: CRC-32 of the key. A null or empty key is free.
    ConsistentRandom,
    /// The same, but null and empty keys go to partition 0.
    Consistent,
    /// As Sarama: FNV-1a of the key. A null key is free.
    Fnv1aRandom,
    /// The same, but a null key is hashed as an empty one.
    Fnv1a,
    /// Every record is free, whatever its key.
    Random,
}

impl Partitioner {
    /// The partition of `key` in a topic that has `partitions` of them. `None` if it is free, or
    /// the number is not positive.
    pub fn partition(self, key: Option<&[u8]>, partitions: i32) -> Option<i32> {
        let partition = self.hash(key)?.checked_rem(partitions.try_into().ok()?)?;
        Some(partition.cast_signed())
    }

    #[inline]
    pub(crate) fn hash(self, key: Option<&[u8]>) -> Option<u32> {
        match self {
            Self::Murmur2Random => key.map(murmur2),
            Self::Murmur2 => Some(murmur2(key.unwrap_or_default())),
            Self::ConsistentRandom => {
                key.filter(|key| !key.is_empty()).map(crc_fast::crc32_iso_hdlc)
            }
            Self::Consistent => Some(crc_fast::crc32_iso_hdlc(key.unwrap_or_default())),
            Self::Fnv1aRandom => key.map(fnv1a),
            Self::Fnv1a => Some(fnv1a(key.unwrap_or_default())),
            Self::Random => None,
        }
    }
}

/// Java drops the sign bit.
#[inline]
fn murmur2(key: &[u8]) -> u32 {
    murmur2::murmur2(key, murmur2::KAFKA_SEED) & 0x7fff_ffff
}

/// Sarama takes the absolute value.
fn fnv1a(key: &[u8]) -> u32 {
    let step = |hash: u32, byte: &u8| (hash ^ u32::from(*byte)).wrapping_mul(0x0100_0193);
    key.iter().fold(0x811c_9dc5, step).cast_signed().unsigned_abs()
}

/// What is known of a record's partition before the topic is looked at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Route {
    Partition(i32),
    /// The partition is this modulo their number.
    Hash(u32),
    Any,
    /// The application's partitioner has yet to be asked, since the topic is not known.
    Undecided,
}

/// Asks the application's partitioner, and checks its answer.
pub(crate) fn ask(
    partitioning: &Partitioning,
    message: &Message<'_>,
    count: i32,
) -> Result<Route, Error> {
    let (topic, key) = (&*message.topic, message.key.get());
    let answer = match partitioning {
        Partitioning::BuiltIn(partitioner) => Ok(partitioner.partition(key, count)),
        Partitioning::Custom(choose) => unwind::catch(|| choose(topic, key, count)),
    };
    match answer.map_err(|panic| Error::usage(format!("the partitioner {panic}")))? {
        None => Ok(Route::Any),
        Some(number) if (0..count).contains(&number) => Ok(Route::Partition(number)),
        Some(number) => Err(Error::usage(format!(
            "the partitioner chose partition {number} of topic {topic:?}, which has {count}"
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::Partitioner;

    const KEYS: [&str; 6] = ["a", "abc", "kafka", "user-0000042", "éé", ""];

    fn among_seven(partitioner: Partitioner) -> [Option<i32>; 6] {
        KEYS.map(|key| partitioner.partition(Some(key.as_bytes()), 7))
    }

    #[test]
    fn keys_land_where_java_puts_them() {
        assert_eq!(among_seven(Partitioner::default()), [5, 4, 3, 0, 6, 2].map(Some));
    }

    #[test]
    fn keys_land_where_librdkafka_puts_them() {
        let expected = [Some(4), Some(5), Some(6), Some(6), Some(4), None];
        assert_eq!(among_seven(Partitioner::ConsistentRandom), expected);
    }

    #[test]
    fn a_null_key_is_free_unless_the_partitioner_hashes_it() {
        use Partitioner::*;
        for free in [Murmur2Random, ConsistentRandom, Fnv1aRandom, Random] {
            assert_eq!(free.partition(None, 7), None);
        }
        for hashed in [Murmur2, Consistent, Fnv1a] {
            assert_eq!(hashed.partition(None, 7).unwrap(), among_seven(hashed)[5].unwrap());
        }
    }

    #[test]
    fn no_key_has_a_partition_among_none() {
        for count in [0, -1] {
            assert_eq!(Partitioner::Murmur2.partition(Some(b"a"), count), None);
        }
    }
}
