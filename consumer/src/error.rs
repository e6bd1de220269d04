use std::{fmt, sync::Arc};

/// An error from application code: a callback, a handler or a token provider.
pub type BoxError = Box<dyn std::error::Error + Send + Sync + 'static>;

/// What lies behind an [`Error`]. Shared, so that errors can be cloned.
#[derive(Clone)]
pub struct Cause(Arc<dyn std::error::Error + Send + Sync + 'static>);

impl Cause {
    pub(crate) fn new(cause: impl Into<BoxError>) -> Self {
        Self(Arc::from(cause.into()))
    }

    /// The underlying error, if it is an `E`.
    pub fn downcast_ref<E: std::error::Error + 'static>(&self) -> Option<&E> {
        self.0.downcast_ref()
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Everything that can go wrong in a consumer.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting is unknown, has a bad value, or contradicts another.
    #[error("setting `{}`: {problem}", key.escape_debug())]
    #[non_exhaustive]
    Config {
        /// The setting's Kafka name.
        key: String,
        /// What is wrong, and what is allowed.
        problem: String,
    },

    /// A broker refused the connection, cut it, or did not answer in time.
    #[error("cannot reach broker {broker}: {cause}")]
    #[non_exhaustive]
    Connection {
        /// The broker's address.
        broker: String,
        /// The last failure.
        cause: Cause,
    },

    /// The peer does not speak Kafka's protocol, or its reply is malformed or past a limit.
    #[error("bad reply from {broker}: {cause}")]
    #[non_exhaustive]
    Protocol {
        /// The broker's address.
        broker: String,
        /// What was wrong with the reply.
        cause: Cause,
    },

    /// The TLS handshake was refused, by either side.
    #[error("TLS with broker {broker} failed: {cause}")]
    #[non_exhaustive]
    Tls {
        /// The broker's address.
        broker: String,
        /// Why it was refused.
        cause: Cause,
    },

    /// The SASL login failed.
    #[error("login to broker {broker} failed: {cause}")]
    #[non_exhaustive]
    Authentication {
        /// The broker's address.
        broker: String,
        /// Why it failed.
        cause: Cause,
    },

    /// The broker is too old for this consumer, or for one of its settings.
    #[error("broker {broker} is not supported: {problem}")]
    #[non_exhaustive]
    UnsupportedBroker {
        /// The broker's address.
        broker: String,
        /// What the broker lacks, and what to change.
        problem: String,
    },
}

impl Error {
    pub(crate) fn config(key: impl Into<String>, problem: impl Into<String>) -> Self {
        Self::Config { key: key.into(), problem: problem.into() }
    }

    pub(crate) fn connection(broker: impl fmt::Display, cause: impl Into<BoxError>) -> Self {
        Self::Connection { broker: broker.to_string(), cause: Cause::new(cause) }
    }

    pub(crate) fn protocol(broker: impl fmt::Display, cause: impl Into<BoxError>) -> Self {
        Self::Protocol { broker: broker.to_string(), cause: Cause::new(cause) }
    }

    pub(crate) fn tls(broker: impl fmt::Display, cause: impl Into<BoxError>) -> Self {
        Self::Tls { broker: broker.to_string(), cause: Cause::new(cause) }
    }

    pub(crate) fn authentication(broker: impl fmt::Display, cause: impl Into<BoxError>) -> Self {
        Self::Authentication { broker: broker.to_string(), cause: Cause::new(cause) }
    }

    pub(crate) fn unsupported(broker: impl fmt::Display, problem: impl Into<String>) -> Self {
        Self::UnsupportedBroker { broker: broker.to_string(), problem: problem.into() }
    }
}
