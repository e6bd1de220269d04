//! Gets an idempotent producer its id, which any broker can give.

use std::{convert::Infallible, sync::Arc};

use ottla_client::{Failure, address::BrokerAddress, net::Link, reaction::Reaction};
use ottla_protocol::{ApiKey, ErrorCode, messages::InitProducerIdRequest};
use tokio::time::sleep;

use crate::{
    Error,
    shared::Shared,
    state::{ProducerId, Source},
};

pub(super) async fn run(shared: Arc<Shared>) -> Infallible {
    let mut link = Link::new(&shared.dialer, "producer id");
    let mut backoff = shared.dialer.backoff();
    let mut turn = usize::from(shared.dialer.rng().u16(..));
    loop {
        turn += 1;
        let broker = shared
            .until(|state| {
                let brokers =
                    Some(state.metadata.brokers()).filter(|_| state.needs_producer_id())?;
                Some(brokers.values().nth(turn.checked_rem(brokers.len())?)?.address.clone())
            })
            .await;
        match ask(&mut link, &broker).await {
            Ok(id) => {
                tracing::debug!(producer_id = id.id, "got a producer id");
                shared.with(|state| state.set_producer_id(id));
                link.disconnect();
                backoff.reset();
            }
            Err(failure) => {
                shared.with(|state| state.raise(Source::Coordinator, failure));
                sleep(backoff.next()).await;
            }
        }
    }
}

async fn ask(link: &mut Link, broker: &BrokerAddress) -> Result<ProducerId, Failure<Error>> {
    let request = InitProducerIdRequest {
        transactional_id: None,
        transaction_timeout_ms: i32::MAX,
        ..Default::default()
    };
    let reply = link.call(broker, &request).await?;
    let code = reply.error_code;
    if code.is_ok() {
        return Ok(ProducerId { id: reply.producer_id, epoch: reply.producer_epoch });
    }
    let detail = (code == ErrorCode::CLUSTER_AUTHORIZATION_FAILED).then(|| {
        "allow this principal to write to a topic, or IdempotentWrite on the cluster, or turn \
         `enable.idempotence` off"
            .to_owned()
    });
    let error = Error::Coordinator { transactional_id: None, code, detail };
    Err(Failure::new(Reaction::to(ApiKey::InitProducerId, code), error))
}
