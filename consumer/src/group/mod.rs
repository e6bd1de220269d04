//! Membership of a group: its state, and the task that talks to the coordinator. Both protocols sit behind [`Protocol`], and nothing else tells them apart.

mod classic;
mod heartbeat;
mod leader;
mod member;
mod next_gen;
mod protocol;
mod restart;
mod subscription;
mod target;

use std::{convert::Infallible, sync::Arc};

use tokio::time::{Instant, sleep_until};

use self::{classic::Classic, next_gen::NextGen, protocol::Protocol};
pub(crate) use self::{
    member::{Expiry, Identity, Member},
    subscription::{Subscription, Subscriptions},
};
use crate::{
    config::GroupProtocol,
    state::{Shared, State},
};

pub(crate) async fn run(shared: Arc<Shared>) -> Infallible {
    match shared.settings.group_protocol {
        GroupProtocol::Classic => follow(&shared, Classic::new(&shared)).await,
        GroupProtocol::Consumer => follow(&shared, NextGen::new(&shared)).await,
    }
}

async fn follow(shared: &Shared, mut protocol: impl Protocol) -> Infallible {
    let mut backoff = shared.dialer.backoff();
    let mut not_before = None;
    loop {
        match shared
            .wait(&shared.signals.control, |state, now| next_step(state, now).ok_or(None))
            .await
        {
            Step::Leave => {
                protocol.leave().await;
                shared.lock().has_left();
            }
            Step::Join => {
                let mut began = None;
                let keep = async {
                    if let Some(at) = not_before {
                        sleep_until(at).await;
                    }
                    began = Some(Instant::now());
                    protocol.keep().await;
                };
                tokio::select! {
                    biased;
                    () = shared.until(|state| (!state.member.is_in_group() || state.must_leave()).then_some(())) => {}
                    () = keep => {}
                }
                // A membership that the coordinator or a callback ends at once must not cause a
                // tight loop.
                not_before = began.map(|began| began + backoff.next()).or(not_before);
            }
        }
    }
}

enum Step {
    Join,
    Leave,
}

fn next_step(state: &mut State, now: Instant) -> Option<Step> {
    if state.must_leave() {
        state.lose_membership("leaving", now);
        return Some(Step::Leave);
    }
    state.may_join().then(|| {
        state.member.begin_join(&mut state.faults, now);
        Step::Join
    })
}
