use std::cmp::Reverse;
use std::collections::BTreeSet;

/// Follows the aborted transactions of one Fetch response through its batches.
#[derive(Debug, Default)]
pub(super) struct AbortedTransactions {
    /// Producer ids and first offsets that the reader has not reached, the nearest last.
    ahead: Vec<(i64, i64)>,
    /// Producers between the start of an aborted transaction and its marker.
    open: BTreeSet<i64>,
}

impl AbortedTransactions {
    pub(super) fn add(&mut self, transactions: impl IntoIterator<Item = (i64, i64)>) {
        self.ahead.extend(transactions);
        // Not every broker sends the list in order.
        self.ahead.sort_unstable_by_key(|&(_, first_offset)| Reverse(first_offset));
    }

    /// Whether `producer_id` is inside an aborted transaction at `offset`.
    #[inline]
    pub(super) fn is_open(&mut self, producer_id: i64, offset: i64) -> bool {
        while let Some((producer_id, _)) = self.ahead.pop_if(|(_, first)| *first <= offset) {
            self.open.insert(producer_id);
        }
        self.open.contains(&producer_id)
    }

    pub(super) fn close(&mut self, producer_id: i64) {
        self.open.remove(&producer_id);
    }
}
