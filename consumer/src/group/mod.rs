//! The group task. Both protocols sit behind [`Membership`], and nothing else tells them apart.

mod classic;
mod heartbeat;
mod leader;
mod membership;
mod next_gen;
mod restart;
mod target;

use std::{convert::Infallible, sync::Arc};

use tokio::time::{Instant, sleep_until};

use self::{classic::Classic, membership::Membership, next_gen::NextGen};
use crate::{config::GroupProtocol, shared::Shared, state::Order};

pub(crate) async fn run(shared: Arc<Shared>) -> Infallible {
    match shared.settings.group_protocol {
        GroupProtocol::Classic => obey(&shared, Classic::new(&shared)).await,
        GroupProtocol::Consumer => obey(&shared, NextGen::new(&shared)).await,
    }
}

async fn obey(shared: &Shared, mut membership: impl Membership) -> Infallible {
    let mut backoff = shared.dialer.backoff();
    let mut not_before = None;
    loop {
        match shared
            .wait(&shared.signals.control, |state, now| state.next_order(now).ok_or(None))
            .await
        {
            Order::Leave => {
                membership.leave().await;
                shared.lock().has_left();
            }
            Order::Join => {
                let mut began = None;
                let keep = async {
                    if let Some(at) = not_before {
                        sleep_until(at).await;
                    }
                    began = Some(Instant::now());
                    membership.keep().await;
                };
                tokio::select! {
                    biased;
                    () = shared.until(|state| state.membership_is_over().then_some(())) => {}
                    () = keep => {}
                }
                // A membership that the coordinator or a callback ends at once must not cause a
                // tight loop.
                not_before = began.map(|began| began + backoff.next()).or(not_before);
            }
        }
    }
}
