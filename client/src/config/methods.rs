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
            /// # Errors
            /// If the file cannot be read, or [`set`](Self::set) refuses one of its lines.
            pub fn from_file(path: impl AsRef<Path>) -> Result<Self, $error> {
                let mut config = Self::default();
                config.set_from_file(path)?;
                Ok(config)
            }

            /// Reads the text of a Java or librdkafka properties file.
            ///
            /// # Errors
            /// If the text is malformed, or [`set`](Self::set) refuses one of its lines.
            pub fn from_properties(text: impl AsRef<[u8]>) -> Result<Self, $error> {
                let mut config = Self::default();
                config.0.set_from_properties(text.as_ref())?;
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
            /// As `set`, and if two names of one setting are given different values. The configuration is
            /// then unchanged.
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
            #[doc(alias = "sasl.login.callback.handler.class", alias = "generate_oauth_token")]
            pub fn token_provider(mut self, provider: impl $crate::TokenProvider) -> Self {
                self.0.give_token_provider(provider);
                self
            }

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
