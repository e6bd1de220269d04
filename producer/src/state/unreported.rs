//! Failures that no delivery has returned, kept for `flush` and `close`.

use std::sync::Arc;

use crate::{Error, delivery::Receipt};

#[derive(Default)]
pub(super) struct Unreported {
    /// Failed batches with a delivery that may yet be awaited.
    open: Vec<Arc<Receipt>>,
    /// How long `open` may grow before it is looked through again.
    sweep_at: usize,
    records: u64,
    cause: Option<Error>,
}

impl Unreported {
    pub(super) fn add(&mut self, receipt: Arc<Receipt>) {
        if self.open.len() >= self.sweep_at {
            for receipt in std::mem::take(&mut self.open) {
                match Arc::strong_count(&receipt) {
                    1 => self.count(&receipt),
                    _ => self.open.push(receipt),
                }
            }
            self.sweep_at = 2 * self.open.len() + 16;
        }
        self.open.push(receipt);
    }

    /// An error in doubt is preferred, so that the summary never says "not written" of such a record.
    fn count(&mut self, receipt: &Receipt) {
        let unseen = receipt.unseen_failures();
        self.records += u64::from(unseen);
        for (error, _) in receipt.failures().filter(|_| unseen > 0) {
            if self.cause.as_ref().is_none_or(|old| !old.is_in_doubt() && error.is_in_doubt()) {
                self.cause = Some(error.clone());
            }
        }
    }

    /// Sums up the failures that nobody has seen, and forgets them.
    pub(super) fn take(&mut self) -> Result<(), Error> {
        std::mem::take(&mut self.open).iter().for_each(|receipt| self.count(receipt));
        let Self { records, cause, .. } = std::mem::take(self);
        cause.map_or(Ok(()), |cause| Err(Error::Undelivered { records, cause: cause.into() }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::delivery::{Delivery, Promise, tests::poll};

    fn fail(unreported: &mut Unreported, count: u32, error: Error) -> Delivery {
        let promise = Promise::new(Arc::default(), count);
        let delivery = Delivery::new(promise.receipt(), 0, 0);
        unreported.add(promise.keep(Err(error), &mut Vec::new()).unwrap());
        delivery
    }

    #[test]
    fn only_failures_that_nobody_awaited_are_reported_and_only_once() {
        let mut unreported = Unreported::default();
        assert!(poll(&mut fail(&mut unreported, 1, Error::usage("seen"))).is_ready());
        assert!(poll(&mut fail(&mut unreported, 3, Error::Closed)).is_ready());
        let Err(Error::Undelivered { records: 2, cause }) = unreported.take() else { panic!() };
        assert!(matches!(*cause, Error::Closed));
        assert!(unreported.take().is_ok());
    }

    #[test]
    fn dropped_deliveries_cost_no_memory_and_doubt_is_not_hidden() {
        let mut unreported = Unreported::default();
        for index in 0..1000 {
            let error = if index == 500 { Error::Closed.in_doubt() } else { Error::Closed };
            fail(&mut unreported, 1, error);
        }
        assert!(unreported.open.len() <= 17);
        let error = unreported.take().unwrap_err();
        assert!(matches!(error, Error::Undelivered { records: 1000, .. }) && error.is_in_doubt());
    }
}
