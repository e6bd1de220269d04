//! What a broker answers, one file an API.

mod api_versions;
mod consumer_group_heartbeat;
mod describe_groups;
mod fetch;
mod find_coordinator;
mod heartbeat;
mod join_group;
mod leave_group;
mod list_offsets;
mod metadata;
mod offset_commit;
mod offset_fetch;
mod offset_for_leader_epoch;
mod sasl;
mod sync_group;

use std::time::Duration;

use ottla_protocol::{ErrorCode, Request};

pub(crate) use self::api_versions::unsupported_api_versions;
use crate::{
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
}

/// The circumstances of one request.
pub(crate) struct Call<'a> {
    pub(crate) shared: &'a Shared,
    pub(crate) broker: i32,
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
        partition.check_reader(self.broker, epoch, false)?;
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
}

fn code<T>(result: &Result<T, ErrorCode>) -> ErrorCode {
    result.as_ref().err().copied().unwrap_or(ErrorCode::NONE)
}
