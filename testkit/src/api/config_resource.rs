//! What the two requests about settings share.

use ottla_protocol::ErrorCode;

use super::Call;
use crate::{Release, share::ShareSettings, state::State, topics::Topic};

pub(super) enum Resource<'a> {
    Topic(&'a mut Topic),
    Group(&'a mut ShareSettings),
}

impl<'a> Resource<'a> {
    /// Any broker answers for any resource, and a group has settings before it exists.
    pub(super) fn find(
        state: &'a mut State,
        call: &Call<'_>,
        resource_type: i8,
        name: &str,
    ) -> Result<Self, ErrorCode> {
        call.check()?;
        match resource_type {
            2 => state.visible_topic(name).map(Self::Topic),
            32 if call.shared.settings.release >= Release::V4_2 => {
                if state.groups.entry(name, &state.nodes).denied {
                    return Err(ErrorCode::GROUP_AUTHORIZATION_FAILED);
                }
                Ok(Self::Group(state.shares.settings_mut(name)))
            }
            _ => Err(ErrorCode::INVALID_REQUEST),
        }
    }
}
