//! PLAIN (RFC 4616).

use futures_core::future::BoxFuture;

use super::{Exchange, Mechanism};
use crate::{Error, config::Secret};

/// The mechanism's only message.
pub(super) struct Plain(Secret);

impl Plain {
    pub(super) fn new(user: &str, password: &str) -> Self {
        Self(Secret::new(format!("\0{user}\0{password}")))
    }
}

impl Mechanism for Plain {
    fn authenticate<'a>(
        &'a self,
        exchange: &'a mut Exchange<'_>,
    ) -> BoxFuture<'a, Result<(), Error>> {
        Box::pin(async { exchange.step(self.0.expose().to_owned()).await.map(drop) })
    }
}
