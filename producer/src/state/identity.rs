//! The name under which batches are written.

use ottla_protocol::TopicPartition;
use tokio::time::Instant;

use super::{
    queue::{Numbering, ProducerId},
    transactions::Transactions,
};
use crate::config::Settings;

pub(super) enum Identity {
    /// Without idempotence.
    Anonymous,
    /// `None` until the cluster has given an id.
    Idempotent(Option<ProducerId>),
    Transactional(Transactions),
}

impl Identity {
    pub(super) fn new(settings: &Settings) -> Self {
        match (&settings.transactional_id, settings.enable_idempotence) {
            (Some(_), _) => Self::Transactional(Transactions::new(settings.transaction_timeout)),
            (None, true) => Self::Idempotent(None),
            (None, false) => Self::Anonymous,
        }
    }

    pub(super) fn is_established(&self) -> bool {
        match self {
            Self::Anonymous => true,
            Self::Idempotent(id) => id.is_some(),
            Self::Transactional(transactions) => transactions.producer().is_some(),
        }
    }

    #[inline]
    pub(super) fn transactions(&mut self) -> Option<&mut Transactions> {
        match self {
            Self::Transactional(transactions) => Some(transactions),
            _ => None,
        }
    }

    /// How to number a partition's batches, or `None` if they must wait for the coordinator.
    pub(super) fn numbering(&mut self, name: &TopicPartition, now: Instant) -> Option<Numbering> {
        match self {
            Self::Anonymous => Some(Numbering::None),
            Self::Idempotent(id) => id.map(Numbering::Idempotent),
            Self::Transactional(it) => it.admit(name, now).map(Numbering::Transactional),
        }
    }
}
