//! The shared settings as a value of their own.

use super::{Config, Role, Settings};
use crate::{ConfigError, Error};

crate::config! {
    @choices [
        /// The servers, the login and the timeouts, written once for several kinds of client.
        ///
        /// Each client's configuration converts from this with `From`, and adds settings of its own.
        /// The key of such a setting, like `group.id`, is ignored here with a warning, so give a
        /// file that has them to that client's configuration. `Debug` shows no secret.
        ClientConfig, SharedOnly, ConfigError
    ]
}

impl Role for SharedOnly {}

impl ClientConfig {
    #[doc(hidden)]
    pub fn for_role<R: Role>(&self) -> Config<R> {
        self.0.shared_part()
    }

    #[doc(hidden)]
    pub fn from_role<R: Role>(config: &Config<R>) -> Self {
        Self(config.shared_part())
    }

    /// The settled values, for a client that has no settings of its own.
    #[doc(hidden)]
    pub fn settle(self) -> Result<Settings, Error> {
        self.0.settle().map(|settings| settings.shared)
    }
}
