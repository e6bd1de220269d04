//! What the members of a classic consumer group tell each other through the broker.
//!
//! Every client writes these a little differently, so reading is tolerant: a version above 3 is
//! read as 3, and trailing bytes are ignored. Writing is canonical, with topics and partitions
//! sorted, because the broker compares raw bytes to decide whether a rejoin needs a rebalance.
//!
//! ```
//! use ottla_protocol::group::Subscription;
//!
//! let subscription = Subscription { topics: vec!["orders".into()], ..Default::default() };
//! assert_eq!(Subscription::decode(&subscription.encode()?)?, subscription);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use std::sync::Arc;

use bytes::{BufMut, Bytes, BytesMut};

use crate::{
    DecodeError, EncodeError, TopicPartition,
    declare::{More, structures},
    error::Problem,
    wire::{self, Field, Format, Source},
};

/// The protocol type that consumers give in JoinGroup and SyncGroup.
pub const PROTOCOL_TYPE: &str = "consumer";

const LATEST: i16 = 3;

/// What a member wants, sent in JoinGroup once for each assignor. Build it with
/// `..Default::default()`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subscription {
    /// The topics to consume.
    pub topics: Vec<String>,
    /// Whatever the assignor wants the leader to know.
    pub user_data: Option<Bytes>,
    /// What the member still holds. From version 1.
    pub owned_partitions: Vec<TopicPartition>,
    /// The generation in which it got those partitions, or -1. From version 2.
    pub generation_id: i32,
    /// Where the member runs. An empty rack is read as none. From version 3.
    pub rack_id: Option<String>,
    #[doc(hidden)]
    pub _more: More,
}

/// What the leader gives one member, sent in SyncGroup. Build it with `..Default::default()`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Assignment {
    /// Every partition that the member is to own.
    pub partitions: Vec<TopicPartition>,
    /// Whatever the assignor wants the member to know. A librdkafka leader echoes the
    /// subscription's user data here, and a broker does not convert a group to KIP-848 while any
    /// assignment has some.
    pub user_data: Option<Bytes>,
    #[doc(hidden)]
    pub _more: More,
}

structures! {
    struct SubscriptionPayload {
        topics: Vec<String> [0..],
        user_data: Option<Bytes> [0..],
        owned_partitions: Vec<TopicEntry> [1..],
        generation_id: i32 [2..] = -1,
        rack_id: Option<String> [3..],
    }

    struct AssignmentPayload {
        partitions: Vec<TopicEntry> [0..],
        user_data: Option<Bytes> [0..],
    }

    struct TopicEntry {
        topic: String [0..],
        partitions: Vec<i32> [0..],
    }

    struct StickyUserData {
        previous_assignment: Vec<TopicEntry> [0..],
        generation: i32 [0..],
    }
}

impl Default for Subscription {
    fn default() -> Self {
        SubscriptionPayload::default().into()
    }
}

impl From<SubscriptionPayload> for Subscription {
    fn from(payload: SubscriptionPayload) -> Self {
        Self {
            topics: payload.topics,
            user_data: payload.user_data,
            owned_partitions: flatten(payload.owned_partitions),
            generation_id: payload.generation_id,
            rack_id: payload.rack_id.filter(|rack| !rack.is_empty()),
            _more: More,
        }
    }
}

impl Subscription {
    /// Reads any version. One that claims version 1 and stops after version 0's fields, as some
    /// clients' do, owns nothing.
    pub fn decode(bytes: &Bytes) -> Result<Self, DecodeError> {
        let (body, version) = split_version(bytes).map_err(|error| error.at("Subscription"))?;
        let (_, payload) = read::<SubscriptionPayload>(&body, version).or_else(|error| {
            let short = (version == 1).then(|| read(&body, 0).ok()).flatten();
            short.filter(|(rest, _)| rest.is_empty()).ok_or(error)
        })?;
        Ok(payload.into())
    }

    /// Writes version 3.
    pub fn encode(&self) -> Result<Bytes, EncodeError> {
        self.encode_version(LATEST)
    }

