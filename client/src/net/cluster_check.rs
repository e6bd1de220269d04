//! Keeps a client from following an address into another cluster.
//!
//! An address can change hands, as a pod's does. The new owner would take the client's commits and
//! records for those of its own topics and groups of the same names.

use std::{collections::BTreeSet, sync::Mutex, time::Duration};

use ottla_protocol::messages::MetadataResponse;
use tokio::time::Instant;

use super::lock;
use crate::{Error, address::BrokerAddress, config::Settings};

/// For how long a metadata reply vouches for the addresses in it. That spares a starting client a
/// round trip on each connection.
const VOUCHED_FOR: Duration = Duration::from_secs(10);

pub(crate) struct ClusterCheck {
    enabled: bool,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    /// The id in the first reply that had one.
    id: Option<String>,
    /// When the addresses in use were listed.
    listed_at: Option<Instant>,
    /// Addresses that have refused or ended a connection since they last gave the id.
    lost: BTreeSet<BrokerAddress>,
}

impl ClusterCheck {
    pub(super) fn new(settings: &Settings) -> Self {
        Self { enabled: settings.check_cluster_id, known: Mutex::default() }
    }

    pub(super) fn note_loss(&self, broker: &BrokerAddress) {
        lock(&self.known).lost.insert(broker.clone());
    }

    /// Whether a new connection to `broker` must be asked for its cluster's id.
    pub(super) fn is_due(&self, broker: &BrokerAddress) -> bool {
        let known = lock(&self.known);
        let is_vouched_for = known.listed_at.is_some_and(|at| at.elapsed() < VOUCHED_FOR);
        known.id.is_some() && (!is_vouched_for || known.lost.contains(broker))
    }

    /// Refuses a reply from another cluster than the first that answered.
    pub(super) fn verify(
        &self,
        broker: &BrokerAddress,
        reply: &MetadataResponse,
    ) -> Result<(), Error> {
        let found = reply.cluster_id.as_deref().filter(|id| self.enabled && !id.is_empty());
        let Some(found) = found else { return Ok(()) };
        let Known { id, lost, .. } = &mut *lock(&self.known);
        let expected = id.get_or_insert_with(|| found.to_owned());
        if expected == found {
            lost.remove(broker);
            return Ok(());
        }
        let problem = format!(
            "it belongs to the cluster {found:?}, and this client to {expected:?}; to follow an \
             address into another cluster, connect again or set `metadata.cluster.check.enable=false`"
        );
        Err(Error::protocol(broker, problem))
    }

    /// As [`verify`](Self::verify), for a reply whose addresses the client is going to use.
    pub(crate) fn adopt(
        &self,
        broker: &BrokerAddress,
        reply: &MetadataResponse,
    ) -> Result<(), Error> {
        self.verify(broker, reply).inspect_err(|_| self.note_loss(broker))?;
        let mut known = lock(&self.known);
        known.listed_at = Some(Instant::now());
        known.lost.retain(|lost| {
            reply.brokers.iter().any(|it| it.host == lost.host && it.port == i32::from(lost.port))
        });
        Ok(())
    }
}
