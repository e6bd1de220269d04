//! The errors of others, as our own errors carry them.

use std::{fmt, iter::successors, sync::Arc};

/// An error from application code: a callback, a handler or a token provider.
pub type BoxError = Box<dyn std::error::Error + Send + Sync + 'static>;

/// What lies behind an error. Shared, so that errors can be cloned.
#[derive(Clone)]
pub struct Cause(Arc<dyn std::error::Error + Send + Sync + 'static>);

impl Cause {
    /// `cause` must not be a `Cause` itself, or `downcast_ref` would no longer find the error in it.
    #[doc(hidden)]
    pub fn new(cause: impl Into<BoxError>) -> Self {
        Self(Arc::from(cause.into()))
    }

    /// The underlying error, if it is an `E`.
    pub fn downcast_ref<E: std::error::Error + 'static>(&self) -> Option<&E> {
        self.0.downcast_ref()
    }
}

/// The underlying error, whose sources can then be walked.
impl AsRef<dyn std::error::Error + Send + Sync + 'static> for Cause {
    fn as_ref(&self) -> &(dyn std::error::Error + Send + Sync + 'static) {
        &*self.0
    }
}

/// Shows the error and its sources, less those that it quotes itself.
impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = self.0.to_string();
        for source in successors(self.0.source(), |error| error.source()) {
            let source = source.to_string();
            if !text.contains(&source) {
                text = format!("{text}: {source}");
            }
        }
        f.write_str(&text)
    }
}

impl fmt::Debug for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use std::io;

    use super::Cause;

    #[derive(Debug, thiserror::Error)]
    #[error("{0}")]
    struct Context(&'static str, #[source] io::Error);

    #[test]
    fn a_cause_shows_each_of_its_sources_once() {
        for context in ["cannot flush", "cannot flush: disk full"] {
            let cause = Cause::new(Context(context, io::Error::other("disk full")));
            assert_eq!(cause.to_string(), "cannot flush: disk full");
            assert!(cause.as_ref().source().is_some_and(|source| source.is::<io::Error>()));
        }
    }
}
