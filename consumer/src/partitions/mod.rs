//! The table of partitions: everything that the consumer knows about each partition that it has.
//!
//! Other modules read a [`Partition`] through its methods, and change it only through an [`Entry`]
//! or the [`PartitionTable`]. Those moves keep the table's indexes right, withdraw the faults that
//! they make obsolete, and wake the tasks that they concern.

mod buffer;
mod delivery;
mod entry;
mod eviction;
mod inbox;
mod index;
mod lease;
mod ledger;
mod ledgers;
mod loan;
mod ownership;
mod partition;
mod position;
mod progress;
mod route;
mod stored;
mod table;
#[cfg(test)]
pub(crate) mod testing;

#[cfg(test)]
pub(crate) use self::lease::Lessor;
pub(crate) use self::{
    buffer::Charge,
    delivery::{Delivery, Ends, PollBatch, PollLimits},
    entry::Entry,
    inbox::Outcome,
    lease::{AckGroup, Lease, Lineage},
    ledger::Usage,
    loan::Loan,
    ownership::{Ownership, Stage},
    partition::{Partition, Version},
    position::{Check, Lookup, Reset, Start},
    progress::Progress,
    table::PartitionTable,
};
