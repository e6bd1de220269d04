//! Heartbeats of the classic protocol.

use std::{sync::Arc, time::Duration};

use ottla_client::{net::Backoff, reaction::Reaction};
use ottla_protocol::{ApiKey, ErrorCode, messages::HeartbeatRequest};
use tokio::time::{Instant, timeout_at};

use super::protocol::{Over, lose, note_since, reject};
use crate::{
    error::Source,
    group::Identity,
    state::{Coordinator, Shared},
};

/// About what a member needs to commit partitions and join again.
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);

/// Why heartbeats stopped.
pub(super) enum Halt {
    Rebalancing,
    Over(Over),
}

pub(super) struct Heart {
    shared: Arc<Shared>,
    pub(super) coordinator: Coordinator,
    due: Instant,
    /// Pauses since news was last expected. They double up to the heartbeat interval.
    pauses: u32,
    /// The coordinator has said that it does not know the member id.
    pub(super) disowned: bool,
    backoff: Backoff,
}

impl Heart {
    pub(super) fn new(shared: &Arc<Shared>, purpose: &'static str) -> Self {
        let (coordinator, backoff) = (shared.coordinator(purpose), shared.dialer.backoff());
        Self {
            shared: Arc::clone(shared),
            coordinator,
            due: Instant::now(),
            pauses: u32::MAX,
            disowned: false,
            backoff,
        }
    }

    /// Another request has just shown the member to be alive.
    pub(super) fn rest(&mut self) {
        let longest = self.shared.settings.heartbeat_interval;
        self.due = Instant::now() + Backoff::nominal(SHORTEST_PAUSE, longest, self.pauses);
        self.pauses = self.pauses.saturating_add(1);
    }

    /// Rests briefly, since another round may follow and only a heartbeat tells of it. As the pauses
    /// double, the news is late by no more than the time that it took to arise.
    pub(super) fn expect_news(&mut self) {
        self.pauses = 0;
        self.rest();
    }

    /// Beats until the coordinator has news. Cancel-safe.
    ///
    /// With `joining`, a join may have moved the generation without the member knowing yet.
    pub(super) async fn beat(&mut self, identity: &Identity, joining: bool) -> Halt {
        let shared = Arc::clone(&self.shared);
        let settings = &shared.settings;
        let request = HeartbeatRequest {
            group_id: shared.settings.group(),
            generation_id: identity.generation,
            member_id: identity.member_id.clone(),
            group_instance_id: settings.group_instance_id.clone(),
            ..Default::default()
        };
        loop {
            let asked = shared.until(|state| state.member.take_heartbeat_request().then_some(()));
            let _ = timeout_at(self.due, asked).await;
            self.rest();
            let sent_at = Instant::now();
            let reply = self.coordinator.call_within(&request, settings.session_timeout / 2).await;
            let failure = match reply.map(|reply| reply.error_code) {
                Ok(code @ (ErrorCode::NONE | ErrorCode::REBALANCE_IN_PROGRESS)) => {
                    self.backoff.reset();
                    // The coordinator counts from the request, however late its reply is.
                    let left = settings.session_timeout.saturating_sub(sent_at.elapsed());
                    let mut state = shared.lock();
                    state.renew_session(left, Instant::now());
                    state.faults.clear(&Source::Coordinator);
                    if code.is_ok() {
                        continue;
                    }
                    return Halt::Rebalancing;
                }
                Ok(ErrorCode::ILLEGAL_GENERATION) if joining => continue,
                Ok(code) => match Reaction::to(ApiKey::Heartbeat, code) {
                    Reaction::Lost => {
                        self.disowned = code == ErrorCode::UNKNOWN_MEMBER_ID;
                        return Halt::Over(lose(&shared, code));
                    }
                    Reaction::Fatal => return Halt::Over(reject(&shared, code, None)),
                    _ => self.coordinator.refusal(ApiKey::Heartbeat, code, None),
                },
                Err(failure) => failure,
            };
            note_since(&shared, failure, sent_at);
            self.due = Instant::now() + self.backoff.next().min(settings.heartbeat_interval);
        }
    }

    /// Keeps the session alive while `work` runs, through the rebalance that is under way.
    pub(super) async fn during<T>(
        &mut self,
        identity: Option<&Identity>,
        joining: bool,
        work: impl Future<Output = T>,
    ) -> Result<T, Over> {
        let Some(identity) = identity else { return Ok(work.await) };
        let beats = async {
            loop {
                if let Halt::Over(over) = self.beat(identity, joining).await {
                    return over;
                }
            }
        };
        tokio::select! {
            biased;
            value = work => Ok(value),
            over = beats => Err(over),
        }
    }
}
