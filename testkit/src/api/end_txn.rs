use ottla_protocol::{
    messages::{EndTxnRequest, EndTxnResponse},
    records::Marker,
};

use super::{Call, Handler, code};
use crate::producer_state::Producer;

impl Handler for EndTxnRequest {
    async fn handle(&self, call: &Call<'_>) -> EndTxnResponse {
        let producer = Producer { id: self.producer_id, epoch: self.producer_epoch };
        let marker = if self.committed { Marker::Commit } else { Marker::Abort };
        let next = call.in_transaction(&self.transactional_id, 2, |state| {
            state.transactions.end(&self.transactional_id, producer, marker, call.version >= 5)
        });
        EndTxnResponse {
            error_code: code(&next),
            producer_id: next.map_or(-1, |next| next.id),
            producer_epoch: next.map_or(-1, |next| next.epoch),
            ..Default::default()
        }
    }
}
