//! The consumer protocol of KIP-848, where one heartbeat carries everything.

use std::{sync::Arc, time::Duration};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use ottla_client::reaction::Reaction;
use ottla_protocol::{
    ApiKey, ErrorCode,
    messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse},
};
use tokio::time::{Instant, sleep};

use super::{
    protocol::{Over, Protocol, fail, lose, note_since, reject, say_goodbye},
    target::Target,
};
use crate::{
    error::Source,
    error::{Error, Failure},
    group::{Identity, Subscription},
    state::State,
    state::{Coordinator, Shared},
    wire,
};

const JOINING: i32 = 0;
const LEAVING: i32 = -1;
/// A static member that leaves this way keeps its partitions for a session timeout.
const AWAY: i32 = -2;

/// The broker does not tell its session timeout. This is its default, and by default its least.
const ASSUMED_SESSION: Duration = Duration::from_secs(45);
const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);

/// A subscription as the coordinator is told it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Topics {
    names: Vec<String>,
    /// Empty for none.
    regex: String,
}

pub(super) struct NextGen {
    shared: Arc<Shared>,
    coordinator: Coordinator,
    /// Made once, and kept through fencing.
    member_id: String,
    epoch: i32,
    interval: Duration,
    /// The coordinator may think that the member is in the group.
    present: bool,
    /// What to subscribe to, and the version of the subscription that it comes from.
    topics: Topics,
    subscription_version: Option<u64>,
    /// The last heartbeat got no reply.
    unanswered: bool,
    /// Such a heartbeat may still reach the coordinator, after later ones, and take with it an
    /// assignment that is sent only once. Until then, every heartbeat is full, and so asks again.
    full_until: Option<Instant>,
}

impl Protocol for NextGen {
    async fn keep(&mut self) -> Over {
        let shared = Arc::clone(&self.shared);
        let mut backoff = shared.dialer.backoff();
        let mut target = Target::default();
        // What the coordinator is known to have. After any failure, everything is sent again.
        let mut confirmed = None;
        self.epoch = JOINING;
        loop {
            let sent_at = Instant::now();
            let failure = match self.heartbeat(&mut target, confirmed.take()).await {
                Ok((reply, acknowledged)) if reply.error_code.is_ok() => {
                    backoff.reset();
                    confirmed = Some(self.topics.clone());
                    self.adopt(reply, &mut target, acknowledged, sent_at);
                    self.rest(&mut target, sent_at + self.interval).await;
                    continue;
                }
                Ok((ConsumerGroupHeartbeatResponse { error_code: code, error_message, .. }, _)) => {
                    match Reaction::to(ApiKey::ConsumerGroupHeartbeat, code) {
                        Reaction::Lost => return lose(&shared, code),
                        // The group dropped the member, and was then deleted or became classic.
                        _ if code == ErrorCode::GROUP_ID_NOT_FOUND && self.epoch != JOINING => {
                            return lose(&shared, code);
                        }
                        Reaction::Fatal => return reject(&shared, code, error_message),
                        _ => self.refusal(code, error_message),
                    }
                }
                Err(Failure::Persistent(Error::UnsupportedBroker { broker, .. })) => {
                    let problem =
                        "`group.protocol=consumer` needs Kafka 4.0; set `group.protocol=classic`";
                    return fail(&shared, Error::unsupported(broker, problem));
                }
                Err(failure) => failure,
            };
            note_since(&shared, failure, sent_at);
            sleep(backoff.next().min(self.interval)).await;
        }
    }

    async fn leave(&mut self) {
        if self.present {
            let request = self.request(if self.is_static() { AWAY } else { LEAVING });
            let code_of = |reply: &ConsumerGroupHeartbeatResponse| reply.error_code;
            self.present =
                !say_goodbye(&self.shared, &mut self.coordinator, &request, code_of).await;
        }
    }
}

impl NextGen {
    pub(super) fn new(shared: &Arc<Shared>) -> Self {
        let mut id = [0; 16];
        shared.dialer.rng().fill(&mut id);
        Self {
            shared: Arc::clone(shared),
            coordinator: shared.coordinator("group"),
            member_id: URL_SAFE_NO_PAD.encode(id),
            epoch: JOINING,
            interval: Duration::from_secs(5),
            present: false,
            topics: Topics::default(),
            subscription_version: None,
            unanswered: false,
            full_until: None,
        }
    }

    fn is_static(&self) -> bool {
        self.shared.settings.group_instance_id.is_some()
    }

    fn session(&self) -> Duration {
        ASSUMED_SESSION.max(3 * self.interval)
    }

    fn request(&self, member_epoch: i32) -> ConsumerGroupHeartbeatRequest {
        ConsumerGroupHeartbeatRequest {
            group_id: self.shared.settings.group(),
            member_id: self.member_id.clone(),
            member_epoch,
            instance_id: self.shared.settings.group_instance_id.clone(),
            ..Default::default()
        }
    }

