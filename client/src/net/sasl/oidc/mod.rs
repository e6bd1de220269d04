//! Tokens from an OAuth 2.0 token endpoint (KIP-768, KIP-1139).

mod assertion;

use std::{
    path::PathBuf,
    time::{Duration, SystemTime},
};

use base64::{
    Engine as _,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD},
};
use bytes::Bytes;
use hyper::{
    Request, Response, StatusCode, Uri,
    header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE},
};
use serde_json::Value;

use self::assertion::Assertion;
use super::{
    credential::{NoCredential, in_time},
    http::Http,
    printable,
};
use crate::{
    ClientConfig, Error, OAuthToken, SecurityProtocol,
    config::{Secret, Settings},
    net::tls::{self, Engine},
};

const URL: &str = "sasl.oauthbearer.token.endpoint.url";
const JWT_BEARER: &str = "urn:ietf:params:oauth:grant-type:jwt-bearer";
const CLIENT_ASSERTION: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";

pub(super) enum Oidc {
    /// Java's `file:` address: something else keeps a token there.
    File(PathBuf),
    Endpoint(Box<Endpoint>),
}

pub(super) struct Endpoint {
    http: Http,
    uri: Uri,
    /// For errors. It leaves out the query, which may hold a secret.
    name: String,
    client_id: Option<String>,
    client_secret: Option<Secret>,
    scope: Option<String>,
    assertion: Option<Assertion>,
    /// Whether the assertion is the grant itself, and not the client's proof of who it is.
    assertion_is_grant: bool,
}

impl Oidc {
    pub(super) fn new(settings: &Settings) -> Result<Self, Error> {
        let url = settings.sasl_oauthbearer_token_endpoint_url.as_deref().unwrap_or_default();
        match url.strip_prefix("file:") {
            Some(path) => Ok(Self::File(path.strip_prefix("//").unwrap_or(path).into())),
            None => Ok(Self::Endpoint(Box::new(Endpoint::new(url, settings)?))),
        }
    }

    pub(super) async fn token(&self, settings: &Settings) -> Result<OAuthToken, NoCredential> {
        match self {
            // It has no lifetime, so each login reads the file.
            Self::File(path) => match tls::read_file(path) {
                Ok(bytes) => Ok(OAuthToken::new(String::from_utf8_lossy(&bytes))),
                Err(error) => Err(NoCredential::Refused(format!(
                    "the token in {path:?} (`{URL}`) cannot be read: {error}"
                ))),
            },
            Self::Endpoint(endpoint) => {
                in_time(settings, &endpoint.name, endpoint.token(settings)).await
            }
        }
    }
}

impl Endpoint {
    fn new(url: &str, settings: &Settings) -> Result<Self, Error> {
        let uri = url.parse::<Uri>().ok().filter(|uri| {
            let has_login =
                uri.authority().is_none_or(|authority| authority.as_str().contains('@'));
            matches!(uri.scheme_str(), Some("http" | "https")) && !has_login
        });
        let expected = "expected an https, http or file URL, without a user or password";
        let uri = uri.ok_or_else(|| Error::config(URL, expected))?;
        let tls = tls_settings(settings)?;
        if uri.scheme_str() == Some("https") {
            Engine::new(&tls)
                .map_err(|error| Error::config(URL, format!("for its TLS, {error}")))?;
        }

        let jaas = |name| settings.sasl_jaas_config.as_ref()?.option(name).map(str::to_owned);
        let mut client_id =
            settings.sasl_oauthbearer_client_id.clone().or_else(|| jaas("clientId"));
        let mut client_secret = (settings.sasl_oauthbearer_client_secret.clone())
            .or_else(|| jaas("clientSecret").map(Secret::new));
        if settings.sasl_oauthbearer_header_urlencode == Some(true) && client_secret.is_some() {
            client_id = client_id.as_deref().map(url_encode);
            client_secret = client_secret.map(|secret| Secret::new(url_encode(secret.expose())));
        }
        let assertion = Assertion::new(settings)?;
        let assertion_is_grant = assertion_is_grant(settings)?;
        let missing = match (&assertion, &client_id, &client_secret) {
            (None, ..) if assertion_is_grant => Some("sasl.oauthbearer.assertion.private.key.file"),
            (None, None, _) | (_, None, Some(_)) => Some("sasl.oauthbearer.client.id"),
            (None, _, None) => Some("sasl.oauthbearer.client.secret"),
            _ => None,
        };
        if let Some(key) = missing {
            return Err(Error::config(key, "is needed to get a token from the token endpoint"));
        }
        Ok(Self {
            http: Http::new(tls, "`https.ca.location`, or `ssl.*` options in `sasl.jaas.config`"),
            name: format!("the token endpoint {}", url.split(['?', '#']).next().unwrap_or(url)),
            uri,
            client_id,
            client_secret,
            scope: settings.sasl_oauthbearer_scope.clone().or_else(|| jaas("scope")),
            assertion,
            assertion_is_grant,
        })
    }

