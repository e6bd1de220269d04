//! The rules for the settings of OIDC, AWS and Kerberos. Each mechanism checks its own values when
//! a client starts.

use super::{Given, SaslMechanism, Settings};

/// Both other clients default to GSSAPI, so a file for Kerberos often does not name it.
pub(super) fn implied_mechanism(settings: &Settings, given: &Given) -> Option<SaslMechanism> {
    let keys = ["sasl.kerberos.service.name", "sasl.kerberos.principal", "sasl.kerberos.keytab"];
    let module = settings.sasl_jaas_config.as_ref().map_or("", |jaas| &jaas.module);
    let is_kerberos = given.first(&keys).is_some() || module.ends_with("Krb5LoginModule");
    is_kerberos.then_some(SaslMechanism::Gssapi)
}

/// Where OAUTHBEARER's tokens come from.
pub(crate) enum TokenSource<'a> {
    Application(&'a super::DynTokenProvider),
    Aws,
    Endpoint,
}

impl Settings {
    /// What the application gives wins over what a file says.
    pub(crate) fn token_source(&self) -> Option<TokenSource<'_>> {
        if let Some(provider) = &self.token_provider {
            return Some(TokenSource::Application(provider));
        }
        #[cfg(feature = "aws")]
        if self.aws_credentials_provider.is_some() {
            return Some(TokenSource::Aws);
        }
        let handler = self.sasl_login_callback_handler_class.as_deref().unwrap_or_default();
        if handler.ends_with(".IAMOAuthBearerLoginCallbackHandler") {
            return Some(TokenSource::Aws);
        }
        self.sasl_oauthbearer_token_endpoint_url.as_ref().map(|_| TokenSource::Endpoint)
    }
}

/// Refuses AWS credentials that no login would use.
#[cfg(feature = "aws")]
pub(super) fn check_aws(settings: &Settings) -> Result<(), crate::Error> {
    let is_used = settings.security_protocol.uses_sasl()
        && match settings.sasl_mechanism {
            Some(SaslMechanism::OAuthBearer) => settings.token_provider.is_none(),
            other => other == Some(SaslMechanism::AwsMskIam),
        };
    if settings.aws_credentials_provider.is_none() || is_used {
        return Ok(());
    }
    let problem = "would be ignored; it needs `security.protocol` SASL_SSL, and `sasl.mechanism` \
                   AWS_MSK_IAM or else OAUTHBEARER without a `token_provider`";
    Err(crate::Error::config("aws_credentials_provider", problem))
}

#[cfg(feature = "aws")]
impl<R: super::Role> super::Config<R> {
    pub fn give_aws_credentials_provider(
        &mut self,
        provider: impl aws_credential_types::provider::ProvideCredentials + 'static,
    ) {
        let shared = aws_credential_types::provider::SharedCredentialsProvider::new(provider);
        self.settings.aws_credentials_provider = Some(shared);
    }
}

/// The method of every configuration that the `aws` feature of this crate adds.
#[cfg(feature = "aws")]
#[doc(hidden)]
#[macro_export]
macro_rules! aws_method {
    () => {
        /// Signs MSK's IAM logins with these credentials, in place of the AWS SDK's default chain.
        /// It needs the `aws` feature, and the mechanism `AWS_MSK_IAM` or `OAUTHBEARER`.
        pub fn aws_credentials_provider(
            mut self,
            provider: impl $crate::aws_credential_types::provider::ProvideCredentials + 'static,
        ) -> Self {
            self.0.give_aws_credentials_provider(provider);
            self
        }
    };
}

#[cfg(not(feature = "aws"))]
#[doc(hidden)]
#[macro_export]
macro_rules! aws_method {
    () => {};
}
