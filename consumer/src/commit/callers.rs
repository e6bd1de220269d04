//! The calls that wait for the outcome of a commit.

use std::collections::BTreeMap;

use ottla_protocol::TopicPartition;
use tokio::sync::oneshot;

use crate::error::CommitFailure;

pub(super) type Failures = BTreeMap<TopicPartition, CommitFailure>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct CallerId(u64);

/// A caller's claim on the outcome of its commit.
#[derive(Debug)]
pub(crate) struct Ticket {
    pub(crate) id: CallerId,
    pub(crate) outcome: oneshot::Receiver<Failures>,
}

#[derive(Debug)]
struct Caller {
    unanswered: usize,
    failures: Failures,
    outcome: oneshot::Sender<Failures>,
}

#[derive(Debug, Default)]
pub(super) struct Callers {
    waiting: BTreeMap<CallerId, Caller>,
    last_id: u64,
}

impl Callers {
    /// Registers a caller that waits for `partitions` answers.
    pub(super) fn add(&mut self, partitions: usize) -> Ticket {
        self.last_id += 1;
        let id = CallerId(self.last_id);
        let (sender, outcome) = oneshot::channel();
        let caller = Caller { unanswered: partitions, failures: Failures::new(), outcome: sender };
        self.waiting.insert(id, caller);
        self.reply_if_answered(id);
        Ticket { id, outcome }
    }

    pub(super) fn contains(&self, id: CallerId) -> bool {
        self.waiting.contains_key(&id)
    }

    /// Forgets the callers that were cancelled, and returns whether there were any.
    pub(super) fn forget_cancelled(&mut self) -> bool {
        self.waiting.extract_if(.., |_, caller| caller.outcome.is_closed()).count() > 0
    }

    pub(super) fn answer(
        &mut self,
        id: CallerId,
        name: &TopicPartition,
        failure: Option<&CommitFailure>,
    ) {
        if let Some(caller) = self.waiting.get_mut(&id) {
            caller.unanswered -= 1;
            caller.failures.extend(failure.map(|failure| (name.clone(), failure.clone())));
            self.reply_if_answered(id);
        }
    }

    fn reply_if_answered(&mut self, id: CallerId) {
        if self.waiting.get(&id).is_some_and(|caller| caller.unanswered == 0)
            && let Some(caller) = self.waiting.remove(&id)
        {
            // The caller may have been cancelled, which does not cancel its commit.
            let _ = caller.outcome.send(caller.failures);
        }
    }
}
