use anyhow::Context;
use ottla_interop::process::Process;

use super::*;

/// `IdentityProvider.java`, whose tokens last four seconds.
pub(super) struct IdentityProvider {
    _process: Process,
    http: String,
    https: String,
}

impl IdentityProvider {
    pub(super) async fn start(files: &Path) -> Result<Self> {
        let export = "pkcs12 -export -in broker.pem -out provider.p12 -passout pass:store-secret";
        cache::run(Command::new("openssl").current_dir(files).args(export.split(' ')))?;
        let mut java = cache::java(Version::default()).await?;
        java.current_dir(files)
            .arg(cache::source("tests/kafka/security/logins/IdentityProvider.java"));
        let (sender, mut lines) = tokio::sync::mpsc::unbounded_channel();
        let process = Process::spawn("the identity provider", &mut java, move |line| {
            drop(sender.send(line));
        })?;
        let line = within("the provider's addresses", lines.recv()).await?.unwrap_or_default();
        let (http, https) = line.split_once(' ').with_context(|| process.last_words())?;
        Ok(Self { http: http.into(), https: https.into(), _process: process })
    }

    pub(super) fn url(&self, path: &str) -> String {
        format!("{}{path}", self.http)
    }
}

pub(super) const MODULE: &str =
    "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required";

/// The listener `OIDC`, which takes tokens signed with the keys at `keys`.
pub(super) fn listener(broker: KafkaBuilder, keys: &str, issuer: &str) -> KafkaBuilder {
    let line = format!("{MODULE} unsecuredLoginStringClaim_sub=\"broker\";");
    brief_listener(broker, "OIDC", &[("OAUTHBEARER", &line)])
        .jvm_option(format!("-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={keys}"))
        .property(
            "listener.name.oidc.oauthbearer.sasl.server.callback.handler.class",
            "org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallbackHandler",
        )
        // Here it is the token's expiry that ends a session.
        .property("listener.name.oidc.oauthbearer.connections.max.reauth.ms", 0)
        .property("sasl.oauthbearer.jwks.endpoint.url", keys)
        .property("sasl.oauthbearer.expected.audience", "kafka")
        .property("sasl.oauthbearer.expected.issuer", issuer)
}

pub(super) fn endpoint(url: &str) -> String {
    format!(
        "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=OAUTHBEARER\n\
         sasl.oauthbearer.token.endpoint.url={url}\n"
    )
}

/// What a Java file has beside the endpoint, with `options` in its login line.
pub(super) fn java(options: &str) -> String {
    format!(
        "sasl.login.callback.handler.class=\
         org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginCallbackHandler\n\
         sasl.jaas.config={MODULE} {options};\n"
    )
}

pub(super) const LIBRDKAFKA_SECRET: &str = "sasl.oauthbearer.method=oidc
sasl.oauthbearer.client.id=billing
sasl.oauthbearer.client.secret=billing-secret
";
const SCOPE: &str = "sasl.oauthbearer.scope=read write\n";
const CLAIMS: &str = "sasl.oauthbearer.assertion.claim.iss=billing
sasl.oauthbearer.assertion.claim.sub=billing
sasl.oauthbearer.assertion.claim.aud=test-provider
sasl.oauthbearer.assertion.claim.jti.include=true
";
const KEY: &str = "sasl.oauthbearer.assertion.private.key";

