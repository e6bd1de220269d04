//! Where AWS credentials come from: the application, the options of Java's login line, or the
//! SDK's default chain.

use std::{error::Error as _, iter::successors};

use aws_config::{
    BehaviorVersion, Region, SdkConfig, profile::ProfileFileCredentialsProvider,
    provider_config::ProviderConfig, sts::AssumeRoleProvider,
};
use aws_credential_types::{
    Credentials,
    provider::{ProvideCredentials, SharedCredentialsProvider, error::CredentialsError},
};
use aws_smithy_runtime_api::client::result::ConnectorError;
use tokio::sync::OnceCell;

use super::sdk_http::SdkHttp;
use crate::{
    Cause,
    config::{Settings, row::Jaas},
    net::sasl::credential::NoCredential,
};

/// The default of AWS's Java library, which policies may name. It must not change between logins,
/// since it is part of the principal.
const SESSION_NAME: &str = "aws-msk-iam-auth";

const NOT_FOUND: &str = "no AWS credentials were found; set `AWS_ACCESS_KEY_ID`, name a profile \
                         that exists, or give this machine a role";

/// The SDK is set up at the first login, and not at all if nothing is needed of it.
pub(super) struct Sdk {
    http: SdkHttp,
    jaas: Jaas,
    provider: OnceCell<SharedCredentialsProvider>,
    region: OnceCell<String>,
}

impl Sdk {
    pub(super) fn new(settings: &Settings) -> Self {
        Self {
            http: SdkHttp::new(settings),
            jaas: settings.sasl_jaas_config.clone().unwrap_or_default(),
            provider: OnceCell::new_with(settings.aws_credentials_provider.clone()),
            region: OnceCell::new(),
        }
    }

    /// The region that the environment, the profile or the instance gives.
    pub(super) async fn region(&self) -> Option<String> {
        let find = || async { self.load(None).await.region().map(Region::to_string).ok_or(()) };
        self.region.get_or_try_init(find).await.ok().cloned()
    }

    /// `region` is the cluster's, if its host names tell.
    pub(super) async fn credentials(
        &self,
        region: Option<&str>,
    ) -> Result<Credentials, NoCredential> {
        let provider = self.provider.get_or_try_init(|| Box::pin(self.provider(region))).await?;
        provider.provide_credentials().await.map_err(|error| {
            let is_outage = matches!(error, CredentialsError::ProviderTimedOut(_))
                || successors(error.source(), |&e| e.source()).any(|e| e.is::<ConnectorError>());
            let sentence = match error {
                CredentialsError::CredentialsNotLoaded(_) => NOT_FOUND.into(),
                other => format!("no AWS credentials: {}", Cause::new(other)),
            };
            if is_outage {
                NoCredential::Unavailable(sentence)
            } else {
                NoCredential::Refused(sentence)
            }
        })
    }

    async fn load(&self, region: Option<&str>) -> SdkConfig {
        let mut loader =
            aws_config::defaults(BehaviorVersion::latest()).http_client(self.http.clone());
        if let Some(profile) = self.jaas.option("awsProfileName") {
            loader = loader.profile_name(profile);
        }
        if let Some(region) = region {
            loader = loader.region(Region::new(region.to_owned()));
        }
        Box::pin(loader.load()).await
    }

    async fn provider(
        &self,
        region: Option<&str>,
    ) -> Result<SharedCredentialsProvider, NoCredential> {
        let option = |name| self.jaas.option(name);
        let config = self.load(option("awsStsRegion").or(region)).await;
        let keys = option("awsRoleAccessKeyId").zip(option("awsRoleSecretAccessKey"));
        let base = if let Some((id, secret)) = keys {
            let token = option("awsRoleSessionToken").map(str::to_owned);
            SharedCredentialsProvider::new(Credentials::new(id, secret, token, None, "jaas"))
        } else if let Some(profile) = option("awsProfileName") {
            // In the default chain, keys in the environment would win over the profile.
            let parts = ProviderConfig::without_region()
                .with_region(config.region().cloned())
                .with_http_client(self.http.clone());
            let builder = ProfileFileCredentialsProvider::builder().configure(&parts);
            SharedCredentialsProvider::new(builder.profile_name(profile).build())
        } else {
            let none = || NoCredential::Refused("the AWS SDK has no credential provider".into());
            config.credentials_provider().ok_or_else(none)?
        };
        let Some(role) = option("awsRoleArn") else { return Ok(base) };
        let mut builder = AssumeRoleProvider::builder(role)
            .configure(&config)
            .session_name(option("awsRoleSessionName").unwrap_or(SESSION_NAME));
        if let Some(id) = option("awsRoleExternalId") {
            builder = builder.external_id(id);
        }
        Ok(SharedCredentialsProvider::new(builder.build_from_provider(base).await))
    }
}
