//! What the two group protocols have in common.

use std::time::Duration;

use ottla_client::reaction::Reaction;
use ottla_protocol::{ApiKey, ErrorCode, Request};
use tokio::time::{Instant, sleep, timeout};

use crate::{
    error::Source,
    error::{Error, Failure},
    state::{Coordinator, Shared},
};

/// A coordinator that cannot be told in this time notices by the session timeout.
const LEAVE_TIME: Duration = Duration::from_secs(5);
const LEAVE_ATTEMPTS: usize = 4;

pub(super) trait Protocol: Send {
    /// Joins owning nothing, and stays in the group until that is over. It may be dropped at any
    /// point, since the state can end a membership too.
    fn keep(&mut self) -> impl Future<Output = Over> + Send;

    /// Tells the coordinator that the member has gone, if it may think otherwise.
    fn leave(&mut self) -> impl Future<Output = ()> + Send;
}

/// The membership has ended, and the state knows.
pub(super) struct Over;

pub(super) fn lose(shared: &Shared, code: ErrorCode) -> Over {
    shared.lock().lose_membership(&format!("the coordinator answered {code}"), Instant::now());
    Over
}

pub(super) fn reject(shared: &Shared, code: ErrorCode, detail: Option<String>) -> Over {
    use ErrorCode as E;
    let advice = match code {
        E::INCONSISTENT_GROUP_PROTOCOL => {
            Some("`partition.assignment.strategy` must share an assignor with the other members")
        }
        E::INVALID_SESSION_TIMEOUT => Some(
            "`session.timeout.ms` must lie between the broker's `group.min.session.timeout.ms` and \
             `group.max.session.timeout.ms`",
        ),
        E::UNSUPPORTED_VERSION => Some(
            "the broker does not offer this group protocol; set `group.protocol=classic`, or use \
             Kafka 4.0 or later with the consumer protocol enabled",
        ),
        E::UNSUPPORTED_ASSIGNOR => Some("change `group.remote.assignor`"),
        E::GROUP_ID_NOT_FOUND => {
            Some("the group cannot be converted as it is; set `group.protocol=classic`")
        }
        _ => None,
    };
    let detail: Vec<_> = advice.map(str::to_owned).into_iter().chain(detail).collect();
    let group = shared.settings.group();
    let error = match (code, shared.settings.group_instance_id.clone()) {
        (E::FENCED_INSTANCE_ID | E::UNRELEASED_INSTANCE_ID, Some(instance_id)) => {
            Error::Fenced { group, instance_id }
        }
        _ => {
            Error::Rejected { group, code, detail: (!detail.is_empty()).then(|| detail.join(": ")) }
        }
    };
    fail(shared, error)
}

pub(super) fn fail(shared: &Shared, error: Error) -> Over {
    shared.lock().fail(error, Instant::now());
    Over
}

/// Notes a failed attempt. The coordinator's own refusals also reach rebalance callbacks.
pub(super) fn note(shared: &Shared, failure: Failure) {
    note_since(shared, failure, Instant::now());
}

/// [`note`], for a heartbeat that was sent at `sent_at` and may have timed out.
pub(super) fn note_since(shared: &Shared, failure: Failure, sent_at: Instant) {
    let source = match failure {
        Failure::Persistent(Error::Group { .. } | Error::Assignor { .. }) => Source::Rebalance,
        _ => Source::Coordinator,
    };
    shared.lock().faults.raise_since(source, failure, sent_at, Instant::now());
}

/// Sends the request that leaves. Only a coordinator that has moved or is loading gets it again.
/// Returns whether the coordinator has heard.
pub(super) async fn say_goodbye<R: Request>(
    shared: &Shared,
    coordinator: &mut Coordinator,
    request: &R,
    code_of: fn(&R::Response) -> ErrorCode,
) -> bool {
    let mut backoff = shared.dialer.backoff();
    let attempts = async {
        for _ in 0..LEAVE_ATTEMPTS {
            if let Ok(reply) = coordinator.call(request, Duration::ZERO).await {
                let reaction = coordinator.react(ApiKey::LeaveGroup, code_of(&reply));
                if !matches!(reaction, Reaction::Retry | Reaction::FindCoordinator) {
                    return true;
                }
            }
            sleep(backoff.next()).await;
        }
        false
    };
    let heard = timeout(LEAVE_TIME, attempts).await == Ok(true);
    match heard {
        true => tracing::info!("left the group"),
        false => {
            tracing::warn!("could not tell the coordinator of leaving; the session will expire")
        }
    }
    heard
}