    /// Writes a version from 0 to 3, as an older client would.
    pub fn encode_version(&self, version: i16) -> Result<Bytes, EncodeError> {
        let mut topics = self.topics.clone();
        topics.sort_unstable();
        let payload = SubscriptionPayload {
            topics,
            user_data: self.user_data.clone(),
            owned_partitions: by_topic(&self.owned_partitions),
            generation_id: self.generation_id,
            rack_id: self.rack_id.clone(),
            ..Default::default()
        };
        write(&payload, version).map_err(|error| error.at("Subscription"))
    }

    /// The generation of a `cooperative-sticky` member's claim, wherever its client put it: in
    /// [`generation_id`](Self::generation_id), in four bytes of user data (Java), or after a list
    /// of partitions in the user data (librdkafka, franz-go).
    pub fn sticky_generation(&self) -> Option<i32> {
        let from_user_data = || {
            let data = self.user_data.as_ref()?;
            match <[u8; 4]>::try_from(&data[..]) {
                Ok(generation) => Some(i32::from_be_bytes(generation)),
                Err(_) => read::<StickyUserData>(data, 0).ok().map(|(_, data)| data.generation),
            }
        };
        let known = |generation: &i32| *generation >= 0;
        Some(self.generation_id).filter(known).or_else(from_user_data).filter(known)
    }
}

impl Assignment {
    /// Reads any version. No bytes at all, which a member gets when the leader left it out, are
    /// an empty assignment.
    pub fn decode(bytes: &Bytes) -> Result<Self, DecodeError> {
        if bytes.is_empty() {
            return Ok(Self::default());
        }
        let (body, version) = split_version(bytes).map_err(|error| error.at("Assignment"))?;
        let (_, payload) = read::<AssignmentPayload>(&body, version)?;
        Ok(Self {
            partitions: flatten(payload.partitions),
            user_data: payload.user_data,
            ..Default::default()
        })
    }

    /// Writes version 3.
    pub fn encode(&self) -> Result<Bytes, EncodeError> {
        self.encode_version(LATEST)
    }

    /// Writes a version from 0 to 3. They differ only in that number.
    pub fn encode_version(&self, version: i16) -> Result<Bytes, EncodeError> {
        let payload = AssignmentPayload {
            partitions: by_topic(&self.partitions),
            user_data: self.user_data.clone(),
            ..Default::default()
        };
        write(&payload, version).map_err(|error| error.at("Assignment"))
    }
}

fn split_version(bytes: &Bytes) -> Result<(Bytes, i16), DecodeError> {
    match read::<i16>(bytes, 0)? {
        (body, version @ 0..) => Ok((bytes.slice_ref(body), version)),
        (_, version) => Err(DecodeError::new(Problem::Version(version))),
    }
}

fn read<T: Field>(bytes: &Bytes, version: i16) -> Result<(&[u8], T), DecodeError> {
    wire::finish(T::read(bytes, &Source::new(bytes, Format::fixed(version))))
}

fn write(payload: &impl Field, version: i16) -> Result<Bytes, EncodeError> {
    if !(0..=LATEST).contains(&version) {
        return Err(EncodeError::new(Problem::Version(version)));
    }
    let mut out = BytesMut::new();
    out.put_i16(version);
    payload.write(&mut wire::Sink::new(&mut out), Format::fixed(version))?;
    Ok(out.freeze())
}

fn flatten(topics: Vec<TopicEntry>) -> Vec<TopicPartition> {
    let partitions = |TopicEntry { topic, partitions, .. }| {
        let topic = Arc::<str>::from(topic);
        partitions.into_iter().map(move |partition| TopicPartition::new(topic.clone(), partition))
    };
    topics.into_iter().flat_map(partitions).collect()
}

fn by_topic(partitions: &[TopicPartition]) -> Vec<TopicEntry> {
    let mut sorted: Vec<_> = partitions.iter().collect();
    sorted.sort_unstable();
    let entry = |run: &[&TopicPartition]| TopicEntry {
        topic: run[0].topic().to_owned(),
        partitions: run.iter().map(|partition| partition.partition()).collect(),
        ..Default::default()
    };
    sorted.chunk_by(|a, b| a.topic() == b.topic()).map(entry).collect()
}