    async fn token(&self, settings: &Settings) -> Result<OAuthToken, NoCredential> {
        let refused = |error: Error| NoCredential::Refused(error.to_string());
        let assertion = self.assertion.as_ref().map(|it| it.make(settings)).transpose();
        let assertion = assertion.map_err(refused)?;
        let response = self.http.send(self.request(assertion.as_deref())?).await;
        let response = response.map_err(|failure| match failure {
            NoCredential::Refused(why) => NoCredential::Refused(format!("{}: {why}", self.name)),
            NoCredential::Unavailable(why) => {
                NoCredential::Unavailable(format!("{}: {why}", self.name))
            }
        })?;
        let secrets = [self.client_secret.as_ref().map(Secret::expose), assertion.as_deref()];
        read_answer(&self.name, &response, secrets.into_iter().flatten())
    }

    fn request(&self, assertion: Option<&str>) -> Result<Request<Bytes>, NoCredential> {
        let mut form = form_urlencoded::Serializer::new(String::new());
        let mut request = Request::post(&self.uri)
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
            .header(ACCEPT, "application/json");
        let client_assertion = assertion.filter(|_| !self.assertion_is_grant);
        match assertion.filter(|_| self.assertion_is_grant) {
            Some(grant) => {
                form.append_pair("grant_type", JWT_BEARER).append_pair("assertion", grant)
            }
            None => form.append_pair("grant_type", "client_credentials"),
        };
        // A client may prove who it is in only one way (RFC 6749, 2.3).
        match (&self.client_id, &self.client_secret, client_assertion) {
            (Some(id), Some(secret), None) => {
                let login = BASE64_STANDARD.encode(format!("{id}:{}", secret.expose()));
                request = request.header(AUTHORIZATION, format!("Basic {login}"));
            }
            (id, _, assertion) => {
                form.extend_pairs(id.iter().map(|id| ("client_id", id)));
                if let Some(assertion) = assertion {
                    form.append_pair("client_assertion_type", CLIENT_ASSERTION);
                    form.append_pair("client_assertion", assertion);
                }
            }
        }
        form.extend_pairs(self.scope.iter().map(|scope| ("scope", scope)));
        request.body(form.finish().into()).map_err(|error| NoCredential::Refused(error.to_string()))
    }
}

/// librdkafka names the grant, and Java a class.
fn assertion_is_grant(settings: &Settings) -> Result<bool, Error> {
    let class = settings.sasl_oauthbearer_jwt_retriever_class.as_deref().unwrap_or_default();
    match settings.sasl_oauthbearer_grant_type.as_deref() {
        None => Ok(class.ends_with(".JwtBearerJwtRetriever")),
        Some("client_credentials") => Ok(false),
        Some(JWT_BEARER) => Ok(true),
        Some(_) => Err(Error::config(
            "sasl.oauthbearer.grant.type",
            format!("expected client_credentials or {JWT_BEARER}"),
        )),
    }
}

