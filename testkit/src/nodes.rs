//! The brokers of a cluster.

use crate::fetch_session::Sessions;

pub(crate) struct Node {
    pub(crate) id: i32,
    pub(crate) host: String,
    pub(crate) port: u16,
    pub(crate) rack: Option<String>,
    pub(crate) running: bool,
    pub(crate) sessions: Sessions,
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
        self.get(id).is_some_and(|node| node.running)
    }

    pub(crate) fn running(&self) -> impl Iterator<Item = &Node> {
        self.0.iter().filter(|node| node.running)
    }
}
