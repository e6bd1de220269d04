//! What a broker answers, one file an API.

mod add_offsets_to_txn;
mod add_partitions_to_txn;
mod alter_share_group_offsets;
mod api_versions;
mod config_resource;
mod consumer_group_describe;
mod consumer_group_heartbeat;
mod create_partitions;
mod create_topics;
mod delete_groups;
mod delete_share_group_offsets;
mod delete_topics;
mod describe_configs;
mod describe_groups;
mod describe_share_group_offsets;
mod end_txn;
mod fetch;
mod find_coordinator;
mod heartbeat;
mod incremental_alter_configs;
mod init_producer_id;
mod join_group;
mod leader_hint;
mod leave_group;
mod list_groups;
mod list_offsets;
mod metadata;
mod offset_commit;
mod offset_delete;
mod offset_fetch;
mod offset_for_leader_epoch;
mod produce;
mod sasl;
mod share_acknowledge;
mod share_fetch;
mod share_group_describe;
mod share_group_heartbeat;
mod share_session;
mod sync_group;
mod txn_offset_commit;

use std::time::Duration;

use ottla_protocol::{ErrorCode, Request};

pub(crate) use self::api_versions::unsupported_api_versions;
use crate::{
    Release,
    coordinator::GroupState,
    state::{Shared, State},
    topics::{Replicated, Topics},
};

/// The `isolation_level` of a client that reads only committed records.
const READ_COMMITTED: i8 = 1;

pub(crate) trait Handler: Request {
    fn handle(&self, call: &Call<'_>) -> impl Future<Output = Self::Response> + Send;

    /// Adds names to topics that came by id, so that a test's hooks can go by name in any version.
    fn fill_names(&mut self, _topics: &Topics) {}

    fn reply(&self, _response: &Self::Response) -> Reply {
        Reply::Send
    }
}

/// What becomes of a response.
pub(crate) enum Reply {
    Send,
    Omit,
    Close,
}

/// The circumstances of one request.
pub(crate) struct Call<'a> {
    pub(crate) shared: &'a Shared,
    pub(crate) broker: i32,
    pub(crate) connection: u64,
    pub(crate) version: i16,
    pub(crate) client_id: &'a str,
    /// The error that a hook wants answered.
    pub(crate) failure: Option<ErrorCode>,
    pub(crate) throttle: Duration,
}

impl Call<'_> {
    fn check(&self) -> Result<(), ErrorCode> {
        self.failure.map_or(Ok(()), Err)
    }

    /// A partition that this broker leads.
    fn led<'s>(
        &self,
        state: &'s State,
        topic: &str,
        partition: i32,
        epoch: i32,
    ) -> Result<&'s Replicated, ErrorCode> {
        self.check()?;
        let partition = state.visible(topic, partition)?;
        partition.check_leader(self.broker, epoch, false)?;
        Ok(partition)
    }

    /// Changes a group that this broker coordinates.
    fn in_group<T>(
        &self,
        id: &str,
        change: impl FnOnce(&mut GroupState) -> Result<T, ErrorCode>,
    ) -> Result<T, ErrorCode> {
        self.check()?;
        if id.is_empty() {
            return Err(ErrorCode::INVALID_GROUP_ID);
        }
        self.shared.update(|state| change(state.groups.at(self.broker, id, &state.nodes)?))
    }

    /// Changes the offsets of a share group that this broker coordinates, which must have no members.
    fn in_empty_share_group<T>(
        &self,
        id: &str,
        may_create: bool,
        change: impl FnOnce(&mut State) -> T,
    ) -> Result<T, ErrorCode> {
        self.check()?;
        self.shared.control(|state| {
            let group = state.groups.at(self.broker, id, &state.nodes)?.share(may_create)?;
            if !group.describe().is_empty() {
                return Err(ErrorCode::NON_EMPTY_GROUP);
            }
            Ok(change(state))
        })
    }

    /// Changes a transactional id that this broker coordinates. Versions before `fenced_from` lack
    /// `PRODUCER_FENCED`, and get the older code for it.
    fn in_transaction<T>(
        &self,
        id: &str,
        fenced_from: i16,
        change: impl FnOnce(&mut State) -> Result<T, ErrorCode>,
    ) -> Result<T, ErrorCode> {
        self.check()?;
        let outcome = self.shared.update(|state| {
            state.transactions.check_at(self.broker, id, &state.nodes)?;
            change(state)
        });
        outcome.map_err(|code| match code {
            ErrorCode::PRODUCER_FENCED if self.version < fenced_from => {
                ErrorCode::INVALID_PRODUCER_EPOCH
            }
            _ => code,
        })
    }

    /// Whether brokers check that a write belongs to an open transaction (KIP-890).
    fn verifies_transactions(&self) -> bool {
        self.shared.settings.release >= Release::V3_9
    }
}

fn code<T>(result: &Result<T, ErrorCode>) -> ErrorCode {
    result.as_ref().err().copied().unwrap_or(ErrorCode::NONE)
}
