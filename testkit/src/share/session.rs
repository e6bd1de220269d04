//! Share sessions: what a broker remembers of one member between its requests.

use std::collections::BTreeMap;

use ottla_protocol::ErrorCode;

use super::PartitionKey;

/// The epoch of the ShareFetch that opens a session.
pub(crate) const OPEN: i32 = 0;
/// The epoch of the request that closes a session.
pub(crate) const CLOSE: i32 = -1;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SessionKey {
    pub(crate) broker: i32,
    pub(crate) group: String,
    pub(crate) member: String,
}

pub(crate) struct Session {
    /// The connection that opened it. The session ends with that connection.
    connection: u64,
    /// What the next request must carry.
    epoch: i32,
    partitions: Vec<PartitionKey>,
}

impl Session {
    pub(crate) fn partitions(&self) -> &[PartitionKey] {
        &self.partitions
    }

    /// Forgetting comes last, so a request can acknowledge a partition and be rid of it.
    pub(crate) fn change(&mut self, listed: &[PartitionKey], forgotten: &[PartitionKey]) {
        for key in listed {
            if !self.partitions.contains(key) {
                self.partitions.push(*key);
            }
        }
        self.partitions.retain(|key| !forgotten.contains(key));
    }
}

#[derive(Default)]
pub(crate) struct ShareSessions(BTreeMap<SessionKey, Session>);

impl ShareSessions {
    /// Replaces any session that the member has at this broker. Its locks stay.
    pub(crate) fn open(&mut self, key: &SessionKey, connection: u64) -> &mut Session {
        let session = Session { connection, epoch: 1, partitions: Vec::new() };
        self.0.remove(key);
        self.0.entry(key.clone()).or_insert(session)
    }

    /// Checks the epoch of a later request, and counts it.
    pub(crate) fn advance(
        &mut self,
        key: &SessionKey,
        epoch: i32,
    ) -> Result<&mut Session, ErrorCode> {
        if epoch == OPEN {
            return Err(ErrorCode::INVALID_SHARE_SESSION_EPOCH);
        }
        let session = self.0.get_mut(key).ok_or(ErrorCode::SHARE_SESSION_NOT_FOUND)?;
        if epoch == session.epoch {
            session.epoch = following(epoch);
        } else if epoch != CLOSE {
            return Err(ErrorCode::INVALID_SHARE_SESSION_EPOCH);
        }
        Ok(session)
    }

    /// Whether the session has counted another request since the one at `epoch`.
    pub(crate) fn has_moved_past(&self, key: &SessionKey, epoch: i32) -> bool {
        epoch > OPEN && self.0.get(key).is_some_and(|session| session.epoch > following(epoch))
    }

    pub(super) fn remove(&mut self, key: &SessionKey) -> Option<Session> {
        self.0.remove(key)
    }

    pub(super) fn disconnected(&self, is_open: impl Fn(u64) -> bool) -> Vec<SessionKey> {
        let gone = self.0.iter().filter(|(_, session)| !is_open(session.connection));
        gone.map(|(key, _)| key.clone()).collect()
    }

    pub(crate) fn count_at(&self, broker: i32) -> usize {
        self.0.keys().filter(|key| key.broker == broker).count()
    }
}

fn following(epoch: i32) -> i32 {
    epoch.checked_add(1).unwrap_or(1)
}
