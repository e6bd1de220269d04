//! The brokers of a cluster.

use std::sync::Weak;

use crate::{fetch_session::Sessions, state::Shared};

pub(crate) enum Status {
    Running,
    Stopped,
    /// Stopped, and a broker of this or another cluster answers at its address.
    Replaced {
        cluster: Weak<Shared>,
        broker: i32,
    },
    /// Stopped, and no longer a part of the cluster.
    Removed,
}

pub(crate) struct Node {
    pub(crate) id: i32,
    pub(crate) host: String,
    pub(crate) port: u16,
    pub(crate) rack: Option<String>,
    pub(crate) status: Status,
    pub(crate) sessions: Sessions,
}

impl Node {
    pub(crate) fn is_running(&self) -> bool {
        matches!(self.status, Status::Running)
    }
}

/// The brokers, indexed by id.
#[derive(Default)]
pub(crate) struct Nodes(pub(crate) Vec<Node>);

impl Nodes {
    pub(crate) fn get(&self, id: i32) -> Option<&Node> {
        self.0.get(usize::try_from(id).ok()?)
    }

    /// For ids that the cluster itself handed out.
    pub(crate) fn known(&mut self, id: i32) -> &mut Node {
        &mut self.0[id as usize]
    }

    pub(crate) fn is_running(&self, id: i32) -> bool {
        self.get(id).is_some_and(Node::is_running)
    }

    pub(crate) fn running(&self) -> impl Iterator<Item = &Node> {
        self.0.iter().filter(|node| node.is_running())
    }

    /// Spreads coordinators over the running brokers.
    pub(crate) fn coordinator_for(&self, key: &str) -> Option<i32> {
        let index =
            key.bytes().map(usize::from).sum::<usize>().checked_rem(self.running().count())?;
        self.running().nth(index).map(|node| node.id)
    }

    /// The brokers that can be given partitions.
    pub(crate) fn members(&self) -> impl Iterator<Item = &Node> {
        self.0.iter().filter(|node| !matches!(node.status, Status::Removed))
    }
}
