//! Who is to be woken when the lock is released.

use std::ops::BitOr;

/// Each component notes here whom its changes concern. The lock guard collects the notes and wakes
/// those tasks after it has unlocked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Wake {
    /// The application, in `poll`.
    pub(crate) poll: bool,
    /// Everything that waits for a condition on groups, commits, positions or metadata.
    pub(crate) control: bool,
    pub(crate) fetchers: bool,
    pub(crate) decoders: bool,
}

impl Wake {
    pub(crate) const ALL: Self = Self { poll: true, control: true, fetchers: true, decoders: true };
}

impl BitOr for Wake {
    type Output = Self;

    #[inline]
    fn bitor(self, other: Self) -> Self {
        Self {
            poll: self.poll | other.poll,
            control: self.control | other.control,
            fetchers: self.fetchers | other.fetchers,
            decoders: self.decoders | other.decoders,
        }
    }
}
