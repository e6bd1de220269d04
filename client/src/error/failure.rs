//! An error, with whether trying again can help.

use super::Error;
use crate::reaction::Reaction;

/// A failed attempt at something that will be tried again. `E` is a client's own error type.
#[derive(Clone, Debug)]
pub enum Failure<E = Error> {
    /// It usually heals, so the application hears of it only if it lasts.
    Retriable(E),
    /// It will not heal unless somebody acts.
    Persistent(E),
}

impl<E> Failure<E> {
    pub fn new(reaction: Reaction, error: E) -> Self {
        match reaction {
            Reaction::Report | Reaction::Fatal => Self::Persistent(error),
            Reaction::Retry
            | Reaction::Refresh
            | Reaction::FindCoordinator
            | Reaction::Rejoin
            | Reaction::Lost => Self::Retriable(error),
        }
    }

    pub fn error(&self) -> &E {
        let (Self::Retriable(error) | Self::Persistent(error)) = self;
        error
    }

    pub fn into_error(self) -> E {
        let (Self::Retriable(error) | Self::Persistent(error)) = self;
        error
    }

    /// The same failure, with another type of error.
    pub fn convert<F: From<E>>(self) -> Failure<F> {
        match self {
            Self::Retriable(error) => Failure::Retriable(error.into()),
            Self::Persistent(error) => Failure::Persistent(error.into()),
        }
    }
}

/// Classifies an error of the transport: only a broken connection heals by itself.
impl<E: From<Error>> From<Error> for Failure<E> {
    fn from(error: Error) -> Self {
        match error {
            Error::Connection { .. } => Self::Retriable(error.into()),
            _ => Self::Persistent(error.into()),
        }
    }
}
