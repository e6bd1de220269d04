//! What Kafka does. `interop/tests/fidelity` runs these same tests against the real one, with a
//! `Stage` of its own, so they use nothing of the testkit.

pub(crate) mod classic;
pub(crate) mod consumer;
mod fetch;
mod lookups;
mod offsets;
pub(crate) mod producer;
mod sequences;
mod transactional_offsets;
mod transactions;
