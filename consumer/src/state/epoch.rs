//! What tells a current reply from a stale one.

/// Renewed whenever what is in flight for a partition becomes void: on assign, seek, a change of
/// leader and eviction. A reply to a request from an older epoch is dropped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Epoch(u64);

impl Epoch {
    pub(crate) fn next(&mut self) -> Self {
        self.0 += 1;
        *self
    }
}
