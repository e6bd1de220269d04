//! The transaction coordinator: which broker has each transactional id, and producer ids.

mod transaction;

use std::{collections::BTreeMap, time::Duration};

use ottla_protocol::{ErrorCode, records::Marker};
use tokio::time::Instant;

use self::transaction::{Bump, Transaction};
pub(crate) use self::transaction::{Markers, Scope};
use crate::{nodes::Nodes, producer_state::Producer};

/// Hands out producer ids, from 1.
#[derive(Default)]
struct ProducerIds(i64);

impl ProducerIds {
    fn next(&mut self) -> Producer {
        self.0 += 1;
        Producer { id: self.0, epoch: 0 }
    }
}

/// Where a transactional id lives, and who may use it.
pub(crate) struct Placement {
    pub(crate) coordinator: Option<i32>,
    pub(crate) denied: bool,
}

#[derive(Default)]
pub(crate) struct Transactions {
    placements: BTreeMap<String, Placement>,
    by_id: BTreeMap<String, Transaction>,
    producer_ids: ProducerIds,
    /// The level of the feature `transaction.version`, and how often it has been set.
    version: (i16, i64),
}

impl Transactions {
    pub(crate) fn version(&self) -> (i16, i64) {
        self.version
    }

    pub(crate) fn set_version(&mut self, level: i16) {
        self.version = (level, self.version.1 + 1);
    }

    /// The rules under which the coordinator itself aborts a transaction.
    fn bump(&self) -> Bump {
        if self.version.0 >= 2 { Bump::Recoverable } else { Bump::Final }
    }

    pub(crate) fn new_producer(&mut self) -> Producer {
        self.producer_ids.next()
    }

    pub(crate) fn placement(&mut self, id: &str, nodes: &Nodes) -> &mut Placement {
        let new = || Placement { coordinator: nodes.coordinator_for(id), denied: false };
        self.placements.entry(id.to_owned()).or_insert_with(new)
    }

    pub(crate) fn check_allowed(&self, id: &str) -> Result<(), ErrorCode> {
        match self.placements.get(id) {
            Some(placement) if placement.denied => {
                Err(ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED)
            }
            _ => Ok(()),
        }
    }

    /// Checks that a client may ask this broker about the id.
    pub(crate) fn check_at(
        &mut self,
        broker: i32,
        id: &str,
        nodes: &Nodes,
    ) -> Result<(), ErrorCode> {
        self.check_allowed(id)?;
        if id.is_empty() {
            return Err(ErrorCode::INVALID_REQUEST);
        }
        let is_here = self.placement(id, nodes).coordinator == Some(broker);
        is_here.then_some(()).ok_or(ErrorCode::NOT_COORDINATOR)
    }

    pub(crate) fn elect(&mut self, nodes: &Nodes) {
        for (id, Placement { coordinator, .. }) in &mut self.placements {
            if !coordinator.is_some_and(|broker| nodes.is_running(broker)) {
                *coordinator = nodes.coordinator_for(id);
            }
        }
    }

    pub(crate) fn get(&self, id: &str) -> Result<&Transaction, ErrorCode> {
        self.by_id.get(id).ok_or(ErrorCode::INVALID_PRODUCER_ID_MAPPING)
    }

    /// InitProducerId. `current` is what a producer that only wants a new epoch has now.
    pub(crate) fn init(
        &mut self,
        id: &str,
        current: Option<Producer>,
        timeout: Duration,
        marker_delay: Duration,
    ) -> Result<Producer, ErrorCode> {
        let bump = self.bump();
        if let Some(transaction) = self.by_id.get_mut(id) {
            return transaction.init(current, timeout, bump, &mut self.producer_ids);
        }
        let producer = self.producer_ids.next();
        self.by_id.insert(id.to_owned(), Transaction::new(producer, timeout, marker_delay));
        Ok(producer)
    }

    /// Adds partitions or groups to the id's transaction, and begins one if none is open.
    pub(crate) fn add(
        &mut self,
        id: &str,
        producer: Producer,
        scope: Scope,
    ) -> Result<(), ErrorCode> {
        self.by_id.get_mut(id).ok_or(ErrorCode::INVALID_PRODUCER_ID_MAPPING)?.add(producer, scope)
    }

    /// What a leader or a group coordinator asks before it takes a transaction's write (KIP-890).
    /// Under version 2 the write `joins` the transaction; under version 1 it must have been added.
    pub(crate) fn admit_write(
        &mut self,
        id: &str,
        producer: Producer,
        scope: Scope,
        joins: bool,
    ) -> Result<(), ErrorCode> {
        let admitted = if joins {
            self.add(id, producer, scope)
        } else {
            self.get(id)?.verify(producer, &scope)
        };
        admitted.map_err(|code| match code {
            ErrorCode::PRODUCER_FENCED => ErrorCode::INVALID_PRODUCER_EPOCH,
            _ => code,
        })
    }

    /// EndTxn. Returns what the producer is to go on with, which changes only with `bumps_epoch`.
    pub(crate) fn end(
        &mut self,
        id: &str,
        producer: Producer,
        marker: Marker,
        bumps_epoch: bool,
    ) -> Result<Producer, ErrorCode> {
        let transaction = self.by_id.get_mut(id).ok_or(ErrorCode::INVALID_PRODUCER_ID_MAPPING)?;
        if bumps_epoch {
            transaction.end_and_bump(producer, marker, &mut self.producer_ids)?;
        } else {
            transaction.end(producer, marker)?;
        }
        Ok(transaction.producer())
    }

    /// Aborts the id's open transaction as its timeout does. Returns whether there was one.
    pub(crate) fn time_out(&mut self, id: &str) -> bool {
        let bump = self.bump();
        let transaction = self.by_id.get_mut(id);
        transaction.is_some_and(|transaction| transaction.fence(bump, &mut self.producer_ids))
    }

    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.by_id.values().filter_map(Transaction::deadline).min()
    }

    pub(crate) fn expire(&mut self, now: Instant) {
        let bump = self.bump();
        for transaction in self.by_id.values_mut() {
            if transaction.deadline().is_some_and(|deadline| deadline <= now) {
                transaction.fence(bump, &mut self.producer_ids);
            }
        }
    }

    pub(crate) fn take_due_markers(&mut self) -> Vec<Markers> {
        self.by_id.values_mut().filter_map(Transaction::take_due_markers).collect()
    }
}