    /// Returns whether the subscription has changed. A member that is leaving keeps its last one.
    fn follow_subscription(&mut self, state: &State) -> bool {
        let version = Some(state.subscription.version());
        if std::mem::replace(&mut self.subscription_version, version) == version {
            return false;
        }
        let topics = match &*state.subscription {
            subscription if !subscription.needs_group() => return false,
            Subscription::Pattern { source, .. } => {
                Topics { names: Vec::new(), regex: source.clone() }
            }
            other => Topics {
                names: other.topics().into_iter().flatten().cloned().collect(),
                regex: String::new(),
            },
        };
        std::mem::replace(&mut self.topics, topics) != self.topics
    }

    /// Also says whether the request listed what the member owns.
    async fn heartbeat(
        &mut self,
        target: &mut Target,
        confirmed: Option<Topics>,
    ) -> Result<(ConsumerGroupHeartbeatResponse, bool), Failure> {
        self.coordinator.version::<ConsumerGroupHeartbeatRequest>().await?;
        if self.epoch == JOINING && self.present && self.is_static() {
            // The coordinator takes a static member that joins while present for a duplicate.
            let reply =
                self.coordinator.call_within(&self.request(AWAY), self.session() / 2).await?;
            let reaction = Reaction::to(ApiKey::ConsumerGroupHeartbeat, reply.error_code);
            if matches!(reaction, Reaction::Retry | Reaction::FindCoordinator | Reaction::Report) {
                return Ok((reply, false));
            }
        }
        let shared = Arc::clone(&self.shared);
        let settings = &shared.settings;
        let now = Instant::now();
        if std::mem::replace(&mut self.unanswered, true) {
            self.full_until = Some(now + self.session());
        }
        let confirmed = confirmed.filter(|_| self.full_until.is_none_or(|until| now >= until));
        let mut request = self.request(self.epoch);
        {
            let mut state = shared.lock();
            self.follow_subscription(&state);
            if confirmed.is_none() || target.acknowledgement_is_due(&state) {
                request.topic_partitions = Some(target.owned(&mut state, now));
            }
        }
        if confirmed.is_none() {
            request.rack_id.clone_from(&settings.client_rack);
            request.server_assignor.clone_from(&settings.group_remote_assignor);
            request.rebalance_timeout_ms = wire::millis(settings.max_poll_interval);
        }
        if confirmed.as_ref() != Some(&self.topics) {
            request.subscribed_topic_names = Some(self.topics.names.clone());
            // Even if it is empty, or a static member would keep that of its last process.
            request.subscribed_topic_regex = Some(self.topics.regex.clone());
        }
        self.present = true;
        let reply = self.coordinator.call_within(&request, self.session() / 2).await?;
        self.unanswered = false;
        Ok((reply, request.topic_partitions.is_some()))
    }

    fn adopt(
        &mut self,
        reply: ConsumerGroupHeartbeatResponse,
        target: &mut Target,
        acknowledged: bool,
        sent_at: Instant,
    ) {
        if self.epoch == JOINING {
            tracing::info!(
                member_id = self.member_id,
                epoch = reply.member_epoch,
                "joined the group"
            );
        }
        self.epoch = reply.member_epoch;
        let interval = Duration::from_millis(reply.heartbeat_interval_ms.try_into().unwrap_or(0));
        self.interval = interval.max(SHORTEST_INTERVAL);
        if let Some(assignment) = reply.assignment {
            target.receive(assignment.topic_partitions, acknowledged);
        }
        let mut state = self.shared.lock();
        // The coordinator counts from the request, however late its reply is.
        state.renew_session(self.session().saturating_sub(sent_at.elapsed()), Instant::now());
        state.joined(Identity { member_id: self.member_id.clone(), generation: self.epoch });
        state.faults.clear(&Source::Coordinator);
        state.faults.clear(&Source::Rebalance);
    }

    /// Reconciles until the next heartbeat is due, or there is news for the coordinator.
    async fn rest(&mut self, target: &mut Target, until: Instant) {
        let shared = Arc::clone(&self.shared);
        let check = |state: &mut State, now| {
            target.reconcile(state, now);
            let news = self.follow_subscription(state)
                | state.member.take_heartbeat_request()
                | target.acknowledgement_is_due(state);
            if news || now >= until { Ok(()) } else { Err(Some(until)) }
        };
        shared.wait(&shared.signals.control, check).await;
    }

    /// One denied topic fails the whole heartbeat, and the reply does not say which.
    fn refusal(&mut self, code: ErrorCode, message: Option<String>) -> Failure {
        let detail = match code {
            ErrorCode::TOPIC_AUTHORIZATION_FAILED => {
                Some(format!("for one of {:?}", self.topics.names))
            }
            _ => message,
        };
        self.coordinator.refusal(ApiKey::ConsumerGroupHeartbeat, code, detail)
    }
}
