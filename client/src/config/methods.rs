//! The methods that every public configuration has, beside one for each setting.

#[doc(hidden)]
#[macro_export]
macro_rules! config_methods {
    ($config:ident, $settings:ident, $error:ty) => {
        impl $config {
            /// The default settings, with a comma-separated list of `host:port` to find the cluster by.
            pub fn new(bootstrap_servers: impl AsRef<str>) -> Self {
                Self::default().bootstrap_servers(bootstrap_servers)
            }

            /// Reads a Java or librdkafka properties file.
            ///
            /// A line that means nothing here is ignored with a warning, unless that would weaken
            /// security or change which records are read.
            ///
            /// # Errors
            /// If the file cannot be read, or has such a line or a value that is not allowed.
            pub fn from_file(path: impl AsRef<Path>) -> Result<Self, $error> {
                let mut config = Self::default();
                config.set_from_file(path)?;
                Ok(config)
            }

            /// Reads the text of a Java or librdkafka properties file.
            ///
            /// # Errors
            /// If the text is malformed, or as [`from_file`](Self::from_file).
            pub fn from_properties(text: impl AsRef<[u8]>) -> Result<Self, $error> {
                let mut config = Self::default();
                config.0.set_from_properties(text.as_ref())?;
                Ok(config)
            }

            /// Reads the environment variables that start with `prefix`: under `KAFKA`,
            /// `KAFKA_CLIENT_ID` is `client.id`.
            ///
            /// The variables that Kubernetes sets for a service, such as `KAFKA_PORT`, are passed
            /// over. The rest are treated as the lines of a [file](Self::from_file).
            ///
            /// # Errors
            /// If `prefix` is empty, or as [`from_file`](Self::from_file).
            pub fn from_env(prefix: impl AsRef<str>) -> Result<Self, $error> {
                let mut config = Self::default();
                config.set_from_env(prefix)?;
                Ok(config)
            }

            /// Takes settings from a map, an array or any other source of names and values.
            ///
            /// # Errors
            /// As [`set_all`](Self::set_all).
            pub fn from_pairs(
                pairs: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
            ) -> Result<Self, $error> {
                let mut config = Self::default();
                config.set_all(pairs)?;
                Ok(config)
            }

            /// Gives a setting under its Java or librdkafka name.
            ///
            /// A key that means nothing here, such as a deserializer or a setting of another kind of
            /// client, is accepted with a trace. An empty value clears a setting that is optional.
            ///
            /// # Errors
            /// If the value is not allowed, the key looks like a typo, or ignoring it would be unsafe.
            /// The configuration is then unchanged.
            pub fn set(
                &mut self,
                key: impl AsRef<str>,
                value: impl AsRef<str>,
            ) -> Result<&mut Self, $error> {
                self.0.set(key.as_ref(), value.as_ref())?;
                Ok(self)
            }

            /// Calls [`set`](Self::set) for each pair.
            ///
            /// # Errors
            /// As `set`, and if two names of a setting about security, or of the servers, are given
            /// different values. The configuration is then unchanged.
            pub fn set_all(
                &mut self,
                pairs: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
            ) -> Result<&mut Self, $error> {
                self.0.set_all(pairs)?;
                Ok(self)
            }

            /// Lays a properties file over the settings so far, which keep their values unless it names them.
            ///
            /// # Errors
            /// As [`from_file`](Self::from_file). The configuration is then unchanged.
            pub fn set_from_file(&mut self, path: impl AsRef<Path>) -> Result<&mut Self, $error> {
                self.0.set_from_file(path.as_ref())?;
                Ok(self)
            }

            /// Lays the environment over the settings so far.
            ///
            /// # Errors
            /// As [`from_env`](Self::from_env). The configuration is then unchanged.
            pub fn set_from_env(&mut self, prefix: impl AsRef<str>) -> Result<&mut Self, $error> {
                self.0.set_from_variables(prefix.as_ref(), std::env::vars_os())?;
                Ok(self)
            }

            /// Checks the settings against each other, and loads the certificates and keys that
            /// they name. It needs neither a broker nor a runtime.
            ///
            /// # Errors
            /// The error that connecting would give for these settings.
            pub fn validate(&self) -> Result<(), $error> {
                Ok(self.0.validate()?)
            }

            /// The value of a setting as text, given or default. A secret reads as `[redacted]`.
            ///
            /// `None` if the setting has no value, or there is no such setting.
            #[must_use]
            pub fn get(&self, key: &str) -> Option<String> {
                self.0.get(key)
            }

            /// `bootstrap.servers`: a comma-separated list of `host:port` to find the cluster by.
            pub fn bootstrap_servers(mut self, servers: impl AsRef<str>) -> Self {
                self.0.give_servers(servers.as_ref());
                self
            }

            /// Opens streams with `connector` in place of TCP. TLS and SASL still run on top of them.
            pub fn connector(mut self, connector: impl $crate::Connector) -> Self {
                self.0.give_connector(connector);
                self
            }

            /// Where SASL OAUTHBEARER gets its tokens.
            #[doc(alias = "generate_oauth_token")]
            pub fn token_provider(mut self, provider: impl $crate::TokenProvider) -> Self {
                self.0.give_token_provider(provider);
                self
            }

            $crate::aws_method!();

            /// Uses a ready rustls 0.23 configuration, in place of all the `ssl.*` settings.
            #[cfg(feature = "tls")]
            pub fn rustls_config(
                mut self,
                config: impl Into<std::sync::Arc<$crate::rustls::ClientConfig>>,
            ) -> Self {
                self.0.give_rustls_config(config.into());
                self
            }

            /// Checks the settings against each other, and fills in those that follow from others.
            #[allow(dead_code, reason = "no client runs on a `ClientConfig` alone")]
            pub(crate) fn into_settings(self) -> Result<$settings, $error> {
                Ok(self.0.settle()?)
            }
        }
    };
}

/// It depends on this crate's feature, so that the calling crate need not have one of that name.
#[cfg(feature = "serde")]
#[doc(hidden)]
#[macro_export]
macro_rules! config_serde {
    ($config:ident) => {
        /// Reads a table of settings under their Kafka names, as [`set_all`](Self::set_all) does.
        /// `_` or `-` may stand for `.`, tables may nest, and a list may stand for commas.
        impl<'de> $crate::serde::Deserialize<'de> for $config {
            fn deserialize<D: $crate::serde::Deserializer<'de>>(
                table: D,
            ) -> Result<Self, D::Error> {
                $crate::config::Config::deserialize(table).map(Self)
            }
        }
    };
}

#[cfg(not(feature = "serde"))]
#[doc(hidden)]
#[macro_export]
macro_rules! config_serde {
    ($config:ident) => {};
}
