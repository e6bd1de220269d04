//! What a run of a share group leaves behind: what its applications did and were told, and what the
//! brokers recorded.

use std::{collections::BTreeMap, time::Duration};

/// One life of one member. A restart takes a new number.
pub type Member = u32;

/// Numbers the records of a run, and is what their values start with.
pub type Id = u64;

/// Numbers the times that an application was given a record.
pub type Job = u64;

/// Where a record is. The partition is its index in [`History::logs`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    pub partition: usize,
    pub offset: i64,
}

/// What an application says of a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Ack {
    Accept,
    Release,
    Reject,
}

/// Something that happened.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Event {
    /// The application was given a record.
    Delivered { member: Member, job: Job, place: Place, id: Id, delivery_count: u16 },
    /// The application has finished with it. A job that drops its ack has no such event.
    Acked { job: Job, ack: Ack },
    /// The application was told that the broker has taken its ack.
    Confirmed { job: Job },
    /// The application was told that an ack of this record failed, or came too late.
    AckFailed { member: Member, place: Place },
    /// The member has begun to wait for the answers to its acks so far.
    Flushing { member: Member },
    /// That flush or close returned `Ok`, so the member has been told of each of them that failed.
    Flushed { member: Member },
    /// From here on, no fault takes away a lock that is acquired.
    LocksAreSafe,
    /// A call failed. It is `foreseen` if the faults of the run explain it.
    Failed { member: Member, error: String, foreseen: bool },
    /// How many there are of something that should have gone back to zero.
    Leftover { what: String, count: usize },
    /// Something that the run waited for did not come about in time.
    Overdue(String),
    /// For the reader of a trace only.
    Note(String),
}

/// How a lock ended, as its broker saw it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Ending {
    Acked(Ack),
    /// The member said that the offset holds no record.
    Gap,
    /// Its time ran out.
    Expired,
    /// It went with its share session or its leader.
    Dropped,
}

/// One time that a broker locked an offset for a member.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Acquisition {
    pub member: Member,
    pub delivery_count: u16,
    pub at: Duration,
    /// `None` if the lock was still held at the end of the run.
    pub ending: Option<Ending>,
}

/// One partition at the end of a run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Log {
    /// The records that the group is to get, by offset. The other offsets hold transaction markers,
    /// records that the group's isolation level hides, or nothing.
    pub records: BTreeMap<i64, Id>,
    /// Each offset's acquisitions, oldest first.
    pub acquisitions: BTreeMap<i64, Vec<Acquisition>>,
}

/// A whole run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct History {
    pub events: Vec<(Duration, Event)>,
    pub logs: Vec<Log>,
}

impl History {
    /// The acquisitions of one offset, oldest first.
    pub fn acquisitions(&self, place: Place) -> &[Acquisition] {
        let log = self.logs.get(place.partition);
        log.and_then(|log| log.acquisitions.get(&place.offset)).map_or(&[], Vec::as_slice)
    }
}