/// As in both other clients, the endpoint is not held to the brokers' `ssl.*` settings.
fn tls_settings(settings: &Settings) -> Result<Settings, Error> {
    let mut config = ClientConfig::new("endpoint").security_protocol(SecurityProtocol::Ssl);
    let options = settings.sasl_jaas_config.iter().flat_map(|jaas| &jaas.options);
    for (name, value) in options.filter(|(name, _)| name.starts_with("ssl.")) {
        config.set(name, value.expose())?;
    }
    if let Some(path) = &settings.https_ca_location {
        config = config.ssl_ca_location(path);
    }
    if let Some(pem) = &settings.https_ca_pem {
        config = config.ssl_ca_pem(pem.expose());
    }
    config.settle()
}

fn url_encode(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

/// Of a refusal, only the two fields of RFC 6749 are quoted, and without the `secrets` that were sent.
fn read_answer<'a>(
    endpoint: &str,
    response: &Response<Bytes>,
    secrets: impl Iterator<Item = &'a str>,
) -> Result<OAuthToken, NoCredential> {
    let (status, body) = (response.status(), response.body());
    let body: Value = serde_json::from_slice(body).unwrap_or_default();
    if status.is_success() {
        let token = body["access_token"].as_str().or(body["id_token"].as_str());
        let none =
            || NoCredential::Refused(format!("{endpoint} answers without an `access_token`"));
        let token = token.ok_or_else(none)?;
        return Ok(OAuthToken::new(token).expires_in(lifetime(token, &body["expires_in"])));
    }
    let reasons = ["error", "error_description"].into_iter().filter_map(|key| body[key].as_str());
    let reason: String = reasons.flat_map(|reason| [": ", reason]).collect();
    let reason = secrets.fold(reason, |reason, secret| reason.replace(secret, "[redacted]"));
    let sentence = format!("{endpoint} answers {status}{}", printable(&reason));
    let is_busy = [StatusCode::REQUEST_TIMEOUT, StatusCode::TOO_MANY_REQUESTS].contains(&status);
    Err(match is_busy || status.is_server_error() {
        true => NoCredential::Unavailable(sentence),
        false => NoCredential::Refused(sentence),
    })
}

/// The shorter of what the endpoint says and of the token's `exp`, by which the broker goes.
fn lifetime(token: &str, expires_in: &Value) -> Duration {
    // Some endpoints write the number as a string.
    let seconds = |value: &Value| {
        Duration::try_from_secs_f64(value.as_f64().or_else(|| value.as_str()?.parse().ok())?).ok()
    };
    let claimed = || {
        let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
        let expiry = seconds(&serde_json::from_slice::<Value>(&claims).ok()?["exp"])?;
        expiry.checked_sub(SystemTime::UNIX_EPOCH.elapsed().ok()?)
    };
    seconds(expires_in).into_iter().chain(claimed()).min().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer(status: u16, body: &str) -> Result<OAuthToken, NoCredential> {
        let response = Response::builder().status(status).body(body.to_owned().into()).unwrap();
        read_answer("it", &response, ["s3cret"].into_iter())
    }

    #[test]
    fn a_token_lasts_until_the_sooner_of_its_two_ends() {
        let lasts = |body: String| answer(200, &body).unwrap().lifetime.as_secs();
        let exp = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() + 1000;
        let jwt = format!("e30.{}.", BASE64_URL_SAFE_NO_PAD.encode(format!(r#"{{"exp":{exp}}}"#)));
        assert_eq!(lasts(format!(r#"{{"access_token":"{jwt}","expires_in":"60"}}"#)), 60);
        assert!(
            (900..=1000).contains(&lasts(format!(r#"{{"id_token":"{jwt}","expires_in":5000}}"#)))
        );
        assert_eq!(lasts(r#"{"access_token":"opaque","expires_in":-1}"#.into()), 0);
    }

    #[test]
    fn a_refusal_gives_the_reason_without_the_secret_and_an_outage_is_retried() {
        let body = r#"{"error":"invalid_client","error_description":"not\ns3cret","echo":"more"}"#;
        let Err(NoCredential::Refused(reason)) = answer(401, body) else { panic!("not refused") };
        assert_eq!(reason, "it answers 401 Unauthorized: invalid_client: not [redacted]");
        assert!(matches!(answer(200, "<html>"), Err(NoCredential::Refused(_))));
        for status in [429, 503] {
            assert!(matches!(answer(status, "<html>"), Err(NoCredential::Unavailable(_))));
        }
    }
}
