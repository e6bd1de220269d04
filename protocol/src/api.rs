use std::{fmt, ops::RangeInclusive, time::Duration};

use bytes::{Bytes, BytesMut};

use crate::{
    DecodeError, EncodeError,
    error::Problem,
    wire::{self, Field, Format, Sink, Source},
};

macro_rules! api_keys {
    ($($name:ident = $code:literal, $versions:expr, $flexible:expr $(, opt_in $all:expr)?;)*) => {
        /// One of the Kafka APIs that consumers, producers and their operators use.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum ApiKey {$(
            #[doc = concat!("Key ", $code, ", versions `", stringify!($versions), "`.")]
            $(#[doc = concat!("With the opt-in ones, `", stringify!($all), "`.")])?
            $name = $code,
        )*}

        impl ApiKey {
            /// Every API that this crate speaks, by rising number.
            pub const ALL: &[Self] = &[$(Self::$name),*];

            /// The API with this number, if this crate speaks it.
            pub const fn from_code(code: i16) -> Option<Self> {
                match code {
                    $($code => Some(Self::$name),)*
                    _ => None,
                }
            }

            /// The versions that a program can use interchangeably. The others in
            /// [`all_versions`](Self::all_versions) are opt-in.
            pub const fn versions(self) -> RangeInclusive<i16> {
                match self {
                    $(Self::$name => $versions,)*
                }
            }

            /// Every version that this crate reads and writes, including the opt-in ones.
            ///
            /// A version is opt-in if a program has to be written for it: it replaces topic names
            /// by ids, changes how transactions work, or is too old to carry leader epochs. Each
            /// request says which of these applies. Later releases may widen this range, so give
            /// [`negotiate_within`](crate::messages::ApiVersionsResponse::negotiate_within) the
            /// numbers that your program handles.
            pub const fn all_versions(self) -> RangeInclusive<i16> {
                match self {
                    $(Self::$name => api_keys!(@first $($all,)? $versions),)*
                }
            }

            const fn first_flexible(self) -> Option<i16> {
                match self {
                    $(Self::$name => $flexible,)*
                }
            }
        }
    };
    (@first $first:expr $(, $second:expr)?) => { $first };
}

// Name, number, versions, the first flexible version, and the versions with the opt-in ones.
api_keys! {
    Produce = 0, 3..=11, Some(9), opt_in 3..=13;
    Fetch = 1, 10..=17, Some(12), opt_in 4..=17;
    ListOffsets = 2, 4..=7, Some(6);
    Metadata = 3, 7..=13, Some(9), opt_in 0..=13;
    OffsetCommit = 8, 6..=9, Some(8), opt_in 6..=10;
    OffsetFetch = 9, 5..=9, Some(6), opt_in 5..=10;
    FindCoordinator = 10, 2..=4, Some(3);
    JoinGroup = 11, 3..=9, Some(6);
    Heartbeat = 12, 2..=4, Some(4);
    LeaveGroup = 13, 2..=5, Some(4);
    SyncGroup = 14, 2..=5, Some(4);
    DescribeGroups = 15, 2..=5, Some(5);
    ListGroups = 16, 0..=5, Some(3);
    SaslHandshake = 17, 1..=1, None;
    ApiVersions = 18, 0..=4, Some(3);
    CreateTopics = 19, 2..=7, Some(5);
    DeleteTopics = 20, 1..=5, Some(4);
    InitProducerId = 22, 0..=5, Some(2);
    OffsetForLeaderEpoch = 23, 3..=4, Some(4);
    AddPartitionsToTxn = 24, 0..=3, Some(3);
    AddOffsetsToTxn = 25, 0..=4, Some(3);
    EndTxn = 26, 0..=4, Some(3), opt_in 0..=5;
    TxnOffsetCommit = 28, 0..=4, Some(3), opt_in 0..=6;
    DescribeConfigs = 32, 1..=4, Some(4);
    SaslAuthenticate = 36, 0..=2, Some(2);
    CreatePartitions = 37, 0..=3, Some(2);
    DeleteGroups = 42, 0..=2, Some(2);
    IncrementalAlterConfigs = 44, 0..=1, Some(1);
    OffsetDelete = 47, 0..=0, None;
    ConsumerGroupHeartbeat = 68, 1..=1, Some(0);
    ConsumerGroupDescribe = 69, 0..=1, Some(0);
    ShareGroupHeartbeat = 76, 1..=1, Some(0);
    ShareGroupDescribe = 77, 1..=1, Some(0);
    ShareFetch = 78, 1..=2, Some(0);
    ShareAcknowledge = 79, 1..=2, Some(0);
    DescribeShareGroupOffsets = 90, 0..=1, Some(0);
    AlterShareGroupOffsets = 91, 0..=0, Some(0);
    DeleteShareGroupOffsets = 92, 0..=0, Some(0);
}

impl ApiKey {
    /// The API's number on the wire.
    pub const fn code(self) -> i16 {
        self as i16
    }

    pub(crate) fn is_flexible(self, version: i16) -> bool {
        self.first_flexible().is_some_and(|first| version >= first)
    }

    fn format(self, version: i16) -> Result<Format, Problem> {
        let format = Format { version, flexible: self.is_flexible(version) };
        self.all_versions().contains(&version).then_some(format).ok_or(Problem::Version(version))
    }
}

/// The API's name, such as `JoinGroup`.
impl fmt::Display for ApiKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

mod sealed {
    use crate::{EncodeError, wire::Sink};

    pub trait Sealed {
        /// Appends the body. On an error, a part of it stays in `out`.
        fn write_body(&self, version: i16, out: &mut Sink<'_>) -> Result<(), EncodeError>;
    }
}
pub(crate) use sealed::Sealed;

/// The body of a request or response. [`frame`](crate::frame) adds the length and the header.
pub trait Message:
    Sealed + Clone + fmt::Debug + Default + PartialEq + Send + Sync + 'static
{
    /// Appends the body to `out`, leaving out the fields that `version` does not have.
    /// On an error `out` is as it was.
    fn encode(&self, version: i16, out: &mut BytesMut) -> Result<(), EncodeError>;

    /// Reads a body. Fields that `version` does not have get their defaults; unknown tags and
    /// trailing bytes are skipped. Byte fields share `body`'s buffer.
    fn decode(body: &Bytes, version: i16) -> Result<Self, DecodeError>;
}

/// A message from a client to a broker.
pub trait Request: Message {
    /// The API that it belongs to.
    const KEY: ApiKey;
    /// Its [`ApiKey::versions`], which leave out the opt-in ones.
    const VERSIONS: RangeInclusive<i16> = Self::KEY.versions();
    /// What the broker answers.
    type Response: Response;
}

/// A broker's answer to a [`Request`].
pub trait Response: Message {
    /// How long the client should send nothing on this connection. Zero for the SASL APIs.
    fn throttle_time(&self) -> Duration {
        Duration::ZERO
    }

    /// Sets the throttle time. Does nothing for the SASL APIs, which have none.
    fn set_throttle_time(&mut self, _time: Duration) {}
}

pub(crate) fn write(
    message: &impl Field,
    key: ApiKey,
    version: i16,
    out: &mut Sink<'_>,
) -> Result<(), EncodeError> {
    message.write(out, key.format(version).map_err(EncodeError::new)?)
}

pub(crate) fn decode<T: Field>(body: &Bytes, key: ApiKey, version: i16) -> Result<T, DecodeError> {
    let source = Source::new(body, key.format(version).map_err(DecodeError::new)?);
    wire::finish(T::read(body, &source)).map(|(_, message)| message)
}
