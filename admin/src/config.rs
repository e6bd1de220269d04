//! Settings. An admin client has only those that all clients share.

use ottla_client::config::{
    Role,
    foreign::{CONSUMER_KEYS, PRODUCER_KEYS},
};

use crate::Error;

ottla_client::config! {
    /// The settings of an [`Admin`](crate::Admin): the servers, the login and the timeouts.
    ///
    /// It passes over the settings of consumers and producers, so it can read a service's own
    /// properties file. `Debug` shows no secret.
    pub struct AdminConfig(Settings), errors Error;
}

impl Role for Settings {
    const IGNORED: &[&[&str]] = &[CONSUMER_KEYS, PRODUCER_KEYS];
}
