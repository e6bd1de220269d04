use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use ottla_protocol::ErrorCode;
use tokio::time::sleep;

use super::*;
use crate::{BoxError, OAuthToken, SaslMechanism, SecurityProtocol};

fn sasl(mechanism: SaslMechanism) -> ClientConfig {
    config().security_protocol(SecurityProtocol::SaslPlaintext).sasl_mechanism(mechanism)
}

fn plain() -> ClientConfig {
    sasl(SaslMechanism::Plain).sasl_username("alice").sasl_password("hunter2")
}

/// Issues `token-1`, `token-2` and so on, each good for 100 s, and fails after the first `limit`.
fn oauth(limit: u32) -> ClientConfig {
    let issued = AtomicU32::new(0);
    sasl(SaslMechanism::OAuthBearer).token_provider(move || {
        let number = issued.fetch_add(1, Relaxed) + 1;
        let token = OAuthToken::new(format!("token-{number}")).expires_in(secs(100));
        std::future::ready(if number <= limit { Ok(token) } else { Err("issuer is down".into()) })
    })
}

fn bearer(token: &str) -> String {
    format!("n,,\x01auth=Bearer {token}\x01\x01")
}

impl Peer {
    async fn handshake(&mut self, error_code: ErrorCode) -> String {
        let mechanisms = vec!["SCRAM-SHA-512".into(), "OAUTHBEARER".into()];
        let response = SaslHandshakeResponse { error_code, mechanisms, ..Default::default() };
        self.answer::<SaslHandshakeRequest>(response).await.request.mechanism
    }

    async fn authenticate(&mut self, response: SaslAuthenticateResponse) -> String {
        let asked = self.answer::<SaslAuthenticateRequest>(response).await;
        String::from_utf8(asked.request.auth_bytes.to_vec()).unwrap()
    }

    /// Accepts a login of one message, and returns that.
    async fn admit(&mut self, session_lifetime_ms: i64) -> String {
        self.handshake(ErrorCode::NONE).await;
        self.authenticate(SaslAuthenticateResponse { session_lifetime_ms, ..Default::default() })
            .await
    }
}

impl Listener {
    async fn log_in<'a>(&mut self, link: &'a mut Link, ms: i64) -> (&'a Connection, Peer, String) {
        link.disconnect();
        let address = address();
        let (connection, (peer, message)) = tokio::join!(link.connect(&address), async {
            let mut peer = self.greet().await;
            let message = peer.admit(ms).await;
            (peer, message)
        });
        (connection.unwrap(), peer, message)
    }
}

