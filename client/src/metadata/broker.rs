//! Brokers, and which of them leads a partition.

use std::fmt;

use crate::address::BrokerAddress;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeId(pub i32);

impl NodeId {
    /// The wire writes "no broker" as a negative id.
    pub fn from_wire(id: i32) -> Option<Self> {
        (id >= 0).then_some(Self(id))
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Clone, Debug)]
pub struct Broker {
    pub address: BrokerAddress,
    pub rack: Option<String>,
}

impl Broker {
    pub fn from_wire(host: String, port: i32, rack: Option<String>) -> Option<Self> {
        Some(Self { address: BrokerAddress::new(host, u16::try_from(port).ok()?), rack })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Leader {
    pub node: Option<NodeId>,
    pub epoch: Option<i32>,
}

impl Leader {
    pub fn from_wire(node: i32, epoch: i32) -> Self {
        Self { node: NodeId::from_wire(node), epoch: (epoch >= 0).then_some(epoch) }
    }

    pub fn is_older_than(self, other: Self) -> bool {
        matches!((self.epoch, other.epoch), (Some(ours), Some(theirs)) if ours < theirs)
    }
}
