//! The application's side of a rebalance: what is offered to it, and its callbacks in both styles.

mod callback;
mod listener;
mod offer;
mod runner;

pub use self::{
    callback::{Rebalance, RebalanceCallback, RebalanceEvent},
    listener::RebalanceListener,
};
pub(crate) use self::{
    offer::{Notice, Offer, next_revocation},
    runner::{Callbacks, Listener},
};
