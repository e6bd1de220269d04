use std::{fmt, sync::Arc};

use crate::{state::Shared, transaction_coordinator::Placement};

/// A `transactional.id` that a client uses. Made by
/// [`Cluster::transactional_id`](crate::Cluster::transactional_id).
///
/// For transactions that the test itself writes, see
/// [`TransactionalProducer`](crate::TransactionalProducer).
#[derive(Clone)]
pub struct TransactionalId {
    pub(crate) shared: Arc<Shared>,
    pub(crate) id: String,
}

impl TransactionalId {
    /// The id and epoch of the one producer that may use it, once there has been one.
    pub fn producer(&self) -> Option<(i64, i16)> {
        let producer = self.shared.state().transactions.get(&self.id).ok()?.producer();
        Some((producer.id, producer.epoch))
    }

    /// Whether a transaction has begun and its markers are yet to be written.
    pub fn has_open_transaction(&self) -> bool {
        self.shared.state().transactions.get(&self.id).is_ok_and(|it| it.is_open())
    }

    /// Aborts the open transaction as if its time had run out, and returns whether there was one.
    pub fn time_out(&self) -> bool {
        self.shared.update(|state| state.transactions.time_out(&self.id))
    }

    /// The broker that coordinates it, unless none is running.
    pub fn coordinator(&self) -> Option<i32> {
        self.with_placement(|placement| placement.coordinator)
    }

    /// Hands it to a running broker. An open transaction goes on.
    #[track_caller]
    pub fn move_coordinator(&self, broker: i32) {
        assert!(self.shared.state().nodes.is_running(broker), "broker {broker} is not running");
        self.with_placement(|placement| placement.coordinator = Some(broker));
        self.shared.changed.notify_waiters();
    }

    /// Answers `TRANSACTIONAL_ID_AUTHORIZATION_FAILED` to everything that names it.
    pub fn deny(&self) {
        self.with_placement(|placement| placement.denied = true);
    }

    /// Undoes [`deny`](Self::deny).
    pub fn allow(&self) {
        self.with_placement(|placement| placement.denied = false);
    }

    fn with_placement<T>(&self, act: impl FnOnce(&mut Placement) -> T) -> T {
        let state = &mut *self.shared.state();
        act(state.transactions.placement(&self.id, &state.nodes))
    }
}

impl fmt::Debug for TransactionalId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TransactionalId").field(&self.id).finish()
    }
}
