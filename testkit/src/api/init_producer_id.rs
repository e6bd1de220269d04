use ottla_protocol::{
    ErrorCode,
    messages::{InitProducerIdRequest, InitProducerIdResponse},
};

use super::{Call, Handler, code};
use crate::{coordinator::millis, producer_state::Producer};

/// Kafka's `transaction.max.timeout.ms`.
const MAX_TIMEOUT_MS: i32 = 15 * 60 * 1000;

impl Handler for InitProducerIdRequest {
    async fn handle(&self, call: &Call<'_>) -> InitProducerIdResponse {
        let producer = init(self, call);
        InitProducerIdResponse {
            error_code: code(&producer),
            producer_id: producer.map_or(-1, |producer| producer.id),
            producer_epoch: producer.map_or(-1, |producer| producer.epoch),
            ..Default::default()
        }
    }
}

fn init(request: &InitProducerIdRequest, call: &Call<'_>) -> Result<Producer, ErrorCode> {
    call.check()?;
    let current = match (request.producer_id, request.producer_epoch) {
        (-1, -1) => None,
        (-1, _) | (_, -1) => return Err(ErrorCode::INVALID_REQUEST),
        (id, epoch) => Some(Producer { id, epoch }),
    };
    let Some(id) = &request.transactional_id else {
        return Ok(call.shared.update(|state| state.transactions.new_producer()));
    };
    call.in_transaction(id, 4, |state| {
        if !(1..=MAX_TIMEOUT_MS).contains(&request.transaction_timeout_ms) {
            return Err(ErrorCode::INVALID_TRANSACTION_TIMEOUT);
        }
        let timeout = millis(request.transaction_timeout_ms);
        state.transactions.init(id, current, timeout, call.shared.settings.transaction_marker_delay)
    })
}
