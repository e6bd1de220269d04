//! Which partitions each broker's sender has to look at, and when it must be woken.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use ottla_client::metadata::NodeId;
use tokio::{sync::Notify, time::Instant};

use super::{Slot, wake::Wake};

#[derive(Default)]
struct Sender {
    /// The broker's partitions that have records, and some that had until lately.
    active: BTreeSet<Slot>,
    /// Where the next request starts, so that a full one does not leave out the same partitions.
    resume: Slot,
    signal: Arc<Notify>,
    /// When the sender will look again without being woken.
    looks_at: Option<Instant>,
    started: bool,
}

#[derive(Default)]
pub(super) struct Senders(BTreeMap<NodeId, Sender>);

impl Senders {
    /// A partition that `node` leads has something to send at `due`.
    pub(super) fn schedule(&mut self, node: NodeId, slot: Slot, due: Instant, wake: &mut Wake) {
        let sender = self.0.entry(node).or_default();
        sender.active.insert(slot);
        wake.control |= !sender.started;
        if sender.looks_at.is_none_or(|at| due < at) {
            sender.looks_at = Some(due);
            wake.senders.push(Arc::clone(&sender.signal));
        }
    }

    /// Something has changed that may let any partition go on.
    pub(super) fn wake_all(&self, wake: &mut Wake) {
        let busy = self.0.values().filter(|sender| !sender.active.is_empty());
        wake.senders.extend(busy.map(|sender| Arc::clone(&sender.signal)));
    }

    /// A broker that needs a task, which the caller then starts.
    pub(super) fn start_next(&mut self) -> Option<(NodeId, Arc<Notify>)> {
        let (node, sender) = self.0.iter_mut().find(|(_, sender)| !sender.started)?;
        sender.started = true;
        Some((*node, Arc::clone(&sender.signal)))
    }

    /// Forgets the partitions of `node` that `keep` does not want.
    pub(super) fn retain(&mut self, node: NodeId, mut keep: impl FnMut(Slot) -> bool) {
        if let Some(sender) = self.0.get_mut(&node) {
            sender.active.retain(|slot| keep(*slot));
        }
    }

    /// The active partitions of `node`, starting with the one whose turn it is.
    pub(super) fn active(&self, node: NodeId) -> impl Iterator<Item = Slot> {
        (self.0.get(&node).into_iter())
            .flat_map(|it| it.active.range(it.resume..).chain(it.active.range(..it.resume)))
            .copied()
    }

    pub(super) fn resume_at(&mut self, node: NodeId, slot: Slot) {
        self.0.entry(node).or_default().resume = slot;
    }

    /// The sender has looked, and will again at `next`, or else only when it is woken.
    pub(super) fn looked(&mut self, node: NodeId, next: Option<Instant>) {
        self.0.entry(node).or_default().looks_at = next;
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_sender_is_woken_only_for_something_earlier_than_it_waits_for() {
        let (mut senders, node, now) = (Senders::default(), NodeId(1), Instant::now());
        let wakes = [5, 6, 5, 0].map(|millis| {
            let mut wake = Wake::default();
            senders.schedule(node, 0, now + Duration::from_millis(millis), &mut wake);
            wake.senders.len()
        });
        assert_eq!(wakes, [1, 0, 0, 1]);
    }

    #[test]
    fn partitions_that_a_full_request_left_out_come_first_in_the_next() {
        let (mut senders, node) = (Senders::default(), NodeId(1));
        (0..4).for_each(|slot| senders.schedule(node, slot, Instant::now(), &mut Wake::default()));
        senders.resume_at(node, 2);
        assert_eq!(senders.active(node).collect::<Vec<_>>(), [2, 3, 0, 1]);
    }
}
