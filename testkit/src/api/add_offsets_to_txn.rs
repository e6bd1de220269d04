use ottla_protocol::{
    ErrorCode,
    messages::{AddOffsetsToTxnRequest, AddOffsetsToTxnResponse},
};

use super::{Call, Handler, code};
use crate::{producer_state::Producer, transaction_coordinator::Scope};

impl Handler for AddOffsetsToTxnRequest {
    async fn handle(&self, call: &Call<'_>) -> AddOffsetsToTxnResponse {
        let producer = Producer { id: self.producer_id, epoch: self.producer_epoch };
        let added = call.in_transaction(&self.transactional_id, 2, |state| {
            if state.groups.entry(&self.group_id, &state.nodes).denied {
                return Err(ErrorCode::GROUP_AUTHORIZATION_FAILED);
            }
            state.transactions.add(&self.transactional_id, producer, Scope::group(&self.group_id))
        });
        AddOffsetsToTxnResponse { error_code: code(&added), ..Default::default() }
    }
}
