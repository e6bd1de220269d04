//! Trust decisions. The formats of stores and keys are tested with the tools that write them, in
//! the suite that runs real Kafka.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::{RootCertStore, ServerConfig, pki_types::PrivateKeyDer};

use super::*;
use crate::{SecurityProtocol, net::tls::provider};

type Party = CertifiedIssuer<'static, KeyPair>;

fn named(name: &str) -> CertificateParams {
    let mut params = CertificateParams::new([name.to_owned()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

fn self_signed(mut params: CertificateParams) -> Party {
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

fn issue(params: CertificateParams, authority: &Party) -> Party {
    CertifiedIssuer::signed_by(params, KeyPair::generate().unwrap(), authority).unwrap()
}

fn tls() -> ClientConfig {
    config().security_protocol(SecurityProtocol::Ssl)
}

fn trusting(party: &Party) -> ClientConfig {
    tls().ssl_ca_pem(party.pem())
}

async fn accept_as(broker: &Party, listener: &mut Listener) -> Option<Peer> {
    let key = PrivateKeyDer::Pkcs8(broker.key().serialize_der().into());
    let config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![broker.der().clone()], key)
        .unwrap();
    let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config));
    let mut peer = Peer(Box::new(acceptor.accept(listener.accept().await.0).await.ok()?));
    peer.answer::<ApiVersionsRequest>(versions()).await;
    Some(peer)
}

async fn connect(config: ClientConfig, host: &str, broker: &Party) -> Result<(), Error> {
    let (mut link, mut listener) = link(config);
    let address = BrokerAddress::new(host, 9093);
    let (connection, peer) = tokio::join!(link.connect(&address), accept_as(broker, &mut listener));
    ping_pong(connection?, &mut peer.unwrap()).await;
    Ok(())
}

#[track_caller]
fn assert_refused(outcome: Result<(), Error>, words: &str) {
    let error = outcome.unwrap_err();
    assert!(matches!(error, Error::Tls { .. }), "{error}");
    assert_says(&error, words);
}

#[tokio::test(start_paused = true)]
async fn an_authority_is_found_in_pem_however_it_was_pasted() {
    let (other, authority) = (self_signed(named("other")), self_signed(named("authority")));
    let broker = issue(named("kafka"), &authority);
    let bundle = format!("# Other\n{}\nsubject=authority\n{}", other.pem(), authority.pem());
    for line_break in ["\n", "\r\n", " ", "", "\\n", "\n    "] {
        let config = tls().ssl_ca_pem(bundle.replace('\n', line_break));
        connect(config, "kafka", &broker).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn the_host_name_is_checked_unless_that_is_turned_off() {
    let authority = self_signed(named("authority"));
    let broker = issue(named("kafka"), &authority);
    connect(trusting(&authority), "kafka.", &broker).await.unwrap();
    assert_refused(
        connect(trusting(&authority), "other", &broker).await,
        "only for kafka; connect",
    );
    connect(trusting(&authority).ssl_verify_hostname(false), "other", &broker).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn an_unknown_authority_is_refused_unless_nothing_is_checked() {
    let (authority, impostor) = (self_signed(named("authority")), self_signed(named("authority")));
    let broker = issue(named("kafka"), &impostor);
    for config in [trusting(&authority), trusting(&authority).ssl_verify_hostname(false)] {
        assert_refused(connect(config, "kafka", &broker).await, "not from a trusted authority");
    }
    connect(tls().ssl_verify_certificate(false), "kafka", &broker).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_brokers_own_certificate_can_be_trusted_but_its_name_and_dates_still_count() {
    let authority = self_signed(named("authority"));
    for broker in [self_signed(named("kafka")), issue(named("kafka"), &authority)] {
        connect(trusting(&broker), "kafka", &broker).await.unwrap();
        assert_refused(connect(trusting(&broker), "other", &broker).await, "not valid for name");
    }
    let (trusted, stranger) = (self_signed(named("kafka")), self_signed(named("kafka")));
    assert_refused(connect(trusting(&trusted), "kafka", &stranger).await, "broker's certificate");

    let mut params = named("kafka");
    params.not_after = rcgen::date_time_ymd(2001, 1, 1);
    let expired = self_signed(params);
    assert_refused(connect(trusting(&expired), "kafka", &expired).await, "expired");
}

#[tokio::test(start_paused = true)]
async fn a_ready_rustls_config_is_used_and_excludes_the_settings() {
    let authority = self_signed(named("authority"));
    let mut roots = RootCertStore::empty();
    roots.add(authority.der().clone()).unwrap();
    let ready = rustls::ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    let broker = issue(named("kafka"), &authority);
    connect(tls().rustls_config(ready.clone()), "kafka", &broker).await.unwrap();

    let both = trusting(&authority).rustls_config(ready.clone());
    assert_says(&both.settle().unwrap_err(), "`ssl.ca.pem`: would be ignored");
    assert_says(&config().rustls_config(ready).settle().unwrap_err(), "set that to SSL");
}

#[tokio::test(start_paused = true)]
async fn a_stream_cut_without_close_notify_is_a_passing_fault() {
    let broker = self_signed(named("kafka"));
    let (mut link, mut listener) = link(trusting(&broker));
    let address = address();
    let (connection, peer) =
        tokio::join!(link.connect(&address), accept_as(&broker, &mut listener));
    let cut = async { peer.unwrap().read::<HeartbeatRequest>().await };
    let (outcome, _) = tokio::join!(ping(connection.unwrap(), ""), cut);
    assert!(matches!(outcome, Err(Error::Connection { .. })));
}

#[tokio::test(start_paused = true)]
async fn a_handshake_that_stalls_meets_the_setup_deadline() {
    let (mut link, mut listener) = link(trusting(&self_signed(named("authority"))));
    let stall = async { assert_eq!(listener.accept().await.hung_up().await, secs(10)) };
    let error = refusal(&mut link, stall).await;
    assert!(matches!(error, Error::Connection { .. }));
    assert_says(&error, "no TLS handshake within 10s");
}

#[tokio::test(start_paused = true)]
async fn a_hang_up_in_the_handshake_is_a_mistake_only_if_the_port_speaks_plaintext() {
    let (mut link, mut listener) = link(trusting(&self_signed(named("authority"))));
    let restarting = refusal(&mut link, async {
        drop(listener.accept().await);
        drop(listener.accept().await);
    });
    assert!(matches!(restarting.await, Error::Connection { .. }));

    let plaintext = refusal(&mut link, async {
        drop(listener.accept().await);
        listener.greet().await
    });
    assert_refused(Err(plaintext.await), "does not use TLS, but `security.protocol` is SSL");
}

#[tokio::test(start_paused = true)]
async fn the_plaintext_probe_names_neither_the_client_nor_its_software() {
    let (mut link, mut listener) =
        link(trusting(&self_signed(named("authority"))).client_id("billing"));
    refusal(&mut link, async {
        drop(listener.accept().await);
        let mut request = [0; 14];
        listener.accept().await.0.read_exact(&mut request).await.unwrap();
        // Its length, ApiVersions, version 0, the correlation id, and a null client id.
        assert_eq!(request, [0, 0, 0, 10, 0, 18, 0, 0, 0, 0, 0, 1, 0xff, 0xff]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_new_connection_uses_the_latest_files_that_are_whole() {
    let (old, new) = (self_signed(named("kafka")), self_signed(named("kafka")));
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, old.pem()).unwrap();
    let (mut link, mut listener) = link(tls().ssl_ca_location(file.path()));
    let steps = [
        (old.pem(), &old, true),
        (new.pem()[..100].into(), &old, true),
        (new.pem(), &new, true),
        (new.pem(), &old, false),
    ];
    for (port, (pem, broker, trusted)) in (1..).zip(steps) {
        std::fs::write(&file, pem).unwrap();
        let address = BrokerAddress::new("kafka", port);
        let (outcome, _) = tokio::join!(link.connect(&address), accept_as(broker, &mut listener));
        assert_eq!(outcome.is_ok(), trusted, "step {port}");
    }
}

#[test]
#[allow(deprecated, reason = "released programs call it")]
fn no_feature_brings_a_second_provider_that_would_make_rustls_panic() {
    let _ = rustls::ClientConfig::builder();
}

#[test]
fn unusable_material_is_refused_before_connecting() {
    let (one, other) = (self_signed(named("one")), self_signed(named("other")));
    let key = one.key().serialize_pem();
    let client =
        |chain: &str, key: &str| trusting(&one).ssl_certificate_pem(chain).ssl_key_pem(key);
    for (config, problem) in [
        (tls().ssl_ca_location("no/such.pem"), "`ssl.ca.location`: \"no/such.pem\" cannot be read"),
        (
            tls().ssl_ca_pem("ca.pem"),
            "`ssl.ca.pem`: the value is not JKS or PKCS#12, and has no PEM",
        ),
        (tls().ssl_ca_pem(&key), "holds no usable certificate"),
        (client(&one.pem(), &one.pem()), "`ssl.key.pem`: the value holds no private key"),
        (client(&key, &key), "`ssl.certificate.pem`: the value holds no certificate"),
        (client(&other.pem(), &key), "does not start with the certificate of the key in"),
        (client(&one.pem(), &key.replacen('M', "!", 1)), "holds malformed PEM"),
    ] {
        let error = Dialer::new(Arc::new(config.settle().unwrap())).err().unwrap();
        assert_says(&error, problem);
        assert!(!format!("{error:?}").contains(key.lines().nth(2).unwrap()));
    }
}
