//! The calls of a transactional producer, and of its coordinator's task.

use ottla_client::Failure;
use tokio::time::Instant;

use super::{
    Decision, Features, Life, Offsets, ProducerId, Protocol, Refusal, Source, State, Step, Ticket,
    Transactions,
};
use crate::Error;

/// What the coordinator's task is to do.
pub(crate) struct Errand {
    pub(crate) step: Step,
    pub(crate) producer: Option<ProducerId>,
    pub(crate) protocol: Protocol,
}

impl State {
    fn transactions(&mut self) -> &mut Transactions {
        self.identity.transactions().expect("only a transactional producer gets here")
    }

    /// `None` until the last transaction has ended.
    pub(crate) fn begin(&mut self) -> Result<Option<Ticket>, Error> {
        self.check_running()?;
        Ok(self.transactions().begin())
    }

    /// Why `begin` has had to wait.
    pub(crate) fn begin_delay(&mut self) -> Option<Error> {
        match self.transactions().is_undecided() {
            true => {
                Some(Error::usage("a transaction is still open; commit, abort or drop it first"))
            }
            false => self.root_cause(),
        }
    }

    pub(crate) fn add_offsets(&mut self, offsets: Offsets) -> Result<(), Error> {
        self.check_writable()?;
        self.transactions().add_offsets(offsets);
        self.batches.wake.control = true;
        Ok(())
    }

    /// `ticket` is the transaction's, or `None` for whichever is open.
    pub(crate) fn decide(&mut self, ticket: Option<&Ticket>, decision: Decision, now: Instant) {
        if self.identity.transactions().is_some_and(|it| it.decide(ticket, decision)) {
            self.settle();
            self.batches.hurry_all(now);
            (self.batches.wake.control, self.batches.wake.room) = (true, true);
        }
    }

    pub(crate) fn take_outcome(&mut self, ticket: &Ticket) -> Option<Result<(), Error>> {
        self.transactions().take_outcome(ticket)
    }

    /// The error that stopped the producer, unless that was `close`.
    pub(crate) fn check_not_failed(&self) -> Result<(), Error> {
        match &self.life {
            Life::Stopped(error) if !matches!(error, Error::Closed) => Err(error.clone()),
            _ => Ok(()),
        }
    }

    pub(crate) fn is_at_least_2_5(&mut self) -> bool {
        self.transactions().features().is_some_and(|features| features.raises_epochs)
    }

    pub(crate) fn note_features(&mut self, features: Features) {
        self.transactions().note_features(features);
    }

    pub(crate) fn next_errand(&mut self, now: Instant) -> Option<Errand> {
        if matches!(self.life, Life::Stopped(_)) {
            return None;
        }
        let drained = self.is_drained();
        let transactions = self.transactions();
        let was_open = transactions.is_open();
        let step = transactions.next_step(drained, now);
        let (producer, protocol) = (transactions.producer(), transactions.protocol());
        self.batches.wake.control |= was_open && !self.transactions().is_open();
        let step = step.map_err(|error| self.stop(error)).ok()??;
        Some(Errand { step, producer, protocol })
    }

    pub(crate) fn errand_done(
        &mut self,
        step: Step,
        outcome: Result<Option<ProducerId>, Refusal>,
        now: Instant,
    ) {
        match &outcome {
            Err(Refusal::Retry(error) | Refusal::Unanswered(error)) => {
                self.raise(Source::Coordinator, failure_of(error));
            }
            _ => self.faults.clear(Source::Coordinator),
        }
        let outcome = match outcome {
            Ok(producer) => self.transactions().succeeded(step, producer),
            Err(refusal) => self.transactions().refused(&step, refusal, now),
        };
        outcome.unwrap_or_else(|error| self.stop(error));
        self.settle();
        self.batches.wake_senders();
        self.batches.wake.control = true;
    }
}

/// A refused login or certificate is retried too, but does not heal by itself.
fn failure_of(error: &Error) -> Failure<Error> {
    match error {
        Error::Tls { .. } | Error::Authentication { .. } | Error::Protocol { .. } => {
            Failure::Persistent(error.clone())
        }
        _ => Failure::Retriable(error.clone()),
    }
}