#[tokio::test]
async fn java_and_librdkafka_files_outlast_their_tokens() -> Result<()> {
    let secured = secured().await?;
    let provider = &secured.issuers.provider;
    let (http, https) =
        (endpoint(&provider.url("/token")), endpoint(&format!("{}/token", provider.https)));
    let template = r#"{"header": {"kid": "1"},
        "payload": {"iss": "billing", "sub": "billing", "aud": "test-provider"}}"#;
    std::fs::write(secured.files.path().join("template.json"), template)?;

    let java_grant = java("")
        + "sasl.oauthbearer.jwt.retriever.class=\
           org.apache.kafka.common.security.oauthbearer.JwtBearerJwtRetriever\n";
    let java_files = [
        https.clone()
            + &java(
                r#"clientId="billing" clientSecret="billing-secret" scope="read write" \
                   ssl.truststore.location="@/trust.jks" ssl.truststore.password="store-secret""#,
            ),
        format!(
            "{http}{}{SCOPE}sasl.oauthbearer.client.credentials.client.id=billing\n\
             sasl.oauthbearer.client.credentials.client.secret=billing-secret",
            java("")
        ),
        format!("{http}{}{SCOPE}{CLAIMS}{KEY}.file=@/client.key", java("")),
        format!(
            "{http}{java_grant}{SCOPE}{KEY}.file=@/client.key\n\
             sasl.oauthbearer.assertion.template.file=@/template.json"
        ),
    ]
    .map(|lines| secured.file("OIDC", &lines));

    let grant = "sasl.oauthbearer.method=oidc\n\
                 sasl.oauthbearer.grant.type=urn:ietf:params:oauth:grant-type:jwt-bearer\n";
    let librdkafka_files = [
        format!("{https}{LIBRDKAFKA_SECRET}{SCOPE}https.ca.location=@/ca.crt"),
        format!("{http}{grant}{SCOPE}{CLAIMS}{KEY}.file=@/pbes2.key\n{KEY}.passphrase=key-secret"),
    ]
    .map(|lines| secured.file("OIDC", &lines));

    let elliptic = format!(
        "{http}{grant}{SCOPE}{CLAIMS}{KEY}.file=@/plain.key\n\
         sasl.oauthbearer.assertion.algorithm=ES256"
    );
    let elliptic = secured.file("OIDC", &elliptic);
    let files = java_files.iter().chain(&librdkafka_files).chain([&elliptic]);
    renew_in_place(&secured.kafka, files.map(|file| Reader::new(file)).collect(), 7 * SESSION)
        .await?;
    peers::agrees(peers::java().await?, &connecting(&java_files)).await?;
    peers::agrees(peers::librdkafka().await?, &connecting(&librdkafka_files)).await
}

#[tokio::test]
async fn a_token_or_an_assertion_is_taken_from_a_file_that_something_else_renews() -> Result<()> {
    let secured = secured().await?;
    let from_file = endpoint("file:@/renewed.token") + &java("");
    let assertion = format!(
        "{}{}{SCOPE}sasl.oauthbearer.assertion.file=@/renewed.assertion",
        endpoint(&secured.issuers.provider.url("/token")),
        java("")
    );
    let files = [from_file, assertion].map(|lines| secured.file("OIDC", &lines));
    renew_in_place(
        &secured.kafka,
        files.iter().map(|file| Reader::new(file)).collect(),
        7 * SESSION,
    )
    .await
}

#[tokio::test]
async fn an_outage_of_the_endpoint_is_waited_out() -> Result<()> {
    let secured = secured().await?;
    let busy = endpoint(&secured.issuers.provider.url("/busy-at-first"));
    secured.consume(secured.config("OIDC", &format!("{busy}{LIBRDKAFKA_SECRET}{SCOPE}"))?).await
}

#[tokio::test]
async fn a_mistake_is_named_and_no_secret_is() -> Result<()> {
    let secured = secured().await?;
    let provider = &secured.issuers.provider;
    let (http, secret) = (endpoint(&provider.url("/token")), format!("{LIBRDKAFKA_SECRET}{SCOPE}"));
    let dead = format!("http://{}/token?key=query-secret", secured.dead_end.address());
    for (lines, words) in [
        (
            http.clone() + &secret.replace("=billing-secret", "=wrong-secret"),
            "401 Unauthorized: invalid_client",
        ),
        (http.clone() + LIBRDKAFKA_SECRET, "invalid_scope"),
        (
            http.clone() + "sasl.oauthbearer.client.id=billing",
            "`sasl.oauthbearer.client.secret`: is needed",
        ),
        (
            format!(
                "{http}{SCOPE}{CLAIMS}{KEY}.file=@/stranger.key\nsasl.oauthbearer.assertion.algorithm=ES256"
            ),
            "invalid_client",
        ),
        (format!("{http}{KEY}.file=@/plain.key"), "RS256 needs a key of type RSA"),
        (format!("{http}{KEY}.file=@/pbes2.key\n{KEY}.passphrase=wrong-secret"), "key.passphrase`"),
        (
            endpoint(&format!("{}/token", provider.https)) + &secret,
            "not from a trusted authority; see `https.ca.location`",
        ),
        (endpoint(&dead) + &secret + "default.api.timeout.ms=5000", "/token: Connection refused"),
    ] {
        secured.refusal(secured.config("OIDC", &lines)?, &[words]).await?;
    }
    Ok(())
}