#[tokio::test(start_paused = true)]
async fn plain_logs_in_once_if_the_session_never_ends() {
    for lifetime in [0, -1, i64::MAX] {
        let (mut link, mut listener) = link(plain());
        let (connection, mut peer, message) = listener.log_in(&mut link, lifetime).await;
        assert_eq!(message, "\0alice\0hunter2");
        sleep(secs(500)).await;
        ping_pong(connection, &mut peer).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_session_is_renewed_between_requests_and_none_is_lost() {
    let (mut link, mut listener) = link(plain());
    let (connection, mut peer, _) = listener.log_in(&mut link, 10_000).await;
    sleep(secs(8)).await;

    let (held, queued, ()) = tokio::join!(
        biased;
        ping(connection, "held"),
        ping(connection, "queued"),
        async {
            let held = peer.read::<HeartbeatRequest>().await;
            sleep(secs(1)).await;
            peer.write(&held.response(&Default::default())).await;
            assert_eq!(peer.admit(10_000).await, "\0alice\0hunter2");
            assert_eq!(peer.pong().await, "queued");
        }
    );
    held.and(queued).unwrap();
    ping_pong(connection, &mut peer).await;
}

#[tokio::test(start_paused = true)]
async fn a_renewal_that_comes_too_soon_or_stalls_is_retriable() {
    for answered in [true, false] {
        let (mut link, mut listener) = link(plain());
        let (connection, mut peer, _) = listener.log_in(&mut link, 500).await;
        sleep(secs(1)).await;
        let (outcome, _) = tokio::join!(ping(connection, ""), async {
            if answered {
                peer.handshake(ErrorCode::ILLEGAL_SASL_STATE).await;
            }
            peer.hung_up().await
        });
        assert!(matches!(outcome, Err(Error::Connection { .. })));
    }
}

#[tokio::test(start_paused = true)]
async fn a_refused_renewal_is_retriable_and_a_new_connection_logs_in() {
    let (mut link, mut listener) = link(plain());
    let (connection, mut peer, _) = listener.log_in(&mut link, 10_000).await;
    sleep(secs(9)).await;
    let (outcome, _) = tokio::join!(ping(connection, ""), async {
        peer.handshake(ErrorCode::NONE).await;
        let error_code = ErrorCode::SASL_AUTHENTICATION_FAILED;
        peer.authenticate(SaslAuthenticateResponse { error_code, ..Default::default() }).await
    });
    assert!(matches!(outcome, Err(Error::Connection { .. })), "{outcome:?}");
    let (connection, mut peer, _) = listener.log_in(&mut link, 10_000).await;
    ping_pong(connection, &mut peer).await;
}

#[tokio::test(start_paused = true)]
async fn a_renewal_waits_for_the_responses_that_are_outstanding() {
    let (mut link, mut listener) = link(plain());
    let (connection, mut peer, _) = listener.log_in(&mut link, 10_000).await;
    let first = connection.send(&HeartbeatRequest::default(), 4, NO_WAIT);
    let held = peer.read::<HeartbeatRequest>().await;
    sleep(secs(9)).await;
    let second = connection.send(&HeartbeatRequest::default(), 4, NO_WAIT);
    timeout(secs(1), peer.0.read_u8()).await.unwrap_err();

    peer.write(&held.response(&Default::default())).await;
    peer.admit(10_000).await;
    peer.pong().await;
    first.await.and(second.await).unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_login_that_stalls_meets_the_setup_deadline() {
    let (mut link, mut listener) = link(plain());
    let error = refusal(&mut link, async {
        let mut peer = listener.greet().await;
        peer.handshake(ErrorCode::NONE).await;
        assert_eq!(peer.hung_up().await, secs(10));
    });
    let error = error.await;
    assert!(matches!(error, Error::Connection { .. }));
    assert_says(&error, "the SASL login did not finish within 10s");
}

#[tokio::test(start_paused = true)]
async fn a_refused_handshake_says_what_to_change() {
    for (code, advice) in [
        (ErrorCode::UNSUPPORTED_SASL_MECHANISM, "`sasl.mechanism` to OAUTHBEARER or SCRAM-SHA-512"),
        (ErrorCode::ILLEGAL_SASL_STATE, "does not use SASL, but `security.protocol` is SASL_PLAIN"),
    ] {
        let (mut link, mut listener) = link(plain());
        let error =
            refusal(&mut link, async { listener.greet().await.handshake(code).await }).await;
        assert!(matches!(error, Error::Authentication { .. }));
        assert_says(&error, advice);
    }
}

#[tokio::test(start_paused = true)]
async fn a_broker_that_hangs_up_on_the_first_request_is_asked_whether_it_wants_a_login() {
    let (mut link, mut listener) = link(config());
    let (connection, mut peer) = listener.connect(&mut link).await;
    let hang_up = async move { peer.read::<HeartbeatRequest>().await };
    assert!(matches!(tokio::join!(ping(connection, ""), hang_up).0, Err(Error::Connection { .. })));

    for _ in 0..2 {
        let wants_login = ErrorCode::UNSUPPORTED_SASL_MECHANISM;
        let error =
            refusal(&mut link, async { listener.greet().await.handshake(wants_login).await });
        assert_says(&error.await, "requires SASL, but `security.protocol` is PLAINTEXT");
    }

    let address = address();
    let (connection, mut peer) = tokio::join!(link.connect(&address), async {
        let mut peer = listener.greet().await;
        peer.handshake(ErrorCode::ILLEGAL_SASL_STATE).await;
        peer
    });
    ping_pong(connection.unwrap(), &mut peer).await;
}

#[tokio::test(start_paused = true)]
async fn a_token_is_shared_while_fresh_and_replaced_for_a_renewal() {
    let (mut link, mut listener) = link(oauth(2));
    assert_eq!(listener.log_in(&mut link, 100_000).await.2, bearer("token-1"));
    sleep(secs(50)).await;
    let (connection, mut peer, message) = listener.log_in(&mut link, 50_000).await;
    assert_eq!(message, bearer("token-1"));

    sleep(secs(46)).await;
    let (outcome, _) = tokio::join!(ping(connection, ""), async {
        assert_eq!(peer.admit(100_000).await, bearer("token-2"));
        peer.pong().await
    });
    outcome.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_failing_provider_is_only_reported_once_the_last_token_has_expired() {
    let (mut link, mut listener) = link(oauth(1));
    listener.log_in(&mut link, 0).await;
    sleep(secs(90)).await;
    assert_eq!(listener.log_in(&mut link, 0).await.2, bearer("token-1"));

    sleep(secs(10)).await;
    link.disconnect();
    let error =
        refusal(&mut link, async { listener.greet().await.handshake(ErrorCode::NONE).await });
    assert_says(&error.await, "the token provider failed: issuer is down");
}

#[tokio::test(start_paused = true)]
async fn a_provider_that_hangs_is_named() {
    let never = std::future::pending::<Result<OAuthToken, BoxError>>;
    let (mut link, mut listener) = link(sasl(SaslMechanism::OAuthBearer).token_provider(never));
    let error =
        refusal(&mut link, async { listener.greet().await.handshake(ErrorCode::NONE).await });
    assert_says(&error.await, "the token provider failed: no token in 8s");
}

#[tokio::test(start_paused = true)]
async fn a_refused_token_is_acknowledged_kept_out_of_the_error_and_not_sent_again() {
    let (mut link, mut listener) = link(oauth(2));
    let error = refusal(&mut link, async {
        let mut peer = listener.greet().await;
        peer.handshake(ErrorCode::NONE).await;
        let auth_bytes = Bytes::from_static(br#"{"status":"invalid_token","got":"token-1"}"#);
        peer.authenticate(SaslAuthenticateResponse { auth_bytes, ..Default::default() }).await;
        let error_code = ErrorCode::SASL_AUTHENTICATION_FAILED;
        let last = SaslAuthenticateResponse { error_code, ..Default::default() };
        assert_eq!(peer.authenticate(last).await, "\x01");
    });
    assert_says(&error.await, r#"{"status":"invalid_token","got":"[redacted]"}"#);
    assert_eq!(listener.log_in(&mut link, 0).await.2, bearer("token-2"));
}

#[tokio::test(start_paused = true)]
async fn extensions_come_from_the_settings_and_the_token() {
    let config = sasl(SaslMechanism::OAuthBearer)
        .sasl_jaas_config("OAuthBearerLoginModule required extension_cluster='c1' clientId='x';")
        .sasl_oauthbearer_extensions("pool=p1, zone=z1")
        .token_provider(|| async { Ok(OAuthToken::new("t\n").extension("zone", "z2")) });
    let (mut link, mut listener) = link(config);
    let expected = "n,,\x01auth=Bearer t\x01cluster=c1\x01pool=p1\x01zone=z2\x01\x01";
    assert_eq!(listener.log_in(&mut link, 0).await.2, expected);
}

#[test]
fn oauthbearer_needs_a_provider() {
    let settings = sasl(SaslMechanism::OAuthBearer).settle().unwrap();
    assert_says(&Dialer::new(Arc::new(settings)).err().unwrap(), "token_provider");
}

#[test]
fn debug_does_not_show_a_token() {
    assert!(
        !format!("{:?}", OAuthToken::new("hunter2").extension("a", "hunter2")).contains("hunter2")
    );
}

#[test]
fn a_file_that_needs_a_feature_names_it() {
    let endpoint = "sasl.mechanism=OAUTHBEARER\nsasl.oauthbearer.token.endpoint.url=file:token";
    let handler = "sasl.mechanism=OAUTHBEARER\nsasl.login.callback.handler.class=\
                   software.amazon.msk.auth.iam.IAMOAuthBearerLoginCallbackHandler";
    let module = "sasl.jaas.config=com.sun.security.auth.module.Krb5LoginModule required;";
    for (lines, feature, is_on) in [
        (endpoint, "oidc", cfg!(feature = "oidc")),
        (handler, "aws", cfg!(feature = "aws")),
        ("sasl.mechanism=AWS_MSK_IAM", "aws", cfg!(feature = "aws")),
        (module, "kerberos", cfg!(feature = "kerberos")),
        ("sasl.kerberos.service.name=kafka", "kerberos", cfg!(feature = "kerberos")),
    ] {
        let file = format!("bootstrap.servers=kafka\nsecurity.protocol=SASL_PLAINTEXT\n{lines}");
        let settings = ClientConfig::from_properties(file).unwrap().settle();
        match settings.and_then(|settings| Dialer::new(Arc::new(settings))) {
            Ok(_) => assert!(is_on, "{lines}"),
            Err(error) => assert_says(&error, &format!("needs the `{feature}` feature")),
        }
    }
}

#[test]
fn a_login_key_of_another_client_is_not_taken_for_a_typo() {
    for key in [
        "kerberos.kinit.cmd",
        "kerberos.min.time.before.relogin",
        "kerberos.principal.to.local.rules",
        "kerberos.ticket.renew.jitter",
        "login.class",
        "login.connect.timeout.ms",
        "oauthbearer.config",
        "oauthbearer.expected.audience",
        "oauthbearer.expected.issuer",
        "oauthbearer.jwks.endpoint.url",
        "oauthbearer.jwt.validator.class",
        "oauthbearer.metadata.authentication.type",
        "oauthbearer.scope.claim.name",
        "oauthbearer.sub.claim.name",
    ] {
        ClientConfig::from_properties(format!("sasl.{key}=1")).map(drop).expect(key);
    }
}
