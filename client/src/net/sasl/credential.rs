//! Credentials that come from elsewhere and expire.

use std::time::Duration;

use tokio::{sync::Mutex, time::Instant};

use crate::{config::Settings, trace::event};

/// Why there is nothing to log in with.
#[derive(Debug, thiserror::Error)]
pub(super) enum NoCredential {
    /// Asking again would bring the same answer, until a person acts.
    #[error("{0}")]
    Refused(String),
    /// The issuer cannot be reached or is busy. This is retried, as a broker's outage is.
    #[error("{0}")]
    #[cfg_attr(not(any(feature = "oidc", feature = "kerberos", feature = "aws")), allow(dead_code))]
    Unavailable(String),
}

/// How long an issuer may take. Less than a login may, so that the error names the culprit.
pub(super) fn patience(settings: &Settings) -> Duration {
    settings.connection_setup_timeout.min(settings.request_timeout).mul_f64(0.8)
}

/// Gives one of the built-in issuers that long.
#[cfg(any(feature = "oidc", feature = "kerberos", feature = "aws"))]
pub(super) async fn in_time<T>(
    settings: &Settings,
    issuer: &str,
    request: impl Future<Output = Result<T, NoCredential>>,
) -> Result<T, NoCredential> {
    let patience = patience(settings);
    let late = || NoCredential::Unavailable(format!("no answer from {issuer} in {patience:?}"));
    tokio::time::timeout(patience, request).await.unwrap_or_else(|_| Err(late()))
}

/// The latest credential, which all of a client's connections share.
pub(super) struct Cached<T>(Mutex<Option<Entry<T>>>);

struct Entry<T> {
    value: T,
    asked_at: Instant,
    lifetime: Duration,
}

impl<T: Clone> Cached<T> {
    pub(super) fn new() -> Self {
        Self(Mutex::new(None))
    }

    /// Awaits `fetch`, for a credential and its lifetime, unless the last is still fresh. One
    /// fetch runs at a time.
    ///
    /// A session ends no later than its credential, and is renewed after 85% of its time. By then
    /// the credential is past four fifths of its own, so a renewal never repeats one that is about
    /// to expire.
    pub(super) async fn get(
        &self,
        settings: &Settings,
        fetch: impl Future<Output = Result<(T, Duration), NoCredential>>,
    ) -> Result<T, NoCredential> {
        let mut latest = self.0.lock().await;
        let asked_at = Instant::now();
        if let Some(entry) = &*latest
            && asked_at - entry.asked_at < entry.lifetime / 5 * 4
        {
            return Ok(entry.value.clone());
        }
        match (fetch.await, &*latest) {
            (Ok((value, lifetime)), _) => {
                Ok(latest.insert(Entry { value, asked_at, lifetime }).value.clone())
            }
            (Err(error), Some(entry)) if entry.asked_at.elapsed() < entry.lifetime => {
                event!(settings, Warn, error = display(&error);
                    "cannot renew the credential; using the last one meanwhile");
                Ok(entry.value.clone())
            }
            (Err(error), _) => Err(error),
        }
    }

    /// Drops a credential that a broker refused, unless it has been replaced since.
    pub(super) async fn forget(&self, is_refused: impl FnOnce(&T) -> bool) {
        self.0.lock().await.take_if(|entry| is_refused(&entry.value));
    }
}
