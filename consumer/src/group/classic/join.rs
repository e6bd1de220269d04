//! The first half of a classic rebalance: what the member asks for, and the requests that say it.

use std::sync::Arc;

use ottla_assignor::{Assignor, Partitions, SubscriptionContext};
use ottla_client::unwind;
use ottla_protocol::{
    ApiKey, ErrorCode,
    group::{PROTOCOL_TYPE, Subscription},
    messages::{JoinGroupRequest, JoinGroupRequestProtocol, JoinGroupResponse},
};

use super::{Classic, JoinFailure};
use crate::{
    error::{Error, Failure},
    group::{leader, protocol::fail, restart},
    wire,
};

/// The first version of JoinGroup with static members.
const STATIC_MEMBERS: i16 = 5;

/// What a member asked for in a join.
pub(super) struct Requested {
    pub(super) topics: Vec<String>,
    pub(super) subscription_version: u64,
    pub(super) owned: Partitions,
}

impl Classic {
    pub(super) async fn join(
        &mut self,
        reason: &str,
    ) -> Result<(Requested, JoinGroupResponse), JoinFailure> {
        let shared = Arc::clone(&self.shared);
        let settings = &shared.settings;
        let version = self.heart.coordinator.version::<JoinGroupRequest>().await?;
        if settings.group_instance_id.is_some() && version < STATIC_MEMBERS {
            let problem = "static members need Kafka 2.3; unset `group.instance.id`";
            return Err(fail(
                &shared,
                Error::unsupported(self.heart.coordinator.describe(), problem),
            )
            .into());
        }
        // A pattern has no topics until the cluster's have been listed.
        let requested = shared.until(|state| {
            let topics = match state.subscription.needs_group() {
                true => state.subscription.topics()?.iter().cloned().collect(),
                false => Vec::new(),
            };
            state.member.rejoining();
            let owned = state.offer.owned(&state.table).into_iter().collect();
            Some(Requested { topics, subscription_version: state.subscription.version(), owned })
        });
        let requested = self.heart.during(self.identity.as_ref(), true, requested).await?;
        if self.is_starting() {
            self.resubscribed |=
                restart::has_resubscribed(&shared, &mut self.heart.coordinator, &requested.topics)
                    .await?;
        }
        let mut request = JoinGroupRequest {
            group_id: shared.settings.group(),
            session_timeout_ms: wire::millis(settings.session_timeout),
            rebalance_timeout_ms: wire::millis(settings.max_poll_interval),
            member_id: self.member_id.clone(),
            group_instance_id: settings.group_instance_id.clone(),
            protocol_type: PROTOCOL_TYPE.to_owned(),
            protocols: self.protocols(&requested)?,
            reason: Some(reason.to_owned()),
            ..Default::default()
        };
        loop {
            self.second_heart.rest();
            let at_stake = self.identity.as_ref().filter(|_| !requested.owned.is_empty());
            let join = self.heart.coordinator.call(&request, settings.max_poll_interval);
            let joined = self.second_heart.during(at_stake, true, join).await??;
            if joined.error_code == ErrorCode::MEMBER_ID_REQUIRED {
                self.member_id = joined.member_id;
                if std::mem::replace(&mut request.member_id, self.member_id.clone()).is_empty()
                    && !self.member_id.is_empty()
                {
                    continue;
                }
                return Err(JoinFailure::Again);
            }
            self.check(ApiKey::JoinGroup, joined.error_code)?;
            return Ok((requested, joined));
        }
    }

    fn protocols(&self, requested: &Requested) -> Result<Vec<JoinGroupRequestProtocol>, Failure> {
        let context = SubscriptionContext::new(&requested.topics)
            .with_owned(requested.owned.clone(), self.assigned_in);
        let protocol = |assignor: &Arc<dyn Assignor>| {
            let name = assignor.name().to_owned();
            let subscription =
                unwind::catch(|| assignor.user_data(&context)).map(|user_data| Subscription {
                    topics: requested.topics.clone(),
                    user_data: user_data.map(Into::into),
                    owned_partitions: requested.owned.as_slice().to_vec(),
                    generation_id: self.assigned_in,
                    rack_id: self.shared.settings.client_rack.clone(),
                    ..Default::default()
                });
            match subscription.and_then(|subscription| Ok(subscription.encode()?)) {
                Ok(metadata) => {
                    Ok(JoinGroupRequestProtocol { name, metadata, ..Default::default() })
                }
                Err(cause) => Err(Failure::Persistent(leader::failure(&name, cause))),
            }
        };
        let protocols: Result<_, _> = self.shared.settings.assignors.iter().map(protocol).collect();
        if protocols.is_err() && self.identity.is_some() {
            // The others must not wait for a join that cannot be made.
            self.shared.lock().step_down();
        }
        protocols
    }
}
