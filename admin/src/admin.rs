//! The client. Its calls are in the files of what they concern.

use std::{fmt, sync::Arc};

use crate::{AdminConfig, Error, call::Call, cluster::Cluster};

/// A client for topics, groups, offsets and settings. Clones share its connections.
///
/// Each call tries again after what usually heals, such as a lost connection or a moved
/// coordinator, for up to `default.api.timeout.ms` in all.
///
/// Every call is cancel-safe, though a change that was already sent may still take effect. The
/// same goes for [`Error::Timeout`]. If the reply to a change is lost, the next attempt can find
/// that the topic exists already, or that the group is gone.
#[derive(Clone)]
#[doc(alias = "AdminClient")]
pub struct Admin {
    cluster: Arc<Cluster>,
}

impl Admin {
    /// Connects to the cluster. It takes an [`AdminConfig`] or a [`ClientConfig`](crate::ClientConfig).
    ///
    /// # Errors
    /// If the settings are wrong, the login is refused, or no broker answers within
    /// `default.api.timeout.ms`.
    pub async fn connect(config: impl Into<AdminConfig>) -> Result<Self, Error> {
        let settings = config.into().into_settings()?;
        Ok(Self { cluster: Arc::new(Cluster::connect((*settings).clone()).await?) })
    }

    /// Starts the clock of the public call with this name.
    pub(crate) fn call(&self, name: &'static str) -> Call<'_> {
        Call::new(&self.cluster, name)
    }
}

impl fmt::Debug for Admin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let client_id = &self.cluster.dialer().settings().client_id;
        f.debug_struct("Admin").field("client_id", client_id).finish_non_exhaustive()
    }
}
